package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sidingdb/siding/internal/grid/server"
)

// ErrWrong means that a read was answered, but not with the one row of its card.
var ErrWrong = errors.New("a wrong answer")

// A Reader reads the view cards, which has one row for each id. It never asks twice.
type Reader struct {
	api   string
	http  *http.Client
	proxy *server.Conn
}

// NewReader returns a reader of an API server and a proxy, which connects to each on first use.
func NewReader(api, proxy string) *Reader {
	return &Reader{api: api, http: &http.Client{Transport: &http.Transport{}}, proxy: server.NewConn(proxy, server.Auth{})}
}

// Close ends the connections.
func (r *Reader) Close() {
	r.http.CloseIdleConnections()
	r.proxy.Close()
}

// An Answer is a card's row, and the center that had it if the API was asked.
type Answer struct {
	Row    gjson.Result
	Center string
}

// FromAPI reads a card by its key.
func (r *Reader) FromAPI(ctx context.Context, id int) (Answer, error) {
	return r.Query(ctx, id, "/"+strconv.Itoa(id))
}

// Query reads a card from the API, by what follows the view's name in the URL.
func (r *Reader) Query(ctx context.Context, id int, query string) (Answer, error) {
	body, header, err := Get(ctx, r.http, "http://"+r.api+"/v1/cards"+query, "")
	if err != nil {
		return Answer{}, err
	}
	row, err := onlyRow(id, body)
	return Answer{row, header.Get("Siding-Center")}, err
}

// FromProxy reads with HVALS, which nothing else sends, so that a grid's count of it tells its share.
func (r *Reader) FromProxy(ctx context.Context, id int) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	rows, err := r.proxy.Strings(ctx, "HVALS", Key(id))
	if err != nil {
		return Answer{}, err
	}
	row, err := onlyRow(id, "["+strings.Join(rows, ",")+"]")
	return Answer{Row: row}, err
}

// FromHome reads with HSCAN, which the proxy sends to no other center than its own.
func (r *Reader) FromHome(ctx context.Context, id int) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	reply, err := r.proxy.Do(ctx, "HSCAN", Key(id), "0")
	if err != nil {
		return Answer{}, err
	}
	page, err := reply.AsScanEntry()
	var rows []string
	for i := 1; i < len(page.Elements); i += 2 {
		rows = append(rows, page.Elements[i])
	}
	row, wrong := onlyRow(id, "["+strings.Join(rows, ",")+"]")
	return Answer{Row: row}, errors.Join(err, wrong)
}

// Key is a card's key in the grid.
func Key(id int) string { return "cards:" + strconv.Itoa(id) }

func onlyRow(id int, answer string) (gjson.Result, error) {
	row := gjson.Get(answer, "0")
	if gjson.Get(answer, "#").Int() != 1 || row.Get("id").Raw != strconv.Itoa(id) {
		return row, fmt.Errorf("%w: the card %d got %s", ErrWrong, id, answer)
	}
	return row, nil
}

// Get returns the body of an answer with the status 200. The bearer token may be empty.
func Get(ctx context.Context, client *http.Client, url, token string) (string, http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return "", nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), response.Header, err
}
