// Package admin is the HTTP API by which commands act on a running process, and its client.
package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// maxRequest bounds a request's body. The largest honest one lists the keys of one command line.
const maxRequest = 4 << 20

// An Operation is one call of the API, declared once for both the server and the client.
// Its request and its result travel as JSON.
type Operation[Request, Result any] struct {
	Method, Path string
	// Deed is what the audit records of an operation that has no request to say so.
	Deed string
}

// None is the request or result of an operation that has none.
type None struct{}

// A RequestError is a handler's way to say that the caller is at fault.
type RequestError string

func (e RequestError) Error() string { return string(e) }

type failure struct {
	Error string `json:"error"`
}

func (o Operation[Request, Result]) pattern() string { return o.Method + " " + o.Path }

// Share lets viewers call the operation. It must change nothing, and show no key and no row.
func (o Operation[Request, Result]) Share(s *Server) { s.shared[o.pattern()] = true }

// Handle makes the server answer the operation with do. Its context ends if the caller goes away.
func (o Operation[Request, Result]) Handle(s *Server, do func(context.Context, Request) (Result, error)) {
	s.mux.HandleFunc(o.pattern(), func(w http.ResponseWriter, r *http.Request) {
		var request Request
		// The server notices a caller's leaving only once the body has been read to its end.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
		if err == nil && len(body) > 0 {
			decoder := json.NewDecoder(bytes.NewReader(body))
			decoder.DisallowUnknownFields()
			err = decoder.Decode(&request)
		}
		if err != nil {
			reply(w, http.StatusBadRequest, failure{fmt.Sprintf("the body must be JSON of at most %d bytes: %v", maxRequest, err)})
			return
		}
		caller := CallerOf(r.Context())
		if signed, ok := any(&request).(Signed); ok && caller.Name != "" {
			signed.Sign(caller.Name)
		}
		deed := o.Deed
		if audited, ok := any(&request).(Audited); ok {
			deed = audited.Deed()
		}
		s.audit(caller, "", deed)
		result, err := do(r.Context(), request)
		if err != nil {
			s.audit(caller, "failed to ", deed)
		}
		conclude(w, r, result, err)
	})
}

// conclude replies with a handler's result, or with its error under the status that Client reads back.
func conclude[Result any](w http.ResponseWriter, r *http.Request, result Result, err error) {
	_, refused := errors.AsType[RequestError](err)
	switch {
	case err == nil:
		reply(w, http.StatusOK, result)
	case refused:
		reply(w, http.StatusBadRequest, failure{err.Error()})
	case r.Context().Err() != nil:
		reply(w, http.StatusServiceUnavailable, failure{"siding up is stopping; try again once it is back"})
	default:
		reply(w, http.StatusInternalServerError, failure{err.Error()})
	}
}

func reply[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false) // Rows are shown as they are stored.
	_ = encoder.Encode(body)     // It fails only if the caller has gone.
}

// Call performs the operation on a running process, and waits for as long as it takes.
func (o Operation[Request, Result]) Call(ctx context.Context, c *Client, request Request) (Result, error) {
	var result Result
	body, err := json.Marshal(request)
	if err != nil {
		return result, fmt.Errorf("encode the request: %w", err)
	}
	if body, err = c.do(ctx, o.Method, o.Path, body); err != nil {
		return result, err
	}
	if err := json.Unmarshal(body, &result); err != nil {
		return result, fmt.Errorf("read the answer of %s: %w", c.base, err)
	}
	return result, nil
}
