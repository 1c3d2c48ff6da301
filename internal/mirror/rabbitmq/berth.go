package rabbitmq

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// An exclusive queue lives on one node, and RabbitMQ 4.2 keeps it locked for as long as that is down.
// So in a cluster each has several berths, under different names, of which at most one is in use. There
// are more than the nodes that a queue of five members can lose.
const clusterBerths = 3

// soundLimit lets a link that an alarm has blocked live long enough to heed it.
const soundLimit = alarmLimit + 5*time.Second

func (q Queue) berths() int {
	if len(q.URLs) > 1 {
		return clusterBerths
	}
	return 1
}

func berthName(queue string, berth int) string {
	if berth == 0 {
		return queue
	}
	return queue + "." + strconv.Itoa(berth)
}

// A tenancy is the state of a berth.
type tenancy int

const (
	vacant tenancy = iota
	occupied
	// stranded is a berth whose node is down.
	stranded
)

var errOccupied = &amqp.Error{Code: amqp.ResourceLocked, Reason: "another connection has the queue"}

// moor makes a link the only reader of an exclusive queue, in its first vacant berth.
func (q Queue) moor(l *link, queue string) (<-chan amqp.Delivery, error) {
	if q.berths() == 1 {
		return l.listen(queue)
	}
	before, err := q.sound(l, queue)
	if err != nil {
		return nil, err
	}
	if slices.Contains(before, occupied) {
		return nil, errOccupied
	}
	if l.berth = slices.Index(before, vacant); l.berth < 0 {
		return nil, fmt.Errorf("queue %s is locked by nodes that are down; start one, or run `rabbitmqctl forget_cluster_node`", queue)
	}
	deliveries, err := l.listen(berthName(queue, l.berth))
	if err != nil {
		return nil, err
	}
	// A rival may have found another berth vacant, if a node has just come back.
	after, err := q.sound(l, queue)
	if err == nil && slices.Contains(slices.Delete(after, l.berth, l.berth+1), occupied) {
		err = errOccupied
	}
	return deliveries, err
}

// sound sends an empty message to each berth, which readers ignore. A declaration would not tell a
// queue that is stranded from one that is occupied.
func (q Queue) sound(l *link, queue string) ([]tenancy, error) {
	defer time.AfterFunc(soundLimit, func() { l.end(errors.New("the broker confirms nothing: it has an alarm, or a node is silent")) }).Stop()
	return aside(l, func(ch *amqp.Channel) ([]tenancy, error) {
		returned := ch.NotifyReturn(make(chan amqp.Return, 1))
		if err := ch.Confirm(false); err != nil {
			return nil, err
		}
		found := make([]tenancy, q.berths())
		for berth := range found {
			answer, err := ch.PublishWithDeferredConfirm("", berthName(queue, berth), true, false, amqp.Publishing{})
			if err != nil {
				return nil, err
			}
			switch taken := answer.Wait(); {
			case ch.IsClosed():
				return nil, errClosed
			case len(returned) > 0: // A return comes before its confirmation.
				<-returned
			case taken:
				found[berth] = occupied
			default:
				found[berth] = stranded
			}
		}
		return found, nil
	})
}
