package node

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/monitor"
)

// jobDatabases holds the sources and batch.databases, by name.
type jobDatabases map[string]*batch.DB

// openJobDatabases connects to none of them yet, and has the admin API answer for their jobs.
func (n *Node) openJobDatabases() (jobDatabases, error) {
	urls, all := map[string]config.SourceURL{}, jobDatabases{}
	maps.Copy(urls, n.config.Sources)
	maps.Copy(urls, n.config.Batch.Databases)
	for name, url := range urls {
		db, err := batch.Open(string(url))
		if err != nil {
			all.close()
			return nil, fmt.Errorf("the database %s: %w", name, err)
		}
		all[name] = db
	}
	ops.GetJob.Handle(n.admin, all.job)
	ops.SteerJob.Handle(n.admin, all.steer)
	return all, nil
}

func (all jobDatabases) close() {
	for _, db := range all {
		_ = db.Close() // Nothing is left to commit.
	}
}

// mysqlTableDenied is MySQL's answer about any table that the user has no right to, even one that does
// not exist.
const mysqlTableDenied = 1142

// listers takes a source whose user has only the mirror's grants to have no jobs.
func (all jobDatabases) listers(c *config.Config) map[string]func(context.Context) ([]batch.Status, error) {
	listers := map[string]func(context.Context) ([]batch.Status, error){}
	for name, db := range all {
		_, expected := c.Batch.Databases[name]
		listers[name] = func(ctx context.Context) ([]batch.Status, error) {
			jobs, err := db.Jobs(ctx)
			if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok && refusal.Number == mysqlTableDenied && !expected {
				return nil, nil
			}
			return jobs, err
		}
	}
	return listers
}

func (all jobDatabases) find(name string) (*batch.DB, error) {
	if all[name] == nil {
		return nil, admin.RequestError(fmt.Sprintf("neither sources nor batch.databases has a database %q", name))
	}
	return all[name], nil
}

func (all jobDatabases) job(ctx context.Context, id ops.JobID) (job ops.Job, err error) {
	db, err := all.find(id.Database)
	if err != nil {
		return job, err
	}
	if admin.CallerOf(ctx).Right == admin.Operator {
		job.Report, err = db.Report(ctx, id.Job)
	} else {
		job.Status, err = db.Status(ctx, id.Job)
		job.Error = ""
		for i, runner := range job.Runners {
			job.Runners[i].Waiting = monitor.Obstacle(runner)
		}
	}
	if err != nil {
		return job, blameCaller(err)
	}
	chunks, err := db.Chunks(ctx, id.Job)
	states := make([]byte, len(chunks))
	for i, chunk := range chunks {
		states[i] = chunk.State[0]
	}
	job.Map = string(states)
	return job, err
}

func (all jobDatabases) steer(ctx context.Context, o ops.JobOrder) (admin.None, error) {
	db, err := all.find(o.Database)
	if err != nil {
		return admin.None{}, err
	}
	do := map[string]func(context.Context, string) error{"pause": db.Pause, "resume": db.Resume, "cancel": db.Cancel}[o.Verb]
	if do == nil {
		return admin.None{}, admin.RequestError("the verb must be pause, resume or cancel")
	}
	return admin.None{}, blameCaller(do(ctx, o.Job))
}

func blameCaller(err error) error {
	if _, invalid := errors.AsType[*batch.InvalidError](err); invalid || errors.Is(err, batch.ErrNoJob) {
		return admin.RequestError(err.Error())
	}
	return err
}
