package monitor

import (
	"cmp"
	"slices"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/view"
)

func (s *Snapshot) addMirrors(o Options, r *roll) {
	if len(s.Hosts) == 0 || s.Hosts[0].Machine == nil || len(s.Hosts[0].Reports) == 0 {
		return // This process has yet to report.
	}
	for _, c := range o.Centers {
		for _, source := range o.Sources {
			id := ViewID{Source: source, Center: c.Name}
			m, views, found := s.leader(id)
			switch {
			case found:
				r.mirrors[id] = true
			case s.hasUnseen("mirror") || !c.Own && !r.mirrors[id]:
				continue
			default:
				m.Status = mirror.Status{Source: source, Center: c.Name, Phase: mirror.HeldBack, Reason: "no process runs this mirror; start `siding up`"}
			}
			if s.addMirror(m, views); o.Queued {
				s.addQueue(id)
			}
		}
	}
}

// leader returns the status of a mirror from the process that does not stand by, if there is one.
func (s *Snapshot) leader(id ViewID) (m Mirror, views []ViewFigures, found bool) {
	for host, r := range s.reports {
		for _, status := range r.Mirrors {
			if status.Source == id.Source && status.Center == id.Center && (!found || m.Phase == mirror.Standby || status.Phase == mirror.Streaming) {
				m, views, found = Mirror{Status: status, Host: host, Checked: map[string]float64{}}, r.Views, true
			}
		}
	}
	return m, views, found
}

// hasUnseen reports whether the registry has a process with a role whose report is out of reach.
func (s *Snapshot) hasUnseen(role string) bool {
	for _, h := range s.Hosts {
		for _, p := range h.Processes {
			reported := h.Machine != nil && slices.ContainsFunc(h.Reports, func(r Report) bool { return r.PID == p.PID })
			if slices.Contains(p.Roles, role) && !reported {
				return true
			}
		}
	}
	return false
}

func (s *Snapshot) addMirror(m Mirror, views []ViewFigures) {
	s.Mirrors = append(s.Mirrors, m)
	if m.Phase == mirror.Standby {
		return
	}
	s.add(figure.MirrorHeldBack.When(m.Phase != mirror.Streaming, cmp.Or(m.Reason, "it is still starting"), m.Source, m.Center))
	if len(m.Views) == 0 {
		return
	}
	s.add(
		figure.MirrorLag.Of(m.LagSeconds, m.Source, m.Center), figure.MirrorLagBytes.Of(float64(m.LagBytes), m.Source, m.Center),
		figure.HeldBytes.Of(float64(m.HeldBytes), m.Source, m.Center),
	)
	for _, v := range m.Views {
		labels := []string{v.Name, m.Source, m.Center}
		s.add(figure.ViewLoaded.Of(100*loaded(v), labels...), figure.ViewStopped.When(v.State == view.Stopped, v.Reason, labels...))
		if i := slices.IndexFunc(views, func(f ViewFigures) bool { return f.ViewID == ViewID{v.Name, m.Source, m.Center} }); i >= 0 {
			f := views[i]
			m.Checked[v.Name] = f.Checked
			s.add(figure.ViewChanges.Of(f.ChangeRate, labels...), figure.ViewChecked.Of(f.CheckRate, labels...), figure.ViewDifferences.Of(f.Differences, labels...))
		}
	}
}

// addQueue takes the state of a queue from the capture that leads.
func (s *Snapshot) addQueue(id ViewID) {
	problem := "no process runs the capture; start `siding up`"
	elsewhere := s.hasUnseen("capture")
	for _, r := range s.reports {
		// A capture stands by only while another holds the source's lock, perhaps where no report comes from.
		elsewhere = elsewhere || slices.ContainsFunc(r.Captures, func(c rabbitmq.Status) bool { return c.Source == id.Source && c.Phase == mirror.Standby })
	}
	if elsewhere {
		problem = ""
	}
	for _, r := range s.reports {
		for _, capture := range r.Captures {
			if capture.Source != id.Source || capture.Phase == mirror.Standby {
				continue
			}
			problem = "the capture is " + string(capture.Phase) + ": " + capture.Reason
			if i := slices.IndexFunc(capture.Queues, func(q rabbitmq.QueueStatus) bool { return q.Center == id.Center }); i >= 0 {
				q := capture.Queues[i]
				s.add(
					figure.QueueDepth.Of(float64(q.Messages), id.Source, id.Center),
					figure.QueueDown.When(q.State != rabbitmq.Flowing, "it is "+string(q.State)+": "+q.Reason, id.Source, id.Center),
				)
			}
		}
	}
	if problem != "" { // It counts only if no capture has spoken above.
		s.add(figure.QueueDown.When(true, problem, id.Source, id.Center))
	}
}

func loaded(v mirror.ViewStatus) float64 {
	switch {
	case v.State == view.Ready:
		return 1
	case v.Work != nil:
		return v.Work.Fraction
	}
	return 0
}
