package view

import "context"

const (
	SmallRows = smallRows
	PagedRows = pagedRows
)

// Occupy takes all the room for large reads, once there is none in progress.
func (r *Reader) Occupy(ctx context.Context) (free func(), err error) {
	room, err := r.reserve(ctx, roomRows)
	return func() { r.free(room) }, err
}

// ReadsInPages reports whether a key of so many rows can be read page by page.
func (r *Reader) ReadsInPages(ctx context.Context, view, key string, rows int) (paged bool) {
	_ = r.with(ctx, view, func(v *published) error {
		paged = r.readPaged(ctx, v, v.rowPrefix, []byte(key), rows) != nil
		return nil
	})
	return paged
}
