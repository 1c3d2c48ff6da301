package ops

import (
	"fmt"
	"net/http"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/mirror"
)

// The operations of the mirror, which act in the request's center, or else in the home center.
// Verify gives a result for each source.
var (
	Verify  = admin.Operation[VerifyRequest, []mirror.Comparison]{Method: http.MethodPost, Path: "/admin/v1/mirror/verify"}
	Reload  = admin.Operation[ReloadRequest, admin.None]{Method: http.MethodPost, Path: "/admin/v1/mirror/reload"}
	Refresh = admin.Operation[RefreshRequest, admin.None]{Method: http.MethodPost, Path: "/admin/v1/mirror/refresh"}
	Explain = admin.Operation[ExplainRequest, mirror.Explanation]{Method: http.MethodPost, Path: "/admin/v1/mirror/explain"}
)

// A VerifyRequest asks for a full check of one view.
type VerifyRequest struct {
	Center string `json:"center"`
	View   string `json:"view"`
	Repair bool   `json:"repair"`
	// Series may name the views that will be asked for next.
	Series mirror.Series `json:"series,omitzero"`
}

// A ReloadRequest asks for a view to be rebuilt in place.
type ReloadRequest struct {
	Center string `json:"center"`
	View   string `json:"view"`
}

// A RefreshRequest asks for keys to be read again from the source.
type RefreshRequest struct {
	Center string   `json:"center"`
	View   string   `json:"view"`
	Keys   [][]byte `json:"keys"`
}

// An ExplainRequest asks about one key.
type ExplainRequest struct {
	Center string `json:"center"`
	View   string `json:"view"`
	Key    []byte `json:"key"`
}

func (r VerifyRequest) Deed() string {
	if r.Repair {
		return "verify and repair the view " + r.View
	}
	return "verify the view " + r.View
}

func (r ReloadRequest) Deed() string { return "reload the view " + r.View }

func (r RefreshRequest) Deed() string {
	return fmt.Sprintf("refresh keys of the view %s: %d", r.View, len(r.Keys))
}

func (r ExplainRequest) Deed() string { return "inspect a key of the view " + r.View }
