package admin

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// A Client calls the admin API of one process.
type Client struct {
	base, token string
	http        *http.Client
	by          Caller
}

// For returns a client whose admin token acts with the name and the right of a caller.
func (c Client) For(by Caller) *Client {
	c.by = by
	return &c
}

// NewClient returns a client of the API at host:port. If the API uses TLS, certificate is the one
// that it must present, in DER form: commands share the server's configuration, so they need no
// authority to vouch for it, and it need not name the address that they dial.
func NewClient(addr, token string, certificate []byte) *Client {
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, DisableKeepAlives: true}
	c := &Client{base: "http://" + addr, token: token, http: &http.Client{Transport: transport}}
	if certificate != nil {
		c.base = "https://" + addr
		transport.TLSClientConfig = &tls.Config{
			MinVersion:         tls.VersionTLS12,
			InsecureSkipVerify: true, // VerifyConnection pins the certificate instead.
			VerifyConnection: func(state tls.ConnectionState) error {
				if !bytes.Equal(state.PeerCertificates[0].Raw, certificate) {
					return errors.New("its certificate is not the one in console.tls; restart siding up if that was renewed")
				}
				return nil
			},
		}
	}
	return c
}

func (c *Client) do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("call the admin API: %w", err)
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set(nameHeader, c.by.Name)
	request.Header.Set(rightHeader, string(c.by.Right))
	request.Header.Set("Content-Type", "application/json")
	// A dial outlives its request, and a TLS handshake with a frozen process never ends. This ends both.
	defer c.http.CloseIdleConnections()
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("call the admin API: %w", err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", c.base, err)
	}
	if response.StatusCode == http.StatusOK {
		return body, nil
	}
	var f failure
	switch {
	case json.Unmarshal(body, &f) != nil || f.Error == "":
		return nil, fmt.Errorf("%s answered %s; is it Siding's console, of the same version?", c.base, response.Status)
	case response.StatusCode == http.StatusBadRequest:
		return nil, RequestError(f.Error)
	case response.StatusCode == http.StatusNotFound:
		return nil, ErrNoRole
	default:
		return nil, errors.New(f.Error)
	}
}
