package mirror

import "sync"

// A Series is a run of full checks, one view after another, that share a scan of the grid. Each
// finds the strays that were there when the first began.
type Series struct {
	// ID is unique to the series, or empty for a check by itself.
	ID string `json:"id"`
	// Next lists the views that are still to come.
	Next []string `json:"next"`
}

// reservations holds the listings for the checks still to come in the latest series.
type reservations struct {
	mu       sync.Mutex
	series   string
	listings map[*mirrored]*listing
}

// listingInSeries returns the listing for a full check, which must be closed, and asks for those of
// the checks to come.
func (s *session) listingInSeries(v *mirrored, series Series) *listing {
	if series.ID == "" {
		return s.askListing(v)
	}
	r := &s.reserved
	r.mu.Lock()
	defer r.mu.Unlock()
	if series.ID != r.series {
		r.cancel()
		r.series, r.listings = series.ID, map[*mirrored]*listing{}
	}
	wanted := map[string]bool{v.definition.Name: true}
	for _, name := range series.Next {
		wanted[name] = true
	}
	for _, other := range s.applier.views {
		if wanted[other.definition.Name] && r.listings[other] == nil {
			r.listings[other] = s.askListing(other)
		}
	}
	defer delete(r.listings, v)
	return r.listings[v]
}

// cancel closes the listings that an unfinished series has left.
func (r *reservations) cancel() {
	for _, l := range r.listings {
		l.close()
	}
}
