package api

import (
	"bufio"
	"io"
	"testing"

	"github.com/valyala/fasthttp"
)

func TestUnsentAnswersAreBounded(t *testing.T) {
	b, body := newBacklog(), make([]byte, backlogBytes/64)
	responses := make([]fasthttp.Response, 64)
	for range 2 {
		for i := range responses {
			if err := b.send(&responses[i], body); err != nil {
				t.Fatalf("answer %d: %v", i, err)
			}
		}
		if b.send(new(fasthttp.Response), body) == nil {
			t.Fatal("an answer was taken past the limit")
		}
		_, gone := io.Pipe()
		_ = gone.Close()
		if responses[0].Write(bufio.NewWriter(io.Discard)) != nil || responses[1].Write(bufio.NewWriter(gone)) == nil {
			t.Fatal("the wrong client failed")
		}
		for i := range responses {
			responses[i].Reset()
		}
	}
}
