package console

import (
	"context"
	"net/http"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/console/account"
)

func showAccess(v *visit) { render(v, http.StatusOK, "access", v.Accounts.List()) }

func accessActions() map[string]action {
	who := fieldsOf(fixed(field{Name: "name", Label: "Name", Required: true}), func(*visit) field {
		return field{
			Name: "role", Label: "Role", Kind: "select", Options: options(string(admin.Viewer), string(admin.Operator)), Required: true,
			Help: "A viewer sees figures and states. An operator also sees keys and rows, and can change everything.",
		}
	})
	grant := func(o order) account.LinkRequest {
		return account.LinkRequest{Name: o.text("name"), Right: admin.Right(o.Get("role"))}
	}
	return map[string]action{
		"invite": {
			Title: "Make a one-time link", back: "/access", fields: who,
			About: "Whoever opens it sets the password of a new user, or a new password for an existing one. An operator becomes a viewer at once.",
			run: func(ctx context.Context, o order) (flash, error) {
				secret, err := account.NewLink.Call(ctx, o.client(), grant(o))
				return flash{Text: "Give this link to " + o.text("name") + ". It works once, within an hour.", Secret: secret.Link}, err
			},
		},
		"add-token": {
			Title: "Add an API token", About: "For scripts that call the admin API, and for Prometheus.", back: "/access", fields: who,
			run: func(ctx context.Context, o order) (flash, error) {
				secret, err := account.NewToken.Call(ctx, o.client(), account.TokenRequest(grant(o)))
				return flash{Text: "Copy the token now. It cannot be shown again.", Secret: secret.Token}, err
			},
		},
		"remove-account": {
			Title: "Remove the account", back: "/access", Warning: "Whoever uses it is locked out at once.", plan: steps("name", "remove ", "end its sessions"),
			run: func(ctx context.Context, o order) (flash, error) {
				_, err := account.Remove.Call(ctx, o.client(), account.Removal{Name: o.Get("name")})
				return flash{Text: "Removed."}, err
			},
		},
	}
}
