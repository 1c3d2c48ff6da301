package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A publication is the state of the source's publication.
type publication struct {
	name string
	// oid is 0 if it does not exist.
	oid uint32
	// version changes with its options.
	version string
	// sound says that it has the options that Siding needs.
	sound         bool
	serverVersion int
}

func (s *Source) readPublication(ctx context.Context, db querier) (publication, error) {
	p := publication{name: s.publication}
	err := db.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int, coalesce(p.oid, 0), coalesce(p.xmin::text, ''),
			coalesce(pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
				AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's', false)
		FROM (VALUES (1)) one LEFT JOIN pg_publication p ON pubname = $1`, p.name,
	).Scan(&p.serverVersion, &p.oid, &p.version, &p.sound)
	if err != nil {
		return p, fmt.Errorf("read publication %s: %w", p.name, err)
	}
	if p.serverVersion < oldestVersion {
		return p, fmt.Errorf("the server is PostgreSQL %d; Siding needs %d or later", p.serverVersion/10000, oldestVersion/10000)
	}
	return p, nil
}

// fix returns the statement that makes the publication sound, or "" if it is.
func (p publication) fix() string {
	options := "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
	if p.serverVersion >= publishesGenerated {
		// Without this, REPLICA IDENTITY FULL makes updates fail on a table with a generated column.
		options += ", publish_generated_columns = stored"
	}
	switch {
	case p.oid == 0:
		return "CREATE PUBLICATION " + p.name + " WITH (" + options + ");"
	case !p.sound:
		return "ALTER PUBLICATION " + p.name + " SET (" + options + ");"
	}
	return ""
}

// published reports whether every change of the table goes into the publication.
func (t *table) published() bool { return t.Membership != 0 && !t.Filtered }

// withoutOldRows lists the leaves whose replica identity is not FULL.
func (t *table) withoutOldRows() []leaf {
	return slices.DeleteFunc(slices.Clone(t.Leaves), func(l leaf) bool { return l.Full })
}

// blocksWrites reports whether the publication makes the application's updates fail. That happens
// when a virtual generated column is added to a table that is being mirrored.
func (t *table) blocksWrites() bool { return t.Membership != 0 && t.hasGenerated("v") }

// fixes returns the transactions that let the table be followed. Each partition has its own, so
// that none stays locked while Siding waits for another.
func (t *table) fixes(publication string) []string {
	var fixes []string
	if t.Filtered || t.blocksWrites() {
		fixes = append(fixes, withdrawal(t.Name, publication))
	}
	if t.blocksWrites() {
		return fixes
	}
	for _, l := range t.withoutOldRows() {
		fixes = append(fixes, alteration(l.Name, "ALTER TABLE "+l.Name+" REPLICA IDENTITY FULL"))
	}
	if !t.published() {
		// Without the lock, a write in flight would be neither published nor in the next snapshot.
		fixes = append(fixes, alteration(t.Name, "LOCK "+t.Name+" IN SHARE MODE; ALTER PUBLICATION "+publication+" ADD TABLE "+t.Name))
	}
	return fixes
}

// alteration wraps SQL in a transaction that holds up the application for 100 ms at most. It first
// waits longer for a lock that reads and writes pass, since autovacuum yields only after a second.
func alteration(table, sql string) string {
	return "BEGIN; SET LOCAL lock_timeout = '3s'; LOCK " + table + " IN SHARE UPDATE EXCLUSIVE MODE; " +
		"SET LOCAL lock_timeout = '100ms'; " + sql + "; COMMIT;"
}

// conflictQuery finds another publication that would reject updates of the given leaves if their
// replica identity were FULL: one that leaves out some of their columns.
const conflictQuery = `
SELECT p.pubname FROM unnest($1::oid[]) leaf
CROSS JOIN LATERAL (SELECT leaf UNION SELECT relid FROM pg_partition_ancestors(leaf)) line (oid)
JOIN pg_class c ON c.oid = line.oid
JOIN pg_publication p ON p.pubname <> $2 AND (p.pubupdate OR p.pubdelete)
LEFT JOIN pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, c.oid)
WHERE r.prattrs IS NOT NULL OR $3 AND to_jsonb(p) ->> 'pubgencols' <> 's' AND (r.oid IS NOT NULL OR p.puballtables
	OR EXISTS (SELECT FROM pg_publication_namespace WHERE (pnpubid, pnnspid) = (p.oid, c.relnamespace)))
LIMIT 1`

// A need is what a view lacks before it can be followed in full.
type need struct {
	reason string
	// statements mend it. There are none if that takes a person's decision.
	statements []string
	// fatal says that the view cannot be followed at all meanwhile.
	fatal bool
	// manual is SQL that Siding leaves to a person.
	manual string
}

func (n *need) fix() string {
	if len(n.statements) == 0 {
		return n.manual
	}
	return strings.Join(n.statements, "\n")
}

// assess returns nil if the view needs nothing.
func (p *projection) assess(ctx context.Context, db querier, publication string) (*need, error) {
	t := p.table
	switch {
	case t != nil && t.blocksWrites():
		return &need{reason: p.refusal.Reason, statements: t.fixes(publication), fatal: true}, nil
	case p.refusal != nil:
		return &need{reason: p.refusal.Reason, manual: p.refusal.Fix, fatal: true}, nil
	}
	n := &need{statements: t.fixes(publication), fatal: !t.published()}
	lacking := t.withoutOldRows()
	switch {
	case n.fatal:
		n.reason = t.Name + " is not in publication " + publication + " with all its rows and columns"
	case len(lacking) > 0:
		n.reason = lacking[0].Name + " lacks REPLICA IDENTITY FULL, so an update or delete in it can force the whole view to be read again"
	default:
		return nil, nil
	}
	var other string
	switch err := db.QueryRow(ctx, conflictQuery, leafOIDs(lacking), publication, t.hasGenerated("s")).Scan(&other); {
	case err == nil:
		n.statements = nil
		n.reason = fmt.Sprintf("%s needs REPLICA IDENTITY FULL, which would make its updates fail because publication %s leaves "+
			"columns out; remove that publication's column list, or have it publish generated columns", t.Name, other)
	case !errors.Is(err, pgx.ErrNoRows):
		return nil, fmt.Errorf("look for other publications of %s: %w", t.Name, err)
	}
	return n, nil
}
