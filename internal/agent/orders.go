package agent

import (
	"context"
	"fmt"
	"net/http"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/grid/server"
)

// Instruct gives an agent an order without data.
var Instruct = admin.Operation[Order, Report]{Method: http.MethodPost, Path: "/agent/v1/orders"}

// deliver gives an agent an order with data, and gets no report.
var deliver = admin.Delivery[Order]{Path: "/agent/v1/uploads"}

// Handle makes a server take orders for the host.
func (h *Host) Handle(s *admin.Server) {
	Instruct.Handle(s, h.Obey)
	deliver.Handle(s, func(ctx context.Context, o Order, data []byte) error {
		o.Data = data
		_, err := h.Obey(ctx, o)
		return err
	})
}

// Remote returns Obey of the host that a client reaches.
func Remote(client *admin.Client) func(context.Context, Order) (Report, error) {
	return func(ctx context.Context, o Order) (Report, error) {
		if len(o.Data) > 0 {
			return Report{}, deliver.Send(ctx, client, o, o.Data)
		}
		return Instruct.Call(ctx, client, o)
	}
}

// A Verb is something that an agent can be told to do. None takes a command, a path or a setting.
type Verb string

// The verbs. All can be repeated.
const (
	Describe     Verb = "describe"
	StartServer  Verb = "start-server"
	RemoveServer Verb = "remove-server"
	// KillServer fences a server. The watchdog then promotes a replica or restarts it.
	KillServer Verb = "kill-server"
	// Upload stores a part of a snapshot beside a server, and LoadServer restarts it from that.
	Upload     Verb = "upload"
	LoadServer Verb = "load-server"
	StartRole  Verb = "start-role"
	StopRole   Verb = "stop-role"
	// ShutGate and OpenGate hold a server's atomic migrations back, and let them go on.
	ShutGate Verb = "shut-gate"
	OpenGate Verb = "open-gate"
)

// An Order is a request to an agent.
type Order struct {
	Verb Verb `json:"verb"`
	// Name is that of a server or a role.
	Name   string      `json:"name,omitempty"`
	Gate   server.Gate `json:"gate,omitempty"`
	Offset int64       `json:"offset,omitempty"`
	Data   []byte      `json:"-"`
}

// A Report is the state of a host after an order.
type Report struct {
	Servers []Server          `json:"servers"`
	Roles   map[string]Health `json:"roles,omitempty"`
}

// Obey carries out an order, and waits until it has taken effect.
func (h *Host) Obey(ctx context.Context, o Order) (Report, error) {
	var err error
	switch o.Verb {
	case Describe:
	case StartServer:
		if err = h.assign(o.Name); err == nil {
			err = awaitUp(ctx, h.watcher(o.Name))
		}
	case RemoveServer:
		err = h.removeServer(o.Name)
	case KillServer:
		err = h.killServer(ctx, o.Name)
	case Upload:
		err = h.upload(ctx, o)
	case LoadServer:
		err = h.loadServer(ctx, o.Name)
	case StartRole:
		err = h.startRole(ctx, o.Name)
	case StopRole:
		err = h.stopRole(o.Name)
	case ShutGate, OpenGate:
		err = h.setGate(ctx, o.Name, o.Gate, o.Verb == ShutGate)
	default:
		err = admin.RequestError(fmt.Sprintf("an agent has no verb %q", o.Verb))
	}
	servers := h.Servers()
	for i, s := range servers {
		view, _ := server.SavedView(h.serverDir(s.Name)) // a server whose view is unreadable cannot serve anything
		_, servers[i].Member = view.Find(func(n server.Node) bool { return len(n.Slots) > 0 })
	}
	return Report{Servers: servers, Roles: h.roleHealth()}, err
}
