package console

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/admin"
)

// An action is something that an operator can have done. Each goes from a form, through its plan if it
// has one, to a flash on the page that it came from.
type action struct {
	Title, About string
	// Warning is shown with the plan of an action that can do harm.
	Warning string
	// back is the page to return to.
	back string
	// fields may be nil.
	fields func(*visit) []field
	// plan says what run would do now. It changes nothing.
	plan func(context.Context, order) ([]string, error)
	run  func(context.Context, order) (flash, error)
	// long actions run on after their request, as tasks.
	long bool
}

func allActions() map[string]action {
	all := gridActions()
	maps.Copy(all, viewActions())
	maps.Copy(all, jobActions())
	maps.Copy(all, trafficActions())
	maps.Copy(all, alertActions())
	maps.Copy(all, hostActions())
	maps.Copy(all, accessActions())
	return all
}

// A field is a part of a form.
type field struct {
	Name, Label, Help string
	// Kind is a type of input, or select, choices or textarea. Text is the default.
	Kind     string
	Value    string
	Options  []option
	Required bool
}

type option struct {
	Value, Label string
	Chosen       bool
}

func options(values ...string) (list []option) {
	for _, value := range values {
		list = append(list, option{Value: value, Label: value})
	}
	return list
}

// An order is a filled form, and who has sent it.
type order struct {
	*Console
	url.Values
	by admin.Caller
}

func (o order) client() *admin.Client { return o.Admin.Client(o.by) }

func (o order) reach(ctx context.Context, role string) (*admin.Client, error) {
	return o.Reach(ctx, o.by, role, o.Get("center"))
}

func (o order) text(name string) string { return strings.TrimSpace(o.Get(name)) }

// number returns nil for a field that is left empty. The form has been checked.
func (o order) number(name string) *int {
	if n, err := strconv.Atoi(o.text(name)); err == nil {
		return &n
	}
	return nil
}

func (o order) numberOrZero(name string) int { return *cmp.Or(o.number(name), new(0)) }

// A form is an action's page: its fields, or the plan to confirm.
type form struct {
	action
	Path, Back, Problem string
	Fields              []field
	// Given holds all that was sent, for the confirmation to send again.
	Given url.Values
	Plan  []string
	// Seal ties a confirmation to the plan that was shown. It is empty until there is one.
	Seal string
}

func (v *visit) form() (form, bool) {
	a, exists := v.actions[v.r.PathValue("action")]
	if !exists {
		v.refuse(http.StatusNotFound, "There is no such action.")
		return form{}, false
	}
	f := form{action: a, Path: v.r.URL.Path, Back: a.back, Given: maps.Clone(v.r.Form)}
	f.Given.Del("proof")
	f.Given.Del("seal")
	if from := f.Given.Get("back"); ownPath.MatchString(from) || from == "/" {
		f.Back = from
	} else if center := f.Given.Get("center"); a.back == "/grid" && center != "" {
		f.Back = link(a.back, "center", center)
	}
	if a.fields != nil {
		f.Fields = a.fields(v)
	}
	for i := range f.Fields {
		one := &f.Fields[i]
		if f.Given.Has(one.Name) {
			one.Value = f.Given.Get(one.Name)
		}
		for j, o := range one.Options {
			one.Options[j].Chosen = o.Value == one.Value || slices.Contains(f.Given[one.Name], o.Value)
		}
	}
	return f, true
}

// Carried returns what was given and has no field, such as the center.
func (f form) Carried() url.Values {
	carried := maps.Clone(f.Given)
	for _, one := range f.Fields {
		carried.Del(one.Name)
	}
	return carried
}

// Plans reports whether the action shows a plan before it runs.
func (f form) Plans() bool { return f.plan != nil }

func (f form) check() error {
	for _, one := range f.Fields {
		value := strings.TrimSpace(f.Given.Get(one.Name))
		if one.Required && value == "" {
			return fmt.Errorf("“%s” needs a value", one.Label)
		}
		if _, err := strconv.ParseUint(value, 10, 31); one.Kind == "number" && value != "" && err != nil {
			return fmt.Errorf("“%s” must be a whole number, 0 or more", one.Label)
		}
	}
	return nil
}

func showForm(v *visit) {
	if f, exists := v.form(); exists {
		render(v, http.StatusOK, "form", f)
	}
}

func act(v *visit) {
	f, exists := v.form()
	if !exists {
		return
	}
	fail := func(err error) {
		f.Problem, f.Seal = err.Error(), ""
		render(v, http.StatusUnprocessableEntity, "form", f)
	}
	ctx, o, err := v.r.Context(), order{v.Console, f.Given, v.User}, f.check()
	if err == nil && f.plan != nil {
		f.Plan, err = f.plan(ctx, o)
		f.Seal = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q %s", f.Path, f.Plan, f.Given.Encode())))
	}
	if err != nil {
		fail(err)
		return
	}
	if given := v.r.PostForm.Get("seal"); given != f.Seal {
		if given != "" {
			f.Problem = "things have changed since the plan was shown, and nothing was done; this is the new plan"
		}
		render(v, http.StatusOK, "form", f)
		return
	}
	// A browser that goes away must not leave an action half done.
	var outcome flash
	if f.long {
		err = v.tasks.start(f.action, o)
	} else if outcome, err = f.run(context.WithoutCancel(ctx), o); err == nil {
		outcome.Tone, outcome.session = cmp.Or(outcome.Tone, good), v.session
		v.flashes.Store(v.User.Name, &outcome)
	}
	if err != nil {
		fail(err)
		return
	}
	v.redirect(f.Back)
}
