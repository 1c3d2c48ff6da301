package rabbitmq

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
)

const (
	// An applier sends a pulse at each pulseInterval. Either side gives the other up after silenceLimit.
	pulseInterval = time.Second
	silenceLimit  = 15 * time.Second

	// A Read has at most readWindow chunks on their way, so that a table of any size takes a few
	// megabytes of the broker. The applier asks for more after each readCredit of them.
	readWindow = 16
	readCredit = 4
)

// A verb is what a request asks.
type verb string

const (
	// hello begins a conversation. It is repeated until it is answered.
	hello verb = "hello"
	// pulse has the capture answer, and publish a batch even if that is empty. So whatever goes
	// missing from any of the three queues is soon followed by something that shows it.
	pulse verb = "pulse"
	// These four are the methods of mirror.Session.
	describe verb = "describe"
	marker   verb = "marker"
	logState verb = "log"
	read     verb = "read"
	// more and cancel are about a call under way.
	more   verb = "more"
	cancel verb = "cancel"
)

// An envelope places a request or a reply in a conversation, which lasts as long as the applier's
// session and the capture's connection both do.
type envelope struct {
	Conversation uint64 `json:"conversation"`
	// Number counts the messages in one direction, from 1.
	Number uint64 `json:"number"`
	// Call names the attempt that the message belongs to.
	Call uint64 `json:"call,omitempty"`
}

type request struct {
	envelope
	// Berth is that of the queue for the reply.
	Berth int  `json:"berth,omitempty"`
	Verb  verb `json:"verb"`
	// Crowded, in a pulse, asks for fewer and larger batches.
	Crowded bool   `json:"crowded,omitempty"`
	Query   *query `json:"query,omitempty"`
}

// A query is a mirror.Query whose view is named by its print.
type query struct {
	Print uint64   `json:"print"`
	Build uint64   `json:"build"`
	Keys  [][]byte `json:"keys"`
	// After is how far the applier has the log, perhaps from an earlier capture. The source vouches
	// for a snapshot only as far as its own session has streamed.
	After mirror.Position `json:"after"`
}

// A reply ends a call, unless it has a body: that is a chunk of rows, and more follows.
type reply struct {
	envelope
	// Over says that the capture knows nothing of the conversation, or has missed a request.
	Over          bool   `json:"over,omitempty"`
	Error         string `json:"error,omitempty"`
	SchemaChanged bool   `json:"schema_changed,omitempty"`

	Greeting *greeting `json:"greeting,omitempty"`
	// Tables are in the order of the greeting's prints.
	Tables []mirror.Table `json:"tables,omitempty"`
	Marker uint64         `json:"marker,omitempty"`
	Log    mirror.Log     `json:"log,omitzero"`
	// Rows counts all those of a Read.
	Rows int64 `json:"rows,omitempty"`

	body []byte
}

// A greeting introduces the capture's session with the source.
type greeting struct {
	Capture    uint64   `json:"capture"`
	Generation string   `json:"generation"`
	End        uint64   `json:"end"`
	Prints     []uint64 `json:"prints"`
}

func (r *reply) setError(err error) {
	if err != nil {
		r.Error, r.SchemaChanged = err.Error(), errors.Is(err, mirror.ErrSchemaChanged)
	}
}

func (r *reply) err() error {
	switch {
	case r.SchemaChanged:
		return mirror.ErrSchemaChanged
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

func packCall[T request | reply](head *T, body []byte) []byte {
	text, _ := json.Marshal(head) // Neither type has anything that can fail.
	return pack(text, body)
}

// unpackCall returns the request or reply that a frame completes, or nil. An unreadable one counts
// as lost, which the number of the next will show.
func unpackCall[T request | reply](a *assembler, frame []byte) (call *T, body []byte, err error) {
	message, err := a.add(frame)
	if errors.Is(err, errNewer) {
		return nil, nil, err
	}
	call = new(T)
	head, body, err := unpack(message)
	if err != nil || json.Unmarshal(head, call) != nil {
		return nil, nil, nil
	}
	return call, body, nil
}
