package mysql

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sidingdb/siding/internal/mirror"
)

// A commit position is the number of a binlog file, and below that an offset of offsetBits.
const (
	offsetBits = mirror.BinlogOffsetBits
	fileBits   = 23
	// firstOffset follows a file's magic number.
	firstOffset = 4
)

func positionIn(file, offset uint64) uint64 { return file<<offsetBits | offset }
func fileOf(position uint64) uint64         { return position >> offsetBits }
func offsetOf(position uint64) uint64       { return position & (1<<offsetBits - 1) }

// parsePosition reads a file's name, such as binlog.000042, and an offset in it.
func parsePosition(name, offset string) (uint64, error) {
	file, err := strconv.ParseUint(name[strings.LastIndexByte(name, '.')+1:], 10, fileBits)
	if err != nil {
		return 0, fmt.Errorf("the name of binlog %q does not end in a number below %d", name, 1<<fileBits)
	}
	at, err := strconv.ParseUint(offset, 10, offsetBits)
	return positionIn(file, at), err
}

// A logStatus is the state of the binlog that is being written.
type logStatus struct {
	file string
	end  uint64
	// filtered says that binlog_do_db or binlog_ignore_db is set.
	filtered bool
}

func (s *server) readLogStatus(ctx context.Context, c *conn) (status logStatus, err error) {
	sql := "SHOW MASTER STATUS"
	if !s.mariaDB && s.atLeast(8, 2) {
		sql = "SHOW BINARY LOG STATUS"
	}
	rows, err := c.rows(ctx, sql)
	if err != nil {
		return status, fmt.Errorf("find the end of the binlog: %w", err)
	}
	if len(rows) == 0 || len(rows[0]) < 4 {
		return status, errors.New("the server writes no binlog")
	}
	status = logStatus{file: rows[0][0], filtered: rows[0][2]+rows[0][3] != ""}
	status.end, err = parsePosition(status.file, rows[0][1])
	return status, err
}

// logFiltered holds even if the filters let the views' databases through: the server judges a statement
// by the database in use, and not by the table that it names.
const logFiltered = "with binlog_do_db or binlog_ignore_db, a TRUNCATE or ALTER TABLE that is run from another database is not logged; " +
	"remove that option, and restart the server"

// logFiles are the binlogs that the server has, by number.
type logFiles map[uint64]logFile

type logFile struct {
	name string
	// end may be too high by the header of an encrypted file.
	end uint64
}

func readLogFiles(ctx context.Context, c *conn) (logFiles, error) {
	rows, err := c.rows(ctx, "SHOW BINARY LOGS")
	if err != nil {
		return nil, fmt.Errorf("list the binlogs: %w", err)
	}
	files := logFiles{}
	for _, row := range rows {
		end, err := parsePosition(row[0], row[1])
		if err != nil {
			return nil, err
		}
		files[fileOf(end)] = logFile{row[0], end}
	}
	return files, nil
}

func (f logFiles) has(position uint64) bool { return position <= f[fileOf(position)].end }

// requestLog turns a connection into a stream of events from an offset in a file. It returns the
// first event of that file, which describes the others and is sent whatever the offset.
func requestLog(ctx context.Context, c *conn, serverID uint32, file string, offset uint64) (description event, err error) {
	if offset > math.MaxUint32 {
		return event{}, fmt.Errorf("binlog %s cannot be read from beyond 4 GB; the server is about to begin the next", file)
	}
	// MariaDB sends its own kinds of event only to a replica of this capability.
	err = c.exec(ctx, fmt.Sprintf(`SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32',
		@master_heartbeat_period = %[1]d, @source_heartbeat_period = %[1]d, @mariadb_slave_capability = 4`, heartbeat.Nanoseconds()))
	if err != nil {
		return event{}, err
	}
	command := binary.LittleEndian.AppendUint32([]byte{protocol.COM_BINLOG_DUMP}, uint32(offset))
	command = binary.LittleEndian.AppendUint32(append(command, 0, 0), serverID)
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.close)()
	c.broken = true // It will take no other command.
	for err = c.send(append(command, file...)); err == nil && description.kind != formatEvent; {
		description, err = c.receiveEvent()
	}
	if err != nil {
		return event{}, fmt.Errorf("read binlog %s: %w", file, err)
	}
	description.whole = slices.Clone(description.whole)
	return description, nil
}

func (c *conn) receiveEvent() (event, error) {
	message, err := c.receive()
	if err != nil {
		return event{}, err
	}
	if message[0] != protocol.OK_HEADER {
		return event{}, errors.New("the server ended the stream")
	}
	return parseEvent(message[1:])
}
