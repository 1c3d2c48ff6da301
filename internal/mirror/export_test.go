package mirror

// LimitRows spares a test a row of the real limit's size.
func (m *Mirror) LimitRows(bytes int) { m.rowLimit = bytes }
