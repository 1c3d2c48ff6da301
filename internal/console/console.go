// Package console is the web console. Its pages show the monitor's latest snapshot, and its actions
// call the admin API with the rights of whoever is logged in.
//
// Pages are whole HTML documents, and work without JavaScript. The script fetches a page again and
// changes only what differs.
package console

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/console/account"
	"github.com/sidingdb/siding/internal/monitor"
	"github.com/sidingdb/siding/internal/monitor/history"
)

//go:embed templates/*.html static
var files embed.FS

const (
	maxForm = 1 << 20
	policy  = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// Options say what a console shows.
type Options struct {
	Product, Version string
	// URL is where people open it.
	URL            string
	Sources, Views []string
	Queued         bool
	// Roles lists those that agents can run.
	Roles []string

	Snapshot func() *monitor.Snapshot
	History  *history.Store
	Alerts   *alert.Manager
	Accounts *account.Book
	Journal  *Journal
	Admin    *admin.Server
	// Reach returns a client of the process that has a role for a center, which may be this one.
	Reach func(ctx context.Context, by admin.Caller, role, center string) (*admin.Client, error)
	Log   *slog.Logger
}

// A Console is the handler of all pages.
type Console struct {
	Options
	handler   http.Handler
	templates map[string]*template.Template
	// edition changes with the static files, so that browsers may keep them for good.
	edition string
	started time.Time
	actions map[string]action
	tasks   *tasks
	// flashes holds each user's next flash, by name.
	flashes sync.Map
}

// New returns a console. It must be closed once it no longer serves.
func New(o Options) *Console {
	c := &Console{Options: o, templates: map[string]*template.Template{}, actions: allActions(), tasks: newTasks(), started: time.Now()}
	shared := template.Must(template.New("").Funcs(functions()).ParseFS(files, "templates/_*.html"))
	pages, _ := fs.Glob(files, "templates/[a-z]*.html") // The pattern is valid.
	for _, file := range pages {
		c.templates[strings.TrimSuffix(path.Base(file), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, file))
	}
	edition := sha256.New()
	statics, _ := fs.Glob(files, "static/*")
	for _, file := range statics {
		text, _ := files.ReadFile(file)
		edition.Write(text)
	}
	c.edition = fmt.Sprintf("%.6x", edition.Sum(nil))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{file}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=31536000")
		http.ServeFileFS(w, r, files, "static/"+r.PathValue("file"))
	})
	mux.HandleFunc("/login", c.logIn)
	mux.HandleFunc(account.WelcomePath, c.welcome)
	for pattern, show := range map[string]func(*visit){
		"GET /{$}": showOverview, "GET /grid": showGrid, "GET /batch/job": showJob, "GET /audit": showAudit,
		"GET /proxies": plain("proxies"), "GET /views": plain("views"), "GET /traffic": plain("traffic"), "GET /batch": plain("batch"),
		"GET /cdr": plain("cdr"), "GET /hosts": plain("hosts"), "GET /alerts": plain("alerts"), "POST /logout": logOut,
		"/": func(v *visit) { v.refuse(http.StatusNotFound, "There is no such page.") },
	} {
		mux.Handle(pattern, c.admit(admin.Viewer, show))
	}
	for pattern, show := range map[string]func(*visit){
		"GET /do/{action}": showForm, "POST /do/{action}": act,
		"POST /views/inspect": showKey, "GET /cdr/rejects": showRejects, "GET /access": showAccess,
	} {
		mux.Handle(pattern, c.admit(admin.Operator, show))
	}
	origins := http.NewCrossOriginProtection()
	_ = origins.AddTrustedOrigin(o.URL) // It is an origin. A proxy in front may change the Host header.
	c.handler = origins.Handler(mux)
	return c
}

// Close ends the work that actions have left running.
func (c *Console) Close() { c.tasks.stop() }

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY",
		"Referrer-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	if r.ParseForm() != nil {
		http.Error(w, "The form is malformed, or larger than 1 MiB.", http.StatusBadRequest)
		return
	}
	c.handler.ServeHTTP(w, r)
}

// A page is what a template is given.
type page[Data any] struct {
	*visit
	Data Data
}

func render[Data any](v *visit, status int, name string, data Data) {
	var out bytes.Buffer
	if err := v.templates[name].ExecuteTemplate(&out, "document", page[Data]{v, data}); err != nil {
		v.Log.Error("cannot draw a page", "page", name, "error", err)
		http.Error(v.w, "The page cannot be drawn. The log of siding up says why.", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = out.WriteTo(v.w) // It fails only if the browser has gone.
}

// plain shows a page that needs nothing but its visit.
func plain(name string) func(*visit) {
	return func(v *visit) { render(v, http.StatusOK, name, admin.None{}) }
}
