package ops

import (
	"net/http"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/cdr"
)

// The operations of the cdr role.
var (
	CDRRejects   = admin.Operation[CDRRejectsRequest, []cdr.Reject]{Method: http.MethodPost, Path: "/admin/v1/cdr/rejects"}
	CDRRecycle   = admin.Operation[admin.None, cdr.Report]{Method: http.MethodPost, Path: "/admin/v1/cdr/recycle", Deed: "recycle rejected call records"}
	CDRReprocess = admin.Operation[CDRReprocessRequest, cdr.Report]{Method: http.MethodPost, Path: "/admin/v1/cdr/reprocess"}
)

// A CDRRejectsRequest asks for the records that are still rejected, those of the newest files first.
type CDRRejectsRequest struct {
	// Limit is 100 if it is zero, and 1,000 at most.
	Limit int `json:"limit"`
}

// A CDRReprocessRequest asks for the last file of a name to be run again, into the corrections.
type CDRReprocessRequest struct {
	File string `json:"file"`
}

func (CDRRejectsRequest) Deed() string { return "read rejected call records" }

func (r CDRReprocessRequest) Deed() string { return "reprocess the file " + r.File }
