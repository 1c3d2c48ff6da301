package mysql

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mysqlurl"
)

const (
	packetBuffer = 64 << 10
	// A message of maxPayload bytes goes on in the next packet.
	maxPayload = 1<<24 - 1
	// keptMessage is the most memory that a large message leaves in use.
	keptMessage = 4 << 20
)

// pinnedSettings overrides whatever the server says about how values are spelled and how long a
// statement may take. Text comes as it is stored, which is how the binlog has it.
const pinnedSettings = `SET NAMES utf8mb4, character_set_results = NULL, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES',
	autocommit = 1, completion_type = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_auto_is_null = 0,
	sql_quote_show_create = 1, sql_safe_updates = 0, lock_wait_timeout = 31536000, net_write_timeout = 31536000, wait_timeout = 300`

const (
	// The binlog has a generated primary key even if definitions hide it.
	pinnedForMySQL = ` /*!80003 , max_execution_time = 0, information_schema_stats_expiry = 0 */
		/*!80030 , show_gipk_in_create_table_and_information_schema = ON */`
	// An answer from the query cache would take no lock on its table.
	pinnedForMariaDB = ", max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0, query_cache_type = OFF"
)

// A conn is one connection. A library logs it in. From there on its messages are read in place,
// since an object for each value would cost more than all the rest of a load.
type conn struct {
	socket  net.Conn
	wire    *database.Wire
	in      *bufio.Reader
	mariaDB bool
	// broken says that the connection is closed, or out of step.
	broken bool

	message []byte
	values  [][]byte
}

func connect(ctx context.Context, target *driver.Config) (_ *conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, target.Timeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, target.Net, target.Addr)
	if err != nil {
		return nil, err
	}
	c := &conn{wire: database.NewWire(socket)}
	stop := context.AfterFunc(ctx, c.close)
	if err = c.logIn(ctx, target); !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("connect to %s: %w", target.Addr, mysqlurl.Explain(err))
	}
	return c, nil
}

func (c *conn) logIn(ctx context.Context, target *driver.Config) error {
	greeting, err := c.wire.Peek()
	if err != nil {
		return err
	}
	if refused := len(greeting) > 4 && greeting[4] == protocol.ERR_HEADER; !refused && target.TLS != nil && !target.AllowFallbackToPlaintext && !offersTLS(greeting) {
		return driver.ErrNoTLS
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return c.wire, nil }
	loggedIn, err := client.ConnectWithDialer(ctx, target.Net, target.Addr, target.User, target.Passwd, target.DBName, dial, func(l *client.Conn) error {
		if !target.AllowFallbackToPlaintext || offersTLS(greeting) {
			l.SetTLSConfig(target.TLS)
		}
		l.UnsetCapability(protocol.CLIENT_QUERY_ATTRIBUTES)
		l.UnsetCapability(protocol.CLIENT_DEPRECATE_EOF)
		l.SetAttributes(map[string]string{"program_name": "siding"})
		return l.SetCollation("utf8mb4_general_ci")
	})
	if err != nil {
		return err
	}
	c.socket = loggedIn.Conn.Conn
	c.in, c.mariaDB = bufio.NewReaderSize(c.socket, packetBuffer), strings.Contains(loggedIn.GetServerVersion(), "MariaDB")
	return c.exec(ctx, pinnedSettings+c.choose(pinnedForMySQL, pinnedForMariaDB), "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE")
}

func offersTLS(greeting []byte) bool {
	_, afterVersion, _ := bytes.Cut(greeting[min(5, len(greeting)):], []byte{0})
	c := cursor{rest: afterVersion}
	c.take(4 + 8 + 1) // The connection's number, and a part of the challenge.
	return uint32(c.uint(2))&protocol.CLIENT_SSL != 0
}

// choose returns the text that suits the server.
func (c *conn) choose(forMySQL, forMariaDB string) string {
	if c.mariaDB {
		return forMariaDB
	}
	return forMySQL
}

// close may be called at any time, and interrupts reads and writes.
func (c *conn) close() { _ = c.wire.Close() }

// quit spares the server's log a note on an aborted connection. It does nothing to a nil conn.
func (c *conn) quit() {
	if c == nil {
		return
	}
	if !c.broken {
		_ = c.send([]byte{protocol.COM_QUIT})
	}
	c.close()
}

func (c *conn) send(command []byte) error {
	var packets []byte
	for sequence, last := byte(0), false; !last; sequence++ {
		n := min(len(command), maxPayload)
		packets = append(append(packets, byte(n), byte(n>>8), byte(n>>16), sequence), command[:n]...)
		command, last = command[n:], n < maxPayload
	}
	_, err := c.socket.Write(packets)
	return err
}

