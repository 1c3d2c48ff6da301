package zookeeper

// members hands the client the servers' names in turn. Its own provider looks all of them up first,
// and gives up if one has gone from the DNS with its host. Only the client's loop uses it.
type members struct {
	addrs []string // shuffled by the client
	tries int
}

func (m *members) Init(addrs []string) error {
	m.addrs = addrs
	return nil
}

func (m *members) Len() int   { return len(m.addrs) }
func (m *members) Connected() {}

func (m *members) Next() (addr string, roundFailed bool) {
	i := m.tries % len(m.addrs)
	m.tries++
	return m.addrs[i], i == 0 && m.tries > 1
}
