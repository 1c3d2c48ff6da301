package alert

import (
	"time"

	"github.com/sidingdb/siding/internal/monitor/figure"
)

// Defaults returns the rules that apply unless the configuration changes them.
func Defaults() []Rule {
	return []Rule{
		{
			Name: "center_down", Level: Disaster, Figure: figure.CenterDown, For: 3 * time.Second,
			Summary: "No server of the center {center} answers",
			Remedy:  "Check its hosts and its network. If there is another center, send it all reads with `siding traffic switch`.",
		},
		{
			Name: "primary_down", Level: Disaster, Figure: figure.PrimaryDown, For: 3 * time.Second,
			Summary: "A group of {center} has no primary: {server} is down",
			Remedy:  "A replica normally takes over within seconds. If none does, make sure that the host is off and run `siding grid failover {server} --force`.",
		},
		{
			Name: "view_stopped", Level: Disaster, Figure: figure.ViewStopped, For: 3 * time.Second,
			Summary: "The view {view} is stopped in {center}, and is not served",
			Remedy:  "Run `siding check`, which says what to change in the source {source} or in the configuration.",
		},
		{
			Name: "replica_down", Level: Severe, Figure: figure.ReplicaDown, For: 3 * time.Second,
			Summary: "The replica {server} of {center} is down",
			Remedy:  "Its group has one copy fewer. Start the server, or replace it with `siding grid add-replica` and `siding grid remove-replica {server}`.",
		},
		{
			Name: "restarts_failing", Level: Severe, Figure: figure.ProcessFailing,
			Summary: "Restarts of {process} on {host} are failing",
			Remedy:  "Read the end of its log, which `siding grid status` shows. A full disk and a port in use are the usual causes.",
		},
		{
			Name: "process_down", Level: Severe, Figure: figure.ProcessDown, For: 30 * time.Second,
			Summary: "{process} on {host} is down",
			Remedy:  "Start it again, and read its log to see why it ended. If it was retired, forget it on the Hosts page.",
		},
		{
			Name: "agent_down", Level: Severe, Figure: figure.AgentDown, For: 5 * time.Second,
			Summary: "The agent {agent} does not answer",
			Remedy:  "Nothing restarts the servers of that host. Check the host, and start `siding agent` there.",
		},
		{
			Name: "coordinator_down", Level: Severe, Figure: figure.CoordinatorDown, For: 15 * time.Second,
			Summary: "The coordinator is out of reach",
			Remedy:  "Reads and streaming go on, but the grid and the traffic split cannot be changed. Start the controller, or mend etcd or ZooKeeper.",
		},
		{
			Name: "disk_full", Level: Severe, Figure: figure.HostDisk, Limit: 95, For: 10 * time.Second,
			Summary: "The data disk of {host} is {value} full",
			Remedy:  "Free space now: a server that cannot write its log refuses writes.",
		},
		{
			Name: "memory_full", Level: Severe, Figure: figure.HostMemory, Limit: 92, For: 30 * time.Second,
			Summary: "The memory of {host} is {value} full",
			Remedy:  "Move data off the host with `siding grid add-group` or `siding grid move`, before the system kills a server.",
		},
		{
			Name: "server_memory_full", Level: Severe, Figure: figure.ServerMemory, Limit: 90, For: 10 * time.Second,
			Summary: "{server} of {center} uses {value} of its maxmemory",
			Remedy:  "At the limit it refuses writes. Raise maxmemory, or run `siding grid add-group`.",
		},
		{
			Name: "mirror_held_back", Level: Severe, Figure: figure.MirrorHeldBack, For: 10 * time.Second,
			Summary: "The mirror of {source} into {center} is held back",
			Remedy:  "Nothing is lost, but reads grow stale. Mend the cause, and it carries on by itself. `siding check` tests both ends.",
		},
		{
			Name: "mirror_lag_high", Level: Severe, Figure: figure.MirrorLag, Limit: 300, For: 10 * time.Second,
			Summary: "{center} is {value} behind {source}",
			Remedy:  "Reads are stale. Look for a bulk change in the source or a slow grid, and consider sending reads to another center.",
		},
		{
			Name: "wal_piling_up", Level: Severe, Figure: figure.HeldBytes, Limit: 4 << 30, For: 30 * time.Second,
			Summary: "The source {source} holds {value} of log for Siding",
			Remedy:  "Its disk can fill. Get the mirror streaming again, or give the log up with `siding mirror drop`.",
		},
		{
			Name: "queue_down", Level: Severe, Figure: figure.QueueDown, For: 10 * time.Second,
			Summary: "The queue from {source} to {center} does not flow",
			Remedy:  "The source keeps its log meanwhile. Check the capture, the broker, its disk and memory alarms, and the network.",
		},
		{
			Name: "center_unfit", Level: Severe, Figure: figure.TrafficRefused, For: 10 * time.Second,
			Summary: "The center {center} is not fit to serve reads",
			Remedy:  "A fitter center answers in its place; if there is none, reads are stale or fail. Check its grid and its mirror.",
		},
		{
			Name: "differences_found", Level: Severe, Figure: figure.ViewDifferences,
			Summary: "The view {view} differed from {source} in {center}; keys: {value}",
			Remedy:  "Run `siding verify --repair`, and find out what else writes to the grid. The key inspector shows the history of a key.",
		},
		{
			Name: "grid_operation_failed", Level: Severe, Figure: figure.GridOperationFailed,
			Summary: "A grid operation in {center} has failed",
			Remedy:  "Mend the cause and run `siding grid resume`, or roll back with `siding grid cancel`.",
		},
		{
			Name: "job_failed", Level: Severe, Figure: figure.JobFailed,
			Summary: "The batch job {name} has failed",
			Remedy:  "Finished chunks stay done. Mend the cause, and run the job again.",
		},
		{
			Name: "job_stalled", Level: Severe, Figure: figure.JobIdle, Limit: 300,
			Summary: "The batch job {name} has made no progress for {value}",
			Remedy:  "Check that a `siding batch run` is alive, and look for a long transaction that holds its rows.",
		},
		{
			Name: "cdr_gap", Level: Severe, Figure: figure.FeedGaps, For: 5 * time.Minute,
			Summary: "Files are missing from the feed {feed}: {value}",
			Remedy:  "Ask the sender for the missing sequence numbers, which the CDR page lists.",
		},
		{
			Name: "cdr_silence", Level: Severe, Figure: figure.FeedSilent, For: 10 * time.Second,
			Summary: "The feed {feed} has fallen silent",
			Remedy:  "Check the sender, and the transfer into the input directory.",
		},
		{
			Name: "cdr_blocked", Level: Severe, Figure: figure.FeedBlocked, For: 10 * time.Second,
			Summary: "{host} cannot finish files of the feed {feed}",
			Remedy:  "Nothing is lost: the files wait. Mend the cause, which is usually a full disk or a directory that cannot be written.",
		},
		{
			Name: "cdr_set_aside", Level: Severe, Figure: figure.FeedSetAside,
			Summary: "Files of the feed {feed} could not be read, and were set aside: {value}",
			Remedy:  "None of their records is billed. Read the reason among the rejects, and mend the format, have the file sent again, or dismiss it.",
		},
		{
			Name: "cdr_corrected", Level: Severe, Figure: figure.FeedCorrected,
			Summary: "An upload to the feed {feed} grew after its last line was billed, and a correction was written",
			Remedy:  "Have billing take the directory of corrections, and drop the outputs listed in its supersedes/. Have the sender upload under a temporary name.",
		},
		{
			Name: "cdr_rules_refused", Level: General, Figure: figure.FeedRules, For: time.Minute,
			Summary: "{host} cannot use the latest rules or tables of the feed {feed}",
			Remedy:  "It goes on with the last good ones, or waits if it has none. Mend them, and publish them again.",
		},
		{
			Name: "cdr_backlog", Level: General, Figure: figure.FeedOldest, Limit: 600,
			Summary: "A file of the feed {feed} has waited for {value}",
			Remedy:  "See on the CDR page whether the workers are busy or stuck. If they are busy, allow more.",
		},
		{
			Name: "process_restarted", Level: General, Figure: figure.ProcessRestarted,
			Summary: "{process} on {host} ended and was restarted",
			Remedy:  "The watchdog has dealt with it. Read its log to see why it ended.",
		},
		{
			Name: "replica_out_of_sync", Level: General, Figure: figure.ReplicaUnlinked, For: 2 * time.Minute,
			Summary: "The replica {server} of {center} is not in sync with its primary",
			Remedy:  "A large group takes a while to copy. If it lasts, read the logs of both servers.",
		},
		{
			Name: "disk_filling", Level: General, Figure: figure.HostDisk, Limit: 85, For: time.Minute,
			Summary: "The data disk of {host} is {value} full",
			Remedy:  "Free space or grow the disk. Snapshots and loads need room for a second copy of the data.",
		},
		{
			Name: "mirror_lag", Level: General, Figure: figure.MirrorLag, Limit: 30, For: 10 * time.Second,
			Summary: "{center} is {value} behind {source}",
			Remedy:  "A bulk change in the source passes by itself. If the lag keeps growing, look at the load of the grid.",
		},
		{
			Name: "queue_backlog", Level: General, Figure: figure.QueueDepth, Limit: 100_000, For: time.Minute,
			Summary: "{value} messages from {source} wait for {center}",
			Remedy:  "Check that the mirror of {center} runs, and that its grid keeps up.",
		},
		{
			Name: "batch_unreadable", Level: General, Figure: figure.BatchUnreadable, For: time.Minute,
			Summary: "The batch jobs of {database} cannot be read",
			Remedy:  "Jobs there are not being watched. Check the connection, and the right to read the control tables.",
		},
		{
			Name: "channel_failing", Level: General, Figure: figure.ChannelFailing, For: time.Minute,
			Summary: "Alerts cannot be delivered to {channel}",
			Remedy:  "They are kept and tried again for a day. Mend the channel, and run `siding alerts test`.",
		},
	}
}

// DefaultRepeats says how often an alert of each level is sent again until it is acknowledged.
func DefaultRepeats() map[Level]time.Duration {
	return map[Level]time.Duration{General: 4 * time.Hour, Severe: 30 * time.Minute, Disaster: 5 * time.Minute}
}
