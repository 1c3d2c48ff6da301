package view

import "context"

const SmallRows = smallRows

// Occupy takes all the room for large reads, once there is none in progress.
func (r *Reader) Occupy(ctx context.Context) (free func(), err error) {
	room, err := r.reserve(ctx, roomRows)
	return func() { r.free(room) }, err
}
