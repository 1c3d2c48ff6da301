package postgres

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sidingdb/siding/internal/stack"
)

func TestPreparedTransactionsCountWhenTheyCommit(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{Settings: map[string]string{"max_prepared_transactions": "2"}})
	f.start()
	f.exec("BEGIN; INSERT INTO contacts VALUES (1); PREPARE TRANSACTION 'kept'")
	f.exec("BEGIN; INSERT INTO contacts VALUES (2); PREPARE TRANSACTION 'undone'")
	f.Expect("")
	f.awaitAcknowledged(f.AcknowledgeAll())
	f.Open()
	f.Stream()
	f.Expect("ROLLBACK PREPARED 'undone'")
	if changes := f.Changes("COMMIT PREPARED 'kept'"); len(changes) != 1 || len(f.Read(0)) != 1 {
		t.Errorf("the commit gave %v, and a read %v", changes, f.Read(0))
	}
}

// standIn leads one connection to a server, but gives its own process ID, as a pooler does.
func standIn(listener net.Listener, addr string) error {
	near, err := listener.Accept()
	if err != nil {
		return err
	}
	var copying sync.WaitGroup
	defer copying.Wait()
	defer near.Close()
	far, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	copying.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
	for from, to := pgproto3.NewFrontend(far, far), pgproto3.NewBackend(near, near); ; {
		message, err := from.Receive()
		if key, ok := message.(*pgproto3.BackendKeyData); ok {
			key.ProcessID++
		} else if err != nil {
			return nil //nolint:nilerr // Either side has hung up.
		}
		to.Send(message)
		_ = to.Flush()
	}
}

func TestAPoolerIsRefused(t *testing.T) {
	f, addr := newFixture(t, ""), shared.Postgres(t).Addr()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	defer listener.Close()
	ended := make(chan error, 1)
	go func() { ended <- standIn(listener, addr) }()
	f.Config.URL = strings.Replace(f.Config.URL, addr, listener.Addr().String(), 1)
	_, err = f.source().Check(f.Ctx)
	f.ExpectText(fmt.Sprint(err), "pooler")
	f.Must(<-ended)
}
