package rabbitmq

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

func TestAKilledBrokerLosesNothingAndAnAlarmCostsOnlyTheAbsentCenter(t *testing.T) {
	r := newRig(t)
	capture := r.newCapture(r.queueOf("east"), r.queueOf("west"))
	capture.limits.absence, capture.limits.alarm = 6*time.Second, time.Second
	capture.start()
	east, west := r.newSite(r.queueOf("east")), r.newSite(r.queueOf("west"))
	east.awaitExact()
	west.awaitSettled()
	west.stop()
	stop := r.write()
	r.awaitForgotten()
	broker().Kill()
	r.scramble()
	must(t, broker().Restart(t.Context()))
	east.awaitStream()
	stop()
	east.expect(false)
	west.start().expect(false)

	west.stop()
	r.scramble()
	stacktest.Eventually(t, func() error {
		if r.exec("UPDATE contacts SET n = n + 1 WHERE id < 10"); capture.centers[1].absence() <= capture.limits.absence {
			return errors.New("west is not missed yet")
		}
		return nil
	})
	control(t, "set_vm_memory_high_watermark", "0.0000001")
	r.scramble()
	capture.await(func(s Status) bool { return len(s.Queues) > 0 && strings.Contains(s.Queues[1].Reason, "alarm") })
	awaitEmpty(t, west.queue)
	control(t, "set_vm_memory_high_watermark", "0.6")
	east.expect(false)
	west.start().expect(true)
}

func TestCentersFollowThroughAChangeOfCaptureAndOfApplier(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	secure := r.queueOf("west")
	secure.URLs = []string{"amqp://" + stacktest.Addr(t), broker().TLSURL()}
	first := r.newCapture(r.queueOf("east")).start()
	east := r.newSite(r.queueOf("east"))
	stop := r.write()
	east.awaitStream()

	// The next capture knows of one more center.
	west := r.newSite(secure)
	second := r.newCapture(r.queueOf("east"), secure).start().await(inPhase(mirror.Standby))
	first.stop()
	east.awaitStream()
	west.awaitStream()

	standby := *east
	standby.start().await(func(m mirror.Status) bool { return m.Phase == mirror.Standby })
	if err := east.queue.Drop(t.Context()); !errors.Is(err, mirror.ErrLocked) {
		t.Fatalf("dropping a queue in use: %v", err)
	}
	if causes := east.rebuilds(); len(causes) > 0 {
		t.Fatalf("a change of capture caused rebuilds: %q", causes)
	}
	east.stop()
	west.stop()
	// This row is larger than the broker lets a message be.
	r.exec("INSERT INTO contacts SELECT 7000, 'large', 0, string_agg(md5(random()::text), '') FROM generate_series(1, 100000)")
	r.awaitForgotten()
	second.await(func(s Status) bool {
		return len(s.Queues) > 0 && s.Queues[1].Messages > 0 && s.Queues[1].Consumers == 0
	})
	west.start()
	stop()
	for _, s := range []*site{&standby, west} {
		s.expect(false)
		var result mirror.Comparison
		stacktest.Eventually(t, func() (err error) {
			result, err = s.Verify(t.Context(), "contacts", false, mirror.Series{})
			return err
		})
		if result.Differing > 0 || result.SourceRows == 0 || result.SourceRows != result.GridRows {
			t.Fatalf("verify in %s: %+v", s.queue.Center, result)
		}
	}

	west.stop()
	second.stop()
	stacktest.Eventually(t, func() error { return secure.Drop(t.Context()) })
	inspect(t, secure, func(found Inspection, err error) bool { return err == nil && !found.Exists && found.Version != "" })
}

func TestACenterRebuildsWhenItsQueueLosesMessages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := r.queueOf("east")
	q.MaxBytes = 200_000
	r.newCapture(q).start()
	east := r.newSite(q)
	l := connect(t, q)

	east.awaitStream()
	must(t, l.send(q.Name(), []byte("a message of something else")))
	r.scramble()
	east.expect(false)

	t.Log("purged while the center is away, with nothing written afterwards")
	east.stop()
	r.scramble()
	r.awaitForgotten()
	_, err := l.channel.QueuePurge(q.Name(), false)
	must(t, err)
	east.start().expect(true)

	t.Log("overflowed")
	east.stop()
	r.exec("DELETE FROM contacts WHERE id < 20")
	r.awaitForgotten()
	for range 20 {
		r.scramble()
	}
	r.awaitForgotten()
	east.start().expect(true)

	t.Log("deleted under the center")
	_, err = l.channel.QueueDelete(q.Name(), false, false, false)
	must(t, err)
	r.scramble()
	east.awaitExact()
}

