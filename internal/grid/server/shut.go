package server

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// Shut has the source name a third primary as the slots' target, until the next Redirect. It goes on
// serving the keys that it has. A client that asks for another is sent there and back, and so cannot
// meet a copy that a broken MIGRATE has left at the real target.
func (m Move) Shut(ctx context.Context, third string) error {
	return m.markWith(ctx, m.From, "MIGRATING", third)
}

// ShutSaved shuts the migrating slots of a stopped server, which may have died in a MIGRATE. It does
// nothing unless a third primary answers.
func ShutSaved(ctx context.Context, dir string, auth Auth) error {
	view, err := SavedView(dir)
	me := view.Myself()
	if err != nil || len(me.Migrating) == 0 {
		return err
	}
	third, found := view.Find(func(n Node) bool { return n.ID != me.ID && n.Is("master") && standsAside(ctx, n, auth) })
	if !found {
		return nil
	}
	path := filepath.Join(dir, NodesFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, target := range me.Migrating {
		text = bytes.ReplaceAll(text, []byte("->-"+target), []byte("->-"+third.ID))
	}
	return renameio.WriteFile(path, text, 0o600)
}

// standsAside asks a primary whether it imports nothing. The source's files do not tell it from the
// target, since they may be shut already.
func standsAside(ctx context.Context, n Node, auth Auth) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn := NewConn(n.Addr, auth)
	defer conn.Close()
	view, _ := conn.Nodes(ctx) // One that does not answer has no ID.
	own := view.Myself()
	return own.ID == n.ID && own.Is("master") && len(own.Importing) == 0
}

// HangUp closes the target's connections that may be those of a MIGRATE which the source has given
// up. What is still on its way in one would otherwise overwrite later writes.
func (m Move) HangUp(ctx context.Context) error {
	clients, err := m.To.Text(ctx, "CLIENT", "LIST", "TYPE", "normal")
	if err != nil {
		return err
	}
	source, _, _ := net.SplitHostPort(m.From.Addr)
	for line := range strings.Lines(clients) {
		client := ParseFields(strings.NewReplacer("=", ":", " ", "\r\n").Replace(line))
		host, _, _ := net.SplitHostPort(client["addr"])
		if client["cmd"] == "restore-asking" || host == source && slices.Contains([]string{"NULL", "auth", "select"}, client["cmd"]) {
			if err := m.To.Run(ctx, "CLIENT", "KILL", "ID", client["id"]); err != nil {
				return err
			}
		}
	}
	return nil
}
