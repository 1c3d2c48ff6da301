package ops

import (
	"net/http"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/traffic"
)

// The operations on the choice of center. A process has them if there are several centers.
var (
	GetTraffic = admin.Operation[admin.None, traffic.Status]{Method: http.MethodGet, Path: "/admin/v1/traffic"}
	// SetTraffic also switches: that is a share of 100.
	SetTraffic = admin.Operation[traffic.Change, traffic.Outcome]{Method: http.MethodPost, Path: "/admin/v1/traffic"}
)
