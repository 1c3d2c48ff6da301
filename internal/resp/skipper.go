package resp

// A Skipper passes over one frame without keeping it. The zero value is ready for use.
type Skipper struct {
	owed int // how many values have yet to start, less one
	rest int // how many bytes of a string have yet to come
}

// Skip returns how many bytes at the start of buf it has passed over, and whether they end the frame.
// If they do not, call it again with the bytes that follow them.
func (s *Skipper) Skip(buf []byte) (n int, done bool, err error) {
	for {
		passed := min(s.rest, len(buf)-n)
		n, s.rest = n+passed, s.rest-passed
		if done = s.rest == 0 && s.owed < 0; done || n == len(buf) {
			return n, done, nil
		}
		var next, children int
		if kind := buf[n]; kind == '$' || kind == '=' || kind == '!' {
			var length int
			if length, next = Length(buf, n+1); next > 0 && length >= 0 {
				s.rest = length + len("\r\n")
			}
		} else {
			next, children = step(buf, n)
		}
		if next < 0 {
			return n, false, ErrProtocol
		}
		if next == 0 {
			return n, false, nil
		}
		n, s.owed = next, s.owed+children-1
	}
}
