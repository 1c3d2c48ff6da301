package ops

import (
	"context"
	"net/http"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/alert"
)

// The operations on alerts.
var (
	GetAlerts   = admin.Operation[admin.None, alert.Status]{Method: http.MethodGet, Path: "/admin/v1/alerts"}
	Acknowledge = admin.Operation[Acknowledgement, admin.None]{Method: http.MethodPost, Path: "/admin/v1/alerts/acknowledge"}
	Silence     = admin.Operation[SilenceRequest, admin.None]{Method: http.MethodPost, Path: "/admin/v1/alerts/silence"}
	TestAlerts  = admin.Operation[admin.None, []alert.Trial]{Method: http.MethodPost, Path: "/admin/v1/alerts/test", Deed: "test the alert channels"}
)

// An Acknowledgement says who has taken on an alert.
type Acknowledgement struct {
	ID string `json:"id"`
	By string `json:"by"`
}

// A SilenceRequest keeps an alert, a rule or all of them quiet. Zero seconds lift the silence.
type SilenceRequest struct {
	Target  string `json:"target"`
	Seconds int32  `json:"seconds"`
	Reason  string `json:"reason"`
	By      string `json:"by"`
}

func (r *Acknowledgement) Sign(name string) { r.By = name }
func (r *SilenceRequest) Sign(name string)  { r.By = name }

func (r *Acknowledgement) Deed() string { return "acknowledge " + r.ID }

func (r *SilenceRequest) Deed() string {
	if r.Seconds == 0 {
		return "lift the silence of " + r.Target
	}
	return "silence " + r.Target + " for " + r.lasts().String()
}

func (r *SilenceRequest) lasts() time.Duration { return time.Duration(r.Seconds) * time.Second }

// HandleAlerts makes a server answer the operations on a manager's alerts.
func HandleAlerts(s *admin.Server, m *alert.Manager) {
	GetAlerts.Handle(s, func(context.Context, admin.None) (alert.Status, error) { return m.Status(), nil })
	GetAlerts.Share(s)
	Acknowledge.Handle(s, func(_ context.Context, r Acknowledgement) (admin.None, error) {
		return admin.None{}, m.Acknowledge(r.ID, r.By)
	})
	Silence.Handle(s, func(_ context.Context, r SilenceRequest) (admin.None, error) {
		return admin.None{}, m.Silence(r.Target, r.lasts(), r.Reason, r.By)
	})
	TestAlerts.Handle(s, func(ctx context.Context, _ admin.None) ([]alert.Trial, error) { return m.Try(ctx), nil })
}
