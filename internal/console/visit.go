package console

import (
	"net/http"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/monitor"
)

// liveHeader marks the script's own requests.
const liveHeader = "Siding-Live"

// A visit is one request, with what every template may ask of it. Before a login it has no User.
type visit struct {
	*Console
	w       http.ResponseWriter
	r       *http.Request
	session string

	User   admin.Caller
	Now    *monitor.Snapshot
	Status alert.Status
}

func (v *visit) enter(user admin.Caller) {
	v.User, v.Now, v.Status = user, v.Snapshot(), v.Alerts.Status()
}

func (v *visit) client() *admin.Client { return v.Admin.Client(v.User) }

func (v *visit) redirect(to string) { http.Redirect(v.w, v.r, to, http.StatusSeeOther) }

func (v *visit) refuse(status int, why string) { render(v, status, "refusal", why) }

// Operator reports whether the user may act, and see keys and rows.
func (v *visit) Operator() bool { return v.User.Right == admin.Operator }

// Edition is that of the static files.
func (v *visit) Edition() string { return v.edition }

// Param returns a value of the query or the form.
func (v *visit) Param(name string) string { return v.r.Form.Get(name) }

// With returns the page's own URL with one parameter changed.
func (v *visit) With(name, value string) string {
	query := v.r.URL.Query()
	query.Set(name, value)
	return v.r.URL.Path + "?" + query.Encode()
}

// A flash is the outcome of an action, shown once.
type flash struct {
	Tone  tone
	Text  string
	Lines []string
	// Secret is shown ready for copying.
	Secret string
	// session is the one that may see it.
	session string
}

// Flash returns the outcome of the session's last action, if that has yet to be shown.
func (v *visit) Flash() *flash {
	held, _ := v.flashes.Load(v.User.Name)
	f, _ := held.(*flash)
	if f == nil || f.session != v.session || v.r.Header.Get(liveHeader) != "" || !v.flashes.CompareAndDelete(v.User.Name, f) {
		return nil
	}
	return f
}

// Tasks returns the latest long actions that were started from a page. Their results may name keys.
func (v *visit) Tasks() []task {
	if !v.Operator() {
		return nil
	}
	return v.tasks.of(v.r.URL.Path)
}
