package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
)

// A Delivery is a call whose request has bytes attached. They follow a line of JSON as they are,
// since encoding them would take several times as long as all else that is done with them.
type Delivery[Request any] struct {
	Path string
}

// Handle makes the server answer the delivery with take.
func (d Delivery[Request]) Handle(s *Server, take func(context.Context, Request, []byte) error) {
	s.mux.HandleFunc(http.MethodPost+" "+d.Path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
		line, attached, _ := bytes.Cut(body, []byte("\n"))
		if err != nil || json.Unmarshal(line, &request) != nil {
			err = RequestError(fmt.Sprintf("the body must start with a line of JSON, and have at most %d bytes", maxRequest))
		} else {
			err = take(r.Context(), request, attached)
		}
		conclude(w, r, None{}, err)
	})
}

// Send makes the delivery to a running process.
func (d Delivery[Request]) Send(ctx context.Context, c *Client, request Request, attached []byte) error {
	line, err := json.Marshal(request)
	if err != nil {
		return fmt.Errorf("encode the request: %w", err)
	}
	_, err = c.do(ctx, http.MethodPost, d.Path, slices.Concat(line, []byte("\n"), attached))
	return err
}
