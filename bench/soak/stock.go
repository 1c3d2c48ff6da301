//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/grid/plan"
)

// takeStock lets the job and the feed finish, and makes the checks. Its error means that one could not be made.
func (r *run) takeStock() error {
	if err := errors.Join(r.postgres.Exec(r.ctx, "INSERT INTO released DEFAULT VALUES"), r.feed.send(true)); err != nil {
		return err
	}
	r.checkHistory()
	for _, check := range []func() error{r.checkProxyWrites, r.checkDeposits, r.checkCalls, r.checkCards} {
		if err := check(); err != nil {
			return err
		}
	}
	var unclean []error
	for _, p := range slices.Backward(r.processes) {
		unclean = append(unclean, r.stop(p))
	}
	r.verdict("No process crashed, and each stops cleanly", fmt.Sprint(len(r.processes), " processes"), unclean...)
	r.journal.Print("all checks are made")
	return nil
}

// stop has a process that has grown leave its goroutines' stacks in its log.
func (r *run) stop(p *process) error {
	if r.grown[p.name] != nil {
		_ = p.end(syscall.SIGQUIT) // It ends as a crash does.
	}
	return p.end(syscall.SIGTERM)
}

func (r *run) checkHistory() {
	h := history{readings: r.traffic.readings}
	for _, c := range r.centers {
		h.failovers[c.index] = c.grid.seen()
		for _, f := range h.failovers[c.index] {
			r.journal.Printf("%s: %s changed primary between %s and %s", c.name, plan.Describe(f.slots), f.from.Format(clockLayout), f.to.Format(clockLayout))
		}
	}
	v := h.review()
	r.verdict("Every answer is its card's one row", fmt.Sprint(len(h.readings), " reads"), r.traffic.wrong...)
	r.verdict("No card went back in time", fmt.Sprintf("%d and %d changes seen; excused: %d across %d failovers, %d by the other center",
		v.advances[east], v.advances[west], v.acrossFailover, len(h.failovers[east])+len(h.failovers[west]), v.otherCenter),
		append(v.broken, v.enough(r.duration))...)
}

func (r *run) checkProxyWrites() error {
	var tally clients.Tally
	for _, a := range r.traffic.appenders {
		if err := r.Await(func() error { return a.Count(r.ctx, &tally) }); err != nil {
			return err
		}
	}
	r.verdict("No write through a proxy is lost or doubled", describe(tally), tally.Err())
	return nil
}

func (r *run) checkDeposits() error {
	var tally clients.Tally
	for _, t := range r.traffic.tellers {
		applied, err := query(r.rig, pgx.RowTo[int], "SELECT number FROM deposits WHERE teller = $1", t.id)
		if err = errors.Join(err, tally.Add(&t.writes, applied)); err != nil {
			return err
		}
	}
	r.verdict("No deposit is lost or doubled", describe(tally), tally.Err())
	return nil
}

func describe(t clients.Tally) string {
	return fmt.Sprintf("%d acknowledged, %d with errors", t.Acknowledged, t.Errors)
}

func (r *run) checkCalls() error {
	calls := r.feed.files * callsInFile
	// Whatever is still missing then is reported below.
	stuck := r.Await(func() error {
		return errors.Join(r.feed.drained(), r.feed.take(), summarize(judgeOutputs(r.feed.outputs, calls)))
	})
	if stuck != nil {
		stuck = r.feed.drained()
	}
	// Stopped workers have nothing left to write a second time.
	for _, c := range r.centers {
		stuck = errors.Join(stuck, r.stop(c.processes[cdr][0]))
	}
	if err := r.feed.take(); err != nil {
		return err
	}
	_, unbalanced := r.centers[east].processes[cdr][0].shell().Run("cdr", "audit")
	r.verdict("Each call is billed once", fmt.Sprintf("%d calls in %d files", calls, r.feed.files),
		append([]error{stuck, unbalanced}, judgeOutputs(r.feed.outputs, calls)...)...)
	return nil
}

func (r *run) checkCards() error {
	if err := r.AwaitFor(r.duration+site.Patience, func() error {
		for _, c := range r.centers {
			if runner := c.processes[batch][0]; runner.running() {
				return fmt.Errorf("%s has not finished the job", runner.name)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	cards, err := query(r.rig, pgx.RowToStructByPos[card], cardsSQL)
	if err != nil {
		return err
	}
	charged, broken := judgeCards(cards, r.cardCount())
	r.verdict("Each card is charged once", fmt.Sprintf("%d cards, %d in use", len(cards), charged), broken...)
	var differs, behind [2]error
	if err := r.eachCenter(func(c *center) (err error) {
		leader, err := r.awaitLeader(c.processes[apply])
		if err != nil {
			return err
		}
		if differs[c.index], err = leader.shell().Verify(); err == nil {
			behind[c.index] = r.compareCopy(c, cards)
		}
		return err
	}); err != nil {
		return err
	}
	r.verdict("`verify` is clean", "3 views in 2 centers", differs[:]...)
	r.verdict("Each center serves each card's last write", fmt.Sprint(2*len(cards), " reads"), behind[:]...)
	return nil
}

// compareCopy reads every card through a center's proxy, so that the result does not rest on `verify` alone.
func (r *run) compareCopy(c *center, cards []card) error {
	reader := clients.NewReader(c.api, c.proxy)
	defer reader.Close()
	var broken []error
	for _, card := range cards {
		var answer clients.Answer
		if err := r.Await(func() (err error) {
			answer, err = reader.FromHome(r.ctx, card.ID)
			return err
		}); err != nil {
			return err
		}
		broken = append(broken, card.judgeCopy(answer.Row))
	}
	return summarize(broken)
}
