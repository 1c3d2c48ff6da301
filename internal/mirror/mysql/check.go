package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/mirror/database"
)

// Check implements database.Source.
func (s *Source) Check(ctx context.Context) ([]database.Finding, error) {
	findings, err := withConn(ctx, s.target, func(c *conn) ([]database.Finding, error) { return s.check(ctx, c) })
	if err != nil {
		return nil, fmt.Errorf("check source %s: %w", s.config.Name, err)
	}
	return findings, nil
}

func (s *Source) check(ctx context.Context, c *conn) ([]database.Finding, error) {
	server, err := readServer(ctx, c)
	if err != nil {
		return nil, err
	}
	findings := server.requirements()
	if findings[0].Level == database.Failed {
		return findings, nil
	}
	findings = append(findings, server.advice()...)
	account, err := readAccount(ctx, c)
	if err != nil {
		return nil, err
	}
	var status logStatus
	if server.variables["log_bin"] == "ON" {
		var f database.Finding
		status, f = s.checkReplication(ctx, c, server, account)
		findings = append(findings, f)
	}
	if status.filtered {
		findings = append(findings, database.Finding{Name: "binlog filters", Level: database.Failed, Detail: logFiltered})
	}
	ofBookmark, err := s.checkBookmark(ctx, c, server, account)
	if err != nil {
		return nil, err
	}
	read, err := s.readCatalog(ctx, c, server)
	if err != nil {
		return nil, err
	}
	findings = append(findings, ofBookmark...)
	for _, p := range read.views {
		for _, f := range p.check() {
			f.View = p.view
			findings = append(findings, f)
		}
	}
	return findings, nil
}

// checkReplication tries what a session does, since rights may come by roles or in a host's own way.
func (s *Source) checkReplication(ctx context.Context, c *conn, server *server, account string) (logStatus, database.Finding) {
	const name = "replication connection"
	status, err := server.readLogStatus(ctx, c)
	if err == nil {
		// A reader with no server ID displaces no other.
		_, err = withConn(ctx, s.target, func(c *conn) (event, error) { return requestLog(ctx, c, 0, status.file, firstOffset) })
	}
	switch {
	case isDenied(err):
		return status, database.Finding{
			Name: name, Level: database.Failed, Detail: account + " may not read the binlog",
			Fix: "GRANT REPLICATION SLAVE, " + c.choose("REPLICATION CLIENT", "BINLOG MONITOR") + " ON *.* TO " + account + ";",
		}
	case err != nil:
		return status, database.Finding{Name: name, Level: database.Failed, Detail: err.Error()}
	}
	return status, database.Finding{Name: name, Level: database.OK, Detail: account + " may read the binlog"}
}

// checkBookmark has the server prepare statements, which tests the rights to them and runs nothing.
func (s *Source) checkBookmark(ctx context.Context, c *conn, server *server, account string) ([]database.Finding, error) {
	const name = "bookmark"
	try := func(sql string) error { return c.exec(ctx, "PREPARE trial FROM '"+sql+"'") }
	table := tableName{s.target.DBName, bookmarkTable}
	b, err := s.readBookmark(ctx, c)
	absent := isMissing(err)
	if isDenied(err) || isDenied(try("REPLACE INTO "+bookmarkTable+" (version) VALUES (0)")) || absent && isDenied(try(createBookmarks)) {
		return []database.Finding{{
			Name: name, Level: database.Failed, Detail: account + " may not keep its place in the binlog in " + table.String(),
			Fix: "GRANT CREATE, DROP, SELECT, INSERT, DELETE ON " + table.sql() + " TO " + account + ";",
		}}, nil
	}
	switch {
	case absent:
		return []database.Finding{{Name: name, Level: database.Failed, Detail: "table " + bookmarkTable + " does not exist", Fix: createBookmarks + ";", Preparable: true}}, nil
	case err != nil:
		return []database.Finding{{Name: name, Level: database.Failed, Detail: err.Error()}}, ctx.Err()
	case b == nil:
		return []database.Finding{{Name: name, Level: database.OK, Detail: bookmarkTable + " is ready for one"}}, nil
	}
	files, err := readLogFiles(ctx, c)
	if isRefusal(err) {
		return nil, nil // An earlier finding says why.
	}
	gap := b.gap(server, files)
	return []database.Finding{database.Judge(name, gap == "", s.follower, database.Finding{
		Level: database.Warning, Detail: gap + "; Siding will read the views again",
	})}, err
}

func (p *projection) check() []database.Finding {
	name := "view " + p.view
	if p.refusal != nil {
		return []database.Finding{{Name: name, Level: database.Failed, Detail: p.refusal.Reason, Fix: p.refusal.Fix}}
	}
	var key []string
	for _, c := range p.layout.key {
		key = append(key, identifier(c.name))
	}
	columns := strings.Join(key, ", ")
	indexed := slices.ContainsFunc(p.table.indexes, func(i index) bool { return hasCell(p.layout.key, i.columns[0]) })
	return []database.Finding{
		database.Judge(name, len(p.ancestors) == 0, p.name.String()+" can be mirrored", database.Finding{Level: database.Warning, Detail: p.cascadeWarning()}),
		database.Judge("index for "+name, indexed, "rows can be found by "+columns, database.Finding{
			Level:  database.Warning,
			Detail: "no index of " + p.name.String() + " starts with " + columns + ", so each rolling check and repair reads the whole table",
			Fix:    "ALTER TABLE " + p.name.sql() + " ADD INDEX (" + p.indexParts() + "), LOCK=NONE;",
		}),
	}
}

// indexParts takes the start of a TEXT or BLOB, which cannot be indexed whole.
func (p *projection) indexParts() string {
	var parts []string
	for _, c := range p.layout.key {
		part, declared := identifier(c.name), p.columns[c.at].declared
		if strings.HasSuffix(declared, "text") || strings.HasSuffix(declared, "blob") {
			part += "(60)"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}
