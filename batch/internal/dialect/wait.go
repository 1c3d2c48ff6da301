package dialect

import (
	"fmt"
	"slices"
	"strings"
)

// A Wait is a way in which a chunk may have to wait for a lock while it holds its rows.
type Wait struct {
	// Place names a table, an index as table.index, a trigger or a function.
	Place string
	// How is a sentence on the statement, without its subject.
	How string
}

// A WaitsError refuses statements whose Waits could make an online transaction the victim of a deadlock.
type WaitsError []Wait

func (e WaitsError) Error() string {
	var places, hows []string
	for _, wait := range e {
		if !slices.Contains(places, wait.Place) {
			places, hows = append(places, wait.Place), append(hows, wait.How)
		}
	}
	return fmt.Sprintf("a chunk could have to wait for a lock, and MySQL ends a deadlock by rolling back the online transaction. The job %s. "+
		"Change the job so that it does not; or, if no online transaction takes locks there while the job runs, or the application retries deadlocks, "+
		"add `allow_waits_in: [%s]` (in Go, Options.AllowWaitsIn)", strings.Join(hows, "; it "), strings.Join(places, ", "))
}
