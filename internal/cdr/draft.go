package cdr

// A draft is a staged file that is being written. It is open only during a write.
type draft struct {
	stage *stage
	dir   string
	// path is empty until there has been something to write.
	path   string
	size   int64
	buffer []byte
}

func (d *draft) Write(p []byte) (int, error) {
	d.buffer = append(d.buffer, p...)
	return len(p), d.spill()
}

// spill flushes the buffer if it is full.
func (d *draft) spill() error {
	if len(d.buffer) < flushBytes {
		return nil
	}
	return d.flush()
}

func (d *draft) flush() error {
	data := d.buffer
	if d.buffer = d.buffer[:0]; len(data) == 0 {
		return nil
	}
	if d.path == "" {
		d.path = d.stage.newFile(d.dir)
	}
	d.size += int64(len(data))
	return d.stage.disk.WriteAt(d.path, data, d.size-int64(len(data)))
}
