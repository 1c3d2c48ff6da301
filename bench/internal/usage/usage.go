// Package usage reads what a process and its descendants have consumed. It needs Linux's /proc.
package usage

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// tick is the unit of times in /proc/PID/stat, on every architecture that Go supports.
const tick = 10 * time.Millisecond

// Usage is the consumption of a process tree since it started.
type Usage struct {
	// CPU is user and system time, to 10 ms a process. It includes children that were waited for.
	CPU time.Duration
	// PeakBytes is the sum of the living processes' greatest resident sizes.
	PeakBytes uint64
}

// Of returns the usage of a living process and its descendants.
func Of(pid int) (Usage, error) {
	family, own, err := survey(pid)
	var total Usage
	for _, member := range family {
		total.CPU += own[member].CPU
		total.PeakBytes += own[member].PeakBytes
	}
	return total, err
}

// Family lists a living process and then its descendants.
func Family(pid int) ([]int, error) {
	family, _, err := survey(pid)
	return family, err
}

func survey(pid int) ([]int, map[int]Usage, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, nil, fmt.Errorf("list processes: %w", err)
	}
	own, children := map[int]Usage{}, map[int][]int{}
	for _, p := range all {
		stat, statErr := p.Stat()
		status, statusErr := p.NewStatus()
		if statErr != nil || statusErr != nil {
			continue // It has just ended.
		}
		ticks := int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
		own[p.PID] = Usage{CPU: time.Duration(ticks) * tick, PeakBytes: status.VmHWM}
		children[stat.PPID] = append(children[stat.PPID], p.PID)
	}
	if _, alive := own[pid]; !alive {
		return nil, nil, fmt.Errorf("process %d has ended", pid)
	}
	family := []int{pid}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family, own, nil
}

// During runs work, and returns the CPU time that the process tree took meanwhile, with its peak
// memory at the end.
func During(pid int, work func() error) (Usage, error) {
	before, err := Of(pid)
	if err != nil {
		return Usage{}, err
	}
	if err := work(); err != nil {
		return Usage{}, err
	}
	after, err := Of(pid)
	after.CPU -= before.CPU
	return after, err
}

// PeakMB is PeakBytes in millions.
func (u Usage) PeakMB() float64 { return float64(u.PeakBytes) / 1e6 }
