package rabbitmq

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func control(t *testing.T, args ...string) {
	t.Helper()
	_, err := broker().Control(t.Context(), args...)
	must(t, err)
}

func awaitEmpty(t *testing.T, q Queue) {
	t.Helper()
	l := connect(t, q)
	stacktest.Eventually(t, func() error {
		if state, err := aside(l, q.find); err != nil || state.Messages > 0 {
			return errors.Join(err, fmt.Errorf("the queue of %s is not empty", q.Center))
		}
		return nil
	})
}

func TestABacklogCannotKeepAnAlarmUpForEver(t *testing.T) {
	r := newRig(t)
	q := r.queueOf("east")
	q.Hold = 3 * time.Second
	start := func(r *rig, q Queue) *runningCapture {
		capture := r.newCapture(q)
		capture.limits.absence, capture.limits.alarm = time.Hour, time.Second
		return capture.start()
	}
	// The capture of a cluster starts during the alarm, and so cannot even moor.
	other := newRig(t)
	clustered := asCluster(other.queueOf("east"))
	clustered.Hold = q.Hold
	capture, earlier := start(r, q), start(other, clustered)
	for _, q := range []Queue{q, clustered} {
		inspect(t, q, func(found Inspection, _ error) bool { return found.Messages > 0 })
	}
	earlier.stop()
	control(t, "set_vm_memory_high_watermark", "0.0000001")
	defer control(t, "set_vm_memory_high_watermark", "0.6")
	start(other, clustered)
	defer r.write()()
	defer other.write()()
	capture.await(queueIs(0, Abandoned))
	awaitEmpty(t, q)
	awaitEmpty(t, clustered)
}

func TestInspectFindsALimitThatALargeRowWouldMeet(t *testing.T) {
	const limit = "application:set_env(rabbit, max_message_size, %d), persistent_term:put(max_message_size, %[1]d)."
	control(t, "eval", fmt.Sprintf(limit, 1<<20))
	defer control(t, "eval", fmt.Sprintf(limit, 2_000_000))
	inspect(t, newQueue("east"), func(_ Inspection, err error) bool { return strings.Contains(fmt.Sprint(err), "set max_message_size") })
}

func TestTheBrokerLetsGoOfACaptureBeyondACutLink(t *testing.T) {
	t.Parallel()
	q, w := newQueue("east"), newWire(t)
	w.url, _, _ = strings.Cut(w.url, "?")
	far, err := w.via(q).dial(t.Context(), serving)
	must(t, err)
	defer far.close()
	if beat := far.conn.Config.Heartbeat; beat != servingHeartbeat {
		t.Errorf("the heartbeat is %v", beat)
	}
	_, err = far.listen(q.requests())
	must(t, err)
	w.sever(t)
	stacktest.Eventually(t, func() error {
		near := connect(t, q)
		defer near.close()
		_, err := near.listen(q.requests())
		return err
	})
}

func asCluster(q Queue) Queue {
	q.URLs = slices.Repeat(q.URLs, 2)
	return q
}

// strand makes a queue that refuses every message, as one does whose node is down.
func strand(t *testing.T, q Queue, queue string) *link {
	l := connect(t, q)
	_, err := l.channel.QueueDeclare(queue, false, false, true, false, amqp.Table{
		amqp.QueueMaxLenArg: 0, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
	})
	must(t, err)
	return l
}

func TestTheQueuesOfANodeThatIsDownLockNobodyOut(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := asCluster(r.queueOf("east"))
	strand(t, q, q.requests())
	down := strand(t, q, q.replies())
	r.newCapture(q).start()
	var opened mirror.Session
	stacktest.Eventually(t, func() (err error) { opened, err = NewSource(q, r.views, r.log).Open(t.Context()); return err })
	defer opened.Close()

	// The node's return frees its berth, but not the lock.
	_, err := down.channel.QueueDelete(q.replies(), false, false, false)
	must(t, err)
	if _, err := q.lock(connect(t, q)); !errors.Is(err, mirror.ErrLocked) {
		t.Errorf("a second applier got %v", err)
	}
	must(t, opened.Acknowledge(t.Context(), 0))
	_, err = opened.Log(t.Context())
	must(t, err)
}

func TestACaptureThatHearsNothingFromAConnectedMirrorConnectsAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := asCluster(r.queueOf("east"))
	capture := r.newCapture(q)
	capture.limits.unasked = 100 * time.Millisecond
	_, err := q.lock(connect(t, q))
	must(t, err)
	capture.start().await(func(s Status) bool { return len(s.Queues) > 0 && s.Queues[0].Reason == errUnasked.Error() })
}
