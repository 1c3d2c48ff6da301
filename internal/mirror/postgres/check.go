package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/mirror/database"
)

// Check implements database.Source.
func (s *Source) Check(ctx context.Context) ([]database.Finding, error) {
	findings, err := withConn(ctx, s.pool, func(conn *pgx.Conn) ([]database.Finding, error) { return s.check(ctx, conn) })
	if err != nil {
		return nil, fmt.Errorf("check source %s: %w", s.config.Name, err)
	}
	return findings, nil
}

func (s *Source) check(ctx context.Context, conn *pgx.Conn) ([]database.Finding, error) {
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
	limit, err := s.checkLimit(ctx, conn, len(slots) > 0)
	if err != nil {
		return nil, err
	}
	state := " does not exist"
	if pub.oid != 0 {
		state = " leaves changes out"
	}
	findings = append(findings, s.checkReplication(ctx, server, slots), checkSlot(server, slots), limit,
		database.Judge("publication", pub.sound, pub.name, database.Finding{Level: database.Failed, Detail: "publication " + pub.name + state, Fix: pub.fix(), Preparable: true}))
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
			if f.Fix != "" && slices.ContainsFunc(findings, func(earlier database.Finding) bool { return earlier.Fix == f.Fix }) {
				f.Detail, f.Fix = f.Detail+"; the SQL above mends this too", ""
			}
			findings = append(findings, f)
		}
	}
	unused, err := withdrawals(ctx, conn, pub, views)
	if len(unused) > 0 {
		findings = append(findings, database.Finding{
			Name: "published tables", Level: database.Warning, Fix: strings.Join(unused, "\n"), Preparable: true,
			Detail: "the server sends the changes of tables that have no view",
		})
	}
	return findings, err
}

// checkReplication tries a connection, since hosted servers each grant the right in their own way.
func (s *Source) checkReplication(ctx context.Context, server *server, slots []database.Slot) database.Finding {
	const name = "replication connection"
	if server.usedSenders >= server.maxSenders {
		return database.Judge(name, slices.ContainsFunc(slots, func(s database.Slot) bool { return s.Active }), "in use by Siding", database.Finding{
			Level: database.Failed, Detail: "no WAL sender is free, and adding some takes a restart of the server",
			Fix: fmt.Sprintf("ALTER SYSTEM SET max_wal_senders = %d;", server.maxSenders+spare),
		})
	}
	conn, err := s.connectReplication(ctx, server, nil)
	switch {
	case hasCode(err, insufficientPrivilege):
		return database.Finding{Name: name, Level: database.Failed, Detail: server.role + " may not replicate", Fix: "ALTER ROLE " + server.role + " REPLICATION;"}
	case err != nil:
		return database.Finding{Name: name, Level: database.Failed, Detail: err.Error()}
	}
	hangUp(conn)
	return database.Finding{Name: name, Level: database.OK, Detail: server.role + " may replicate"}
}

// spare is how many slots or senders a fix adds, so that the next one needs no restart.
const spare = 10

func checkSlot(server *server, slots []database.Slot) database.Finding {
	const name = "replication slot"
	if len(slots) > 0 {
		return database.Judge(name, !slots[0].Lost, slots[0].Name, database.Finding{
			Level: database.Warning, Detail: "the server invalidated " + slots[0].Name + "; Siding will replace it and read the views again",
		})
	}
	return database.Judge(name, server.usedSlots+2 <= server.maxSlots, "enough are free", database.Finding{
		Level: database.Failed, Detail: "making a replication slot takes two free ones for a moment, and adding some takes a restart of the server",
		Fix: fmt.Sprintf("ALTER SYSTEM SET max_replication_slots = %d;", server.maxSlots+spare),
	})
}

func (p *projection) check(ctx context.Context, db querier, name string, pub publication) ([]database.Finding, error) {
	n, err := p.assess(ctx, db, pub.name)
	if err != nil {
		return nil, err
	}
	var findings []database.Finding
	if n != nil {
		findings = append(findings, database.Finding{Name: name, Level: database.Failed, Detail: n.reason, Fix: n.fix(), Preparable: len(n.statements) > 0 && p.refusal == nil})
	} else {
		findings = append(findings, database.Finding{Name: name, Level: database.OK, Detail: p.table.Name + " can be mirrored"})
	}
	if p.refusal == nil {
		findings = append(findings, p.checkIndex("index for "+name))
	}
	return findings, nil
}

func (p *projection) checkIndex(name string) database.Finding {
	indexed := slices.ContainsFunc(p.table.Indexes, func(i index) bool {
		_, leads := findCell(p.layout.key, i.Columns[0])
		return leads
	})
	columns := strings.Join(quotedNames(p.layout.key), ", ")
	create := "CREATE INDEX CONCURRENTLY"
	if p.table.partitioned() {
		create = "CREATE INDEX" // PostgreSQL has no concurrent form for these.
	}
	return database.Judge(name, indexed, "rows can be found by "+columns, database.Finding{
		Level:  database.Warning,
		Detail: "no index of " + p.table.Name + " starts with " + columns + ", so each rolling check and repair reads the whole table",
		Fix:    create + " ON " + p.table.Name + " (" + columns + ");",
	})
}