// receive returns a message that is not empty and is valid until the next call, or the server's error.
func (c *conn) receive() ([]byte, error) {
	message, err := c.readMessage()
	switch {
	case err != nil:
		return nil, err
	case len(message) == 0:
		return nil, errMalformed
	case message[0] == protocol.ERR_HEADER:
		r := cursor{rest: message[1:]}
		code := uint16(r.uint(2))
		r.take(6) // SQLSTATE.
		return nil, &serverError{code, string(r.rest)}
	}
	return message, nil
}

func (c *conn) readMessage() ([]byte, error) {
	if c.message = c.message[:0]; cap(c.message) > keptMessage {
		c.message = nil
	}
	for {
		header, err := c.in.Peek(4)
		if err != nil {
			return nil, err
		}
		n := int(littleEndian(header[:3]))
		_, _ = c.in.Discard(4) // What has been peeked can be discarded.
		if n <= packetBuffer && len(c.message) == 0 {
			message, err := c.in.Peek(n)
			_, _ = c.in.Discard(len(message))
			return message, err
		}
		from := len(c.message)
		c.message = slices.Grow(c.message, n)[:from+n]
		if _, err := io.ReadFull(c.in, c.message[from:]); err != nil || n < maxPayload {
			return c.message, err
		}
	}
}

func isEnd(message []byte) bool { return message[0] == protocol.EOF_HEADER && len(message) < 9 }

// query passes each row to visit, with nil for NULL. The values are valid until visit returns.
func (c *conn) query(ctx context.Context, sql string, visit func(values [][]byte) error) error {
	stop := context.AfterFunc(ctx, c.close)
	err := c.exchange(sql, visit)
	if !stop() {
		c.broken = true
		return context.Cause(ctx)
	}
	return err
}

func (c *conn) exchange(sql string, visit func([][]byte) error) error {
	c.broken = true
	if err := c.send(append([]byte{protocol.COM_QUERY}, sql...)); err != nil {
		return err
	}
	// The columns' definitions come first, and end as the rows do.
	for first, ends := true, 0; ends < 2; first = false {
		message, err := c.receive()
		switch {
		case err != nil:
			c.broken = !isRefusal(err)
			return err
		case first && message[0] == protocol.OK_HEADER:
			ends = 2
		case isEnd(message):
			ends++
		case ends == 1:
			if err := c.visitRow(message, visit); err != nil {
				return err
			}
		}
	}
	c.broken = false
	return nil
}

func (c *conn) visitRow(message []byte, visit func([][]byte) error) error {
	const null = 0xfb
	r := cursor{rest: message}
	for c.values = c.values[:0]; r.more(); {
		if r.rest[0] == null {
			r.rest, c.values = r.rest[1:], append(c.values, nil)
		} else {
			c.values = append(c.values, r.counted())
		}
	}
	if r.bad {
		return errMalformed
	}
	return visit(c.values)
}

// exec runs statements in turn, and ignores their rows.
func (c *conn) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if err := c.query(ctx, sql, func([][]byte) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// rows returns a small result, with "" for NULL.
func (c *conn) rows(ctx context.Context, sql string) (all [][]string, err error) {
	err = c.query(ctx, sql, func(values [][]byte) error {
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = string(value)
		}
		all = append(all, row)
		return nil
	})
	return all, err
}

// value returns the first value of a result, or "" if there is none.
func (c *conn) value(ctx context.Context, sql string) (string, error) {
	rows, err := c.rows(ctx, sql)
	if len(rows) == 0 {
		return "", err
	}
	return rows[0][0], err
}

// pairs returns a result of names and values, with the names in lower case.
func (c *conn) pairs(ctx context.Context, sql string) (map[string]string, error) {
	rows, err := c.rows(ctx, sql)
	pairs := map[string]string{}
	for _, row := range rows {
		pairs[strings.ToLower(row[0])] = row[len(row)-1]
	}
	return pairs, err
}

// literal spells UTF-8 text for SQL.
func literal(text string) string { return fmt.Sprintf("_utf8mb4 X'%x'", text) }

func identifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// withConn runs f on a connection of its own.
func withConn[T any](ctx context.Context, target *driver.Config, f func(*conn) (T, error)) (T, error) {
	c, err := connect(ctx, target)
	if err != nil {
		var none T
		return none, err
	}
	defer c.quit()
	return f(c)
}