func TestACutLinkHoldsUpNeitherTheOtherCenterNorInTheEndTheSource(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), newWire(t)
	far := w.via(r.queueOf("west"))
	capture := r.newCapture(r.queueOf("east"), far)
	capture.limits.capacity, capture.limits.stall = 50_000, time.Second
	capture.start()
	east, west := r.newSite(r.queueOf("east")), r.newSite(r.queueOf("west"))
	east.awaitStream()
	west.awaitStream()

	t.Log("more is written than the capture can hold, so it reads the log again")
	mend := w.sever(t)
	r.scramble()
	capture.await(queueIs(1, Stalled))
	held := r.logEnd()
	for range 10 {
		r.scramble()
	}
	east.awaitExact()
	capture.await(func(s Status) bool { return len(s.Queues) > 0 && s.Queues[1].UnconfirmedBytes < 50_000+batchSize })
	if at := r.slotPosition(); at > held {
		t.Fatalf("the slot is at %d, past %d", at, held)
	}
	mend()
	west.expect(false)

	t.Log("the broker stays away for longer than the source is held")
	capture.stop()
	far.Hold = time.Second
	mend = w.sever(t)
	capture = r.newCapture(r.queueOf("east"), far).start()
	r.scramble()
	r.awaitForgotten()
	capture.await(queueIs(1, Abandoned))
	mend()
	east.expect(false)
	west.expect(true)
}

func TestACaptureThatReachesNoBrokerMakesWay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	nowhere := r.queueOf("east")
	nowhere.URLs = []string{"amqp://" + stacktest.Addr(t)}
	cutOff := r.newCapture(nowhere)
	cutOff.limits.resign = time.Second
	cutOff.start().await(inPhase(mirror.Streaming))
	r.newCapture(r.queueOf("east")).start()
	r.newSite(r.queueOf("east")).awaitExact()
	cutOff.await(inPhase(mirror.Standby))
}

func TestWhatACenterMissedOfViewsAndTablesIsMadeUpFor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q, both := r.queueOf("east"), []view.Definition{contacts, {Name: "by_id", Table: "contacts"}}
	r.views = both
	capture := r.newCapture(q).start()
	east := r.newSite(q)
	east.await(func(m mirror.Status) bool { return m.Views[1].State == view.Ready })
	east.awaitStream()

	t.Log("a partition comes and goes, and the capture that saw it goes too")
	east.stop()
	r.exec("CREATE TABLE high PARTITION OF contacts FOR VALUES FROM (1000000) TO (2000000); ALTER TABLE high REPLICA IDENTITY FULL")
	r.exec("INSERT INTO contacts VALUES (1000001, 'passing', 0)")
	r.awaitForgotten()
	r.exec("DROP TABLE high")
	r.awaitForgotten()
	capture.stop()
	capture = r.newCapture(q).start()
	east.start().expect(true)

	t.Log("for a while the capture has the other view only, at another index")
	east.stop()
	capture.stop()
	r.views = both[1:]
	capture = r.newCapture(q).start()
	r.scramble()
	r.awaitForgotten()
	capture.stop()
	r.views = both
	capture = r.newCapture(q).start()
	east.start().expect(true)
	if !slices.Contains(east.rebuilds(), "unlogged_change") {
		t.Fatalf("rebuilt for %q", east.rebuilds())
	}

	t.Log("the capture lacks a view now")
	capture.stop()
	r.views = both[:1]
	r.newCapture(q).start()
	east.await(func(m mirror.Status) bool {
		return m.Views[1].State == view.Stopped && strings.Contains(m.Views[1].Reason, "restart every capture")
	})
	r.scramble()
	east.awaitExact()
}
