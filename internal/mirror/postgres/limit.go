package postgres

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/mirror/database"
)

const (
	limitSetting = "max_slot_wal_keep_size"
	// These cannot share a transaction.
	setLimit    = "ALTER SYSTEM SET " + limitSetting + " = '10GB';"
	reloadLimit = "SELECT pg_reload_conf();"
)

// checkLimit asks for a limit on the log that slots may keep, without which a stopped Siding fills the
// server's disk. Once there is a slot it only warns, since to refuse then would do just that.
func (s *Source) checkLimit(ctx context.Context, db querier, hasSlot bool) (database.Finding, error) {
	var limit, foreign string
	var settable bool
	err := db.QueryRow(ctx, `
		SELECT current_setting(name),
			source <> 'command line' AND has_parameter_privilege(name, 'ALTER SYSTEM') AND has_function_privilege('pg_reload_conf()', 'EXECUTE')
				AND coalesce(current_setting('allow_alter_system', true), 'on') = 'on',
			(SELECT coalesce(min(slot_name::text), '') FROM pg_replication_slots WHERE slot_name !~ '^siding_')
		FROM pg_settings WHERE name = $1`, limitSetting).Scan(&limit, &settable, &foreign)
	if err != nil {
		return database.Finding{}, fmt.Errorf("read %s: %w", limitSetting, err)
	}
	found := database.Finding{
		Level: database.Failed, Precaution: true,
		Detail: "nothing limits the log that the server keeps while Siding is stopped", Fix: setLimit + "\n" + reloadLimit,
	}
	if len(s.config.Siblings) > 0 {
		found.Detail += " in every center, though a running one drops the slot of another that is " + humanize.IBytes(defaultSiblingLimit) + " behind"
	}
	if hasSlot || s.config.UnlimitedLog {
		found.Level = database.Warning
	}
	const choice = "set a size that its disk can spare, or accept the risk with mirror.unlimited_log"
	switch {
	case s.config.UnlimitedLog:
		found.Detail += ", as mirror.unlimited_log allows"
	case foreign != "":
		found.Detail += "; a limit binds slot " + foreign + " too, so " + choice
	default:
		found.Detail, found.Preparable = found.Detail+"; "+choice, settable
	}
	return database.Judge(limitSetting, limit != "-1", limit, found), nil
}

// limitLog sets the limit, if that is for Siding to do.
func (s *Source) limitLog(ctx context.Context, conn *pgx.Conn) error {
	found, err := s.checkLimit(ctx, conn, false)
	if err != nil || !found.Preparable {
		return err
	}
	return s.alter(ctx, conn, setLimit, reloadLimit)
}
