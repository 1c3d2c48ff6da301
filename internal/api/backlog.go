package api

import (
	"bytes"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/semaphore"
)

const (
	// Answers of more than largeBodyBytes may together hold backlogBytes while clients receive them.
	largeBodyBytes = 1 << 20
	backlogBytes   = 1 << 30
)

// A backlog keeps slow clients of large answers from filling the memory.
type backlog struct{ room *semaphore.Weighted }

func newBacklog() backlog { return backlog{semaphore.NewWeighted(backlogBytes)} }

// send refuses at once if there is no room, since waiting would hold the body's memory too.
func (b backlog) send(response *fasthttp.Response, body []byte) error {
	// No one answer shuts out all others.
	size := int64(min(len(body), backlogBytes/2))
	if !b.room.TryAcquire(size) {
		return &problem{fasthttp.StatusServiceUnavailable, "busy", "too many large answers are still being sent"}
	}
	response.SetBodyStream(&heldBody{bytes.NewReader(body), func() { b.room.Release(size) }}, len(body))
	return nil
}

// A heldBody is closed once by fasthttp, whether or not it could be sent. Its WriteTo sends it in
// one write, where reading would take one for every few kilobytes.
type heldBody struct {
	*bytes.Reader
	release func()
}

func (h *heldBody) Close() error {
	h.release()
	return nil
}
