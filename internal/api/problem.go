package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/time/rate"

	"github.com/sidingdb/siding/internal/view"
)

// A problem is an error as a client gets it.
type problem struct {
	status  int
	Code    string `json:"error"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

func badRequest(message string) *problem {
	return &problem{fasthttp.StatusBadRequest, "bad_request", message}
}

func (p *problem) write(request *fasthttp.RequestCtx) {
	request.SetStatusCode(p.status)
	switch p.status {
	case fasthttp.StatusUnauthorized:
		request.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, "Bearer")
	case fasthttp.StatusServiceUnavailable, fasthttp.StatusGatewayTimeout:
		request.Response.Header.Set(fasthttp.HeaderRetryAfter, "1")
	}
	request.ResetBody()
	// Neither strings nor a response's buffer can fail.
	_ = json.NewEncoder(request).Encode(p)
}

// problemOf says what an error means for the client.
func (s *Server) problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	switch message := err.Error(); {
	case errors.Is(err, view.ErrQuery):
		return badRequest(message)
	case errors.Is(err, view.ErrTooLarge):
		return &problem{fasthttp.StatusRequestEntityTooLarge, "too_large", message}
	case errors.Is(err, view.ErrBusy):
		return &problem{fasthttp.StatusServiceUnavailable, "busy", message}
	case errors.Is(err, view.ErrBehind):
		return &problem{fasthttp.StatusGatewayTimeout, "behind", message}
	case errors.Is(err, view.ErrUnknown) && len(s.views) == 0:
		return &problem{fasthttp.StatusNotFound, "not_found", message}
	case errors.Is(err, view.ErrUnknown):
		return &problem{fasthttp.StatusServiceUnavailable, "incomplete", message + " yet; is the mirror running?"}
	case errors.Is(err, view.ErrIncomplete):
		return &problem{fasthttp.StatusServiceUnavailable, "incomplete", message}
	default:
		s.failures.report(err)
		return &problem{fasthttp.StatusServiceUnavailable, "grid_unavailable", message}
	}
}

// handleUnreadable answers a request that fasthttp could not read.
func (s *Server) handleUnreadable(request *fasthttp.RequestCtx, err error) {
	p := badRequest("the request is not valid HTTP/1.1")
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		message := fmt.Sprintf("the request line and headers are longer than %d KiB; send long keys with POST", maxHeaderBytes>>10)
		p = &problem{fasthttp.StatusRequestHeaderFieldsTooLarge, "too_large", message}
	} else if errors.Is(err, fasthttp.ErrBodyTooLarge) {
		message := fmt.Sprintf("the body is longer than %d MiB; ask for fewer keys at a time", maxBodyBytes>>20)
		p = &problem{fasthttp.StatusRequestEntityTooLarge, "too_large", message}
	} else if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() {
		p = &problem{fasthttp.StatusRequestTimeout, "timeout", fmt.Sprintf("the request did not arrive within %v", receiveTimeout)}
	}
	s.setHeaders(request)
	p.write(request)
	s.metrics.count(routeOther, p.status)
}

// A failureLog keeps an outage of the grid from writing a line for every request.
type failureLog struct {
	log       *slog.Logger
	sometimes rate.Sometimes
}

func newFailureLog(log *slog.Logger) *failureLog {
	return &failureLog{log: log, sometimes: rate.Sometimes{Interval: 10 * time.Second}}
}

func (l *failureLog) report(err error) {
	l.sometimes.Do(func() { l.log.Warn("the API cannot read the grid", "error", err) })
}
