// Package ops declares what the admin API can be asked about a process and its roles. It stands apart
// from package admin so that agents and controllers, which declare their own, need not import the roles.
package ops

import (
	"net/http"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
)

// GetStatus is answered by every process that has the console role.
var GetStatus = admin.Operation[admin.None, Status]{Method: http.MethodGet, Path: "/admin/v1/status"}

// Status is the state of a running process.
type Status struct {
	Product string    `json:"product"`
	Version string    `json:"version"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	Roles   []Role    `json:"roles"`
	// Mirrors has an entry for each source, if the process has the mirror role.
	Mirrors []mirror.Status `json:"mirrors,omitempty"`
	// CDR is the state of the feed of call records, if the process has the cdr role.
	CDR *cdr.Status `json:"cdr,omitempty"`
	// Captures has an entry for each source, if the process has the capture role.
	Captures []rabbitmq.Status `json:"captures,omitempty"`
}

// A Role is one running part of a process.
type Role struct {
	Name string `json:"name"`
	// Addr is the host:port that the role really listens on, if any.
	Addr string `json:"addr,omitempty"`
	TLS  bool   `json:"tls,omitempty"`
}
