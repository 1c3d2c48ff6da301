package console

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/console/chart"
)

const (
	cdrRole = "cdr"
	// readTimeout bounds what a page waits for beyond the snapshot.
	readTimeout = 5 * time.Second
)

type jobPage struct {
	ops.JobID
	Detail  ops.Job
	Map     chart.Chunks
	Problem string
}

func showJob(v *visit) {
	ctx, cancel := context.WithTimeout(v.r.Context(), readTimeout)
	defer cancel()
	p := jobPage{JobID: ops.JobID{Database: v.Param("database"), Job: v.Param("job")}}
	var err error
	if p.Detail, err = ops.GetJob.Call(ctx, v.client(), p.JobID); err != nil {
		p.Problem = err.Error()
	}
	p.Map = chart.NewChunks(p.Detail.Map)
	render(v, http.StatusOK, "job", p)
}

func showRejects(v *visit) {
	var rejects []cdr.Reject
	client, err := v.Reach(v.r.Context(), v.User, cdrRole, "")
	if err == nil {
		rejects, err = ops.CDRRejects.Call(v.r.Context(), client, ops.CDRRejectsRequest{})
	}
	if err != nil {
		v.refuse(http.StatusServiceUnavailable, sentence(err.Error()))
		return
	}
	render(v, http.StatusOK, "rejects", rejects)
}

func steer(verb, done string) func(context.Context, order) (flash, error) {
	return func(ctx context.Context, o order) (flash, error) {
		_, err := ops.SteerJob.Call(ctx, o.client(), ops.JobOrder{JobID: ops.JobID{Database: o.Get("database"), Job: o.Get("job")}, Verb: verb})
		return flash{Text: "The job " + o.Get("job") + " " + done}, err
	}
}

func onFeed[Request any](call admin.Operation[Request, cdr.Report], request func(order) Request) func(context.Context, order) (flash, error) {
	return func(ctx context.Context, o order) (flash, error) {
		client, err := o.reach(ctx, cdrRole)
		if err != nil {
			return flash{}, err
		}
		r, err := call.Call(ctx, client, request(o))
		outcome := flash{Text: fmt.Sprintf("%s written, %d rejected.", plural(int(r.Written), "record"), r.Rejected), Lines: r.Notes}
		if r.Failed > 0 {
			outcome.Tone = bad
		}
		return outcome, err
	}
}

// steps returns a plan that is always the same, but for the value of one field.
func steps(name string, lines ...string) func(context.Context, order) ([]string, error) {
	return func(_ context.Context, o order) ([]string, error) {
		return append([]string{lines[0] + o.Get(name)}, lines[1:]...), nil
	}
}

func jobActions() map[string]action {
	return map[string]action{
		"pause-job":  {Title: "Pause the job", back: "/batch", run: steer("pause", "is paused, with no chunk in flight.")},
		"resume-job": {Title: "Resume the job", back: "/batch", run: steer("resume", "is resumed. It moves once it has a runner.")},
		"cancel-job": {
			Title: "Cancel the job", back: "/batch", run: steer("cancel", "is cancelled."),
			Warning: "A cancelled job cannot be resumed, and its finished chunks are not undone.",
			plan:    steps("job", "end the job ", "leave its pending rows as they are", "rebuild any index that it has dropped"),
		},
		"recycle": {
			Title: "Recycle rejects", back: "/cdr", long: true, run: onFeed(ops.CDRRecycle, func(order) admin.None { return admin.None{} }),
			plan: steps("", "run all rejected records through the present rules", "write those that now pass to the billing directories"),
		},
		"reprocess": {
			Title: "Reprocess a file", About: "Runs a finished file through the present rules again.", back: "/cdr", long: true,
			Warning: "Billing must take the corrections in place of the file's earlier output.",
			fields:  fieldsOf(fixed(field{Name: "file", Label: "File name", Required: true})),
			plan:    steps("file", "read the last file called ", "write its records to the corrections, which supersede its earlier output"),
			run:     onFeed(ops.CDRReprocess, func(o order) ops.CDRReprocessRequest { return ops.CDRReprocessRequest{File: o.Get("file")} }),
		},
	}
}
