package console

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
)

const shownEvents = 200

type auditPage struct {
	Events  []coord.Event
	Hidden  int
	Problem string
}

func showAudit(v *visit) {
	ctx, cancel := context.WithTimeout(v.r.Context(), readTimeout)
	defer cancel()
	var p auditPage
	shared, err := control.GetEvents.Call(ctx, v.client(), admin.None{})
	if err != nil {
		p.Problem = err.Error()
	}
	wanted := strings.ToLower(strings.TrimSpace(v.Param("find")))
	p.Events = slices.DeleteFunc(append(v.Journal.list(), shared...), func(e coord.Event) bool {
		return !strings.Contains(strings.ToLower(e.By+" "+e.Text), wanted)
	})
	slices.SortFunc(p.Events, func(a, b coord.Event) int { return b.Time.Compare(a.Time) })
	p.Hidden = max(len(p.Events)-shownEvents, 0)
	p.Events = p.Events[:len(p.Events)-p.Hidden]
	render(v, http.StatusOK, "audit", p)
}
