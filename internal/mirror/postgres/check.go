package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A Level is the outcome of one check.
type Level string

// The outcomes of a check.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failed  Level = "failed"
)

// A Finding is the result of one check.
type Finding struct {
	Name   string `json:"name"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Fix is the SQL to run. It is empty if all is well, or if Detail says what to do.
	Fix string `json:"fix,omitempty"`
	// View names the one view that the finding is about. It is empty if it is about them all.
	View string `json:"view,omitempty"`
	// Preparable says that Prepare mends it.
	Preparable bool `json:"preparable,omitempty"`
}

func judge(name string, ok bool, detail string, otherwise Finding) Finding {
	if ok {
		return Finding{Name: name, Level: OK, Detail: detail}
	}
	otherwise.Name = name
	return otherwise
}

// Check says whether the server and the views' tables can be followed. It changes nothing. The
// fixes are meant to be run in the order of the findings.
func (s *Source) Check(ctx context.Context) ([]Finding, error) {
	findings, err := withConn(ctx, s.pool, func(conn *pgx.Conn) ([]Finding, error) { return s.check(ctx, conn) })
	if err != nil {
		return nil, fmt.Errorf("check source %s: %w", s.config.Name, err)
	}
	return findings, nil
}

func (s *Source) check(ctx context.Context, conn *pgx.Conn) ([]Finding, error) {
	server, err := readServer(ctx, conn)
	if err != nil {
		return nil, err
	}
	findings := server.requirements()
	if server.version < oldestVersion {
		return findings, nil
	}
	slots, err := s.readSlots(ctx, conn)
	if err != nil {
		return nil, err
	}
	pub, err := s.readPublication(ctx, conn)
	if err != nil {
		return nil, err
	}
	state := " does not exist"
	if pub.oid != 0 {
		state = " leaves changes out"
	}
	findings = append(findings, s.checkReplication(ctx, server, slots), checkSlot(server, slots),
		judge("max_slot_wal_keep_size", server.keepSize != "-1", server.keepSize, Finding{
			Level:  Warning,
			Detail: "nothing limits the log that the server keeps while Siding is stopped; choose a size that its disk can spare",
			Fix:    "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();",
		}),
		judge("publication", pub.sound, pub.name, Finding{Level: Failed, Detail: "publication " + pub.name + state, Fix: pub.fix(), Preparable: true}))
	var views []*projection
	for _, def := range s.config.Views {
		p, err := readProjection(ctx, conn, def, pub)
		if err != nil {
			return nil, err
		}
		views = append(views, p)
		more, err := p.check(ctx, conn, "view "+def.Name, pub)
		if err != nil {
			return nil, err
		}
		for _, f := range more {
			f.View = def.Name
			// Views of one table need the same, and running it twice would fail.
			if f.Fix != "" && slices.ContainsFunc(findings, func(earlier Finding) bool { return earlier.Fix == f.Fix }) {
				f.Detail, f.Fix = f.Detail+"; the SQL above mends this too", ""
			}
			findings = append(findings, f)
		}
	}
	unused, err := withdrawals(ctx, conn, pub, views)
	if len(unused) > 0 {
		findings = append(findings, Finding{
			Name: "published tables", Level: Warning, Fix: strings.Join(unused, "\n"), Preparable: true,
			Detail: "the server sends the changes of tables that have no view",
		})
	}
	return findings, err
}

// checkReplication tries a connection, since hosted servers each grant the right in their own way.
func (s *Source) checkReplication(ctx context.Context, server *server, slots []Slot) Finding {
	const name = "replication connection"
	if server.usedSenders >= server.maxSenders {
		return judge(name, slices.ContainsFunc(slots, func(s Slot) bool { return s.Active }), "in use by Siding", Finding{
			Level: Failed, Detail: "no WAL sender is free, and adding some takes a restart of the server",
			Fix: fmt.Sprintf("ALTER SYSTEM SET max_wal_senders = %d;", server.maxSenders+spare),
		})
	}
	conn, err := s.connectReplication(ctx, server, nil)
	switch {
	case hasCode(err, insufficientPrivilege):
		return Finding{Name: name, Level: Failed, Detail: server.role + " may not replicate", Fix: "ALTER ROLE " + server.role + " REPLICATION;"}
	case err != nil:
		return Finding{Name: name, Level: Failed, Detail: err.Error()}
	}
	hangUp(conn)
	return Finding{Name: name, Level: OK, Detail: server.role + " may replicate"}
}

// spare is how many slots or senders a fix adds, so that the next one needs no restart.
const spare = 10

func checkSlot(server *server, slots []Slot) Finding {
	const name = "replication slot"
	if len(slots) > 0 {
		return judge(name, !slots[0].Lost, slots[0].Name, Finding{
			Level: Warning, Detail: "the server invalidated " + slots[0].Name + "; Siding will replace it and read the views again",
		})
	}
	return judge(name, server.usedSlots+2 <= server.maxSlots, "enough are free", Finding{
		Level: Failed, Detail: "making a replication slot takes two free ones for a moment, and adding some takes a restart of the server",
		Fix: fmt.Sprintf("ALTER SYSTEM SET max_replication_slots = %d;", server.maxSlots+spare),
	})
}

func (p *projection) check(ctx context.Context, db querier, name string, pub publication) ([]Finding, error) {
	n, err := p.assess(ctx, db, pub.name)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	if n != nil {
		findings = append(findings, Finding{Name: name, Level: Failed, Detail: n.reason, Fix: n.fix(), Preparable: len(n.statements) > 0 && p.refusal == nil})
	} else {
		findings = append(findings, Finding{Name: name, Level: OK, Detail: p.table.Name + " can be mirrored"})
	}
	if p.refusal == nil {
		findings = append(findings, p.checkIndex("index for "+name))
	}
	return findings, nil
}

func (p *projection) checkIndex(name string) Finding {
	indexed := slices.ContainsFunc(p.table.Indexes, func(i index) bool {
		_, leads := findCell(p.layout.key, i.Columns[0])
		return leads
	})
	columns := strings.Join(quotedNames(p.layout.key), ", ")
	create := "CREATE INDEX CONCURRENTLY"
	if p.table.partitioned() {
		create = "CREATE INDEX" // PostgreSQL has no concurrent form for these.
	}
	return judge(name, indexed, "rows can be found by "+columns, Finding{
		Level:  Warning,
		Detail: "no index of " + p.table.Name + " starts with " + columns + ", so each rolling check and repair reads the whole table",
		Fix:    create + " ON " + p.table.Name + " (" + columns + ");",
	})
}
