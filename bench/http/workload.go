package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/view/viewtest"
)

const (
	viewName    = "contacts"
	rowsPerUser = 8
	// The formats mean the same to Go and to Lua.
	usernameFormat = "user%08d"
	idNoFormat     = "1101011990%08d"
)

// contact returns a row of about 190 bytes. A user's rows are scattered through the table.
func contact(id, users int) string {
	return fmt.Sprintf(`{"id":%d,"username":"`+usernameFormat+`","name":"Passenger %07d","id_type":1,"id_no":"`+idNoFormat+
		`","phone":"138%08d","passenger_type":1,"updated_at":"2026-03-01T08:15:00.12345+00:00"}`, id, id%users, id, id, id)
}

func load(ctx context.Context, client *grid.Client, users int) error {
	w := viewtest.Writer{Descriptor: viewtest.Describe(viewName), Client: client}
	w.Key[0].Name, w.Lookups[0].Name = "username", "id_no"
	for id := range users * rowsPerUser {
		key, field := fmt.Sprintf(usernameFormat, id%users), strconv.Itoa(id)
		w.Put(key, field, contact(id, users)).Point(fmt.Sprintf(idNoFormat, id), key, field)
		if id%10_000 == 0 {
			if err := w.Flush(ctx); err != nil {
				return err
			}
		}
	}
	return w.MarkAll().Publish().Send("SET", view.AppliedKey(viewName), "1").Flush(ctx)
}

// A read is a kind of request.
type read struct {
	// path is a format for a number below the number of users.
	path string
	// rows is how many rows the number n gives: n, n+users, and so on.
	rows int
}

var (
	byKey    = read{"/v1/" + viewName + "/" + usernameFormat, rowsPerUser}
	byLookup = read{"/v1/" + viewName + "?id_no=" + idNoFormat, 1}
)

// check compares a server's answers with what was loaded, byte for byte. It also warms the server.
func (r read) check(ctx context.Context, url string, users int) error {
	for n := 0; n < users; n += users/500 + 1 {
		rows := make([]string, r.rows)
		for i := range rows {
			rows[i] = contact(n+i*users, users)
		}
		target, want := url+fmt.Sprintf(r.path, n), "["+strings.Join(rows, ",")+"]\n"
		got, err := get(ctx, target)
		if err != nil {
			return err
		}
		if got != want {
			return fmt.Errorf("%s gave %s, not %s", target, got, want)
		}
	}
	return nil
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
