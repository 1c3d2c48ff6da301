package figure

// An Area is a part of the product.
type Area string

// The areas, in the order of the data's flow.
const (
	Sources Area = "sources"
	Queue   Area = "queue"
	Mirror  Area = "mirror"
	Grid    Area = "grid"
	Serving Area = "serving"
	Traffic Area = "traffic"
	Batch   Area = "batch"
	CDR     Area = "cdr"
	Hosts   Area = "hosts"
	Alerts  Area = "alerts"
)

// The kinds of figures.
var (
	HostCPU      = kind("host_cpu_percent", Hosts, Percent, "CPU", "host")
	HostMemory   = kind("host_memory_percent", Hosts, Percent, "Memory in use", "host")
	HostDisk     = kind("host_disk_percent", Hosts, Percent, "Data disk in use", "host")
	HostReceived = kind("host_received_bytes_per_second", Hosts, BytesPerSecond, "Network in", "host")
	HostSent     = kind("host_sent_bytes_per_second", Hosts, BytesPerSecond, "Network out", "host")

	AgentDown = kind("agent_down", Hosts, Flag, "Agent down", "agent")

	ProcessDown      = kind("process_down", Hosts, Flag, "Process down", "host", "process")
	ProcessRestarts  = kind("process_restarts", Hosts, Count, "Restarts", "host", "process")
	ProcessRestarted = kind("process_restarted", Hosts, Flag, "Just restarted", "host", "process")
	ProcessFailing   = kind("process_failing", Hosts, Flag, "Restarts failing", "host", "process")

	CoordinatorDown = kind("coordinator_down", Hosts, Flag, "Coordinator down")

	HeldBytes = kind("source_held_bytes", Sources, Bytes, "Log held at the source", "source", "center")

	QueueDepth = kind("queue_depth", Queue, Count, "Queue depth", "source", "center")
	QueueDown  = kind("queue_down", Queue, Flag, "Queue down", "source", "center")

	MirrorHeldBack = kind("mirror_held_back", Mirror, Flag, "Held back", "source", "center")
	MirrorLag      = kind("mirror_lag_seconds", Mirror, Seconds, "Mirror lag", "source", "center")
	MirrorLagBytes = kind("mirror_lag_bytes", Mirror, Bytes, "Log not yet applied", "source", "center")

	ViewLoaded      = kind("view_loaded_percent", Mirror, Percent, "Loaded", "view", "source", "center")
	ViewStopped     = kind("view_stopped", Mirror, Flag, "View stopped", "view", "source", "center")
	ViewChanges     = kind("view_changes_per_second", Mirror, PerSecond, "Changes", "view", "source", "center")
	ViewChecked     = kind("view_checked_per_second", Mirror, PerSecond, "Keys checked", "view", "source", "center")
	ViewDifferences = kind("view_differences", Mirror, Count, "Differences in 10 minutes", "view", "source", "center")

	CenterDown          = kind("center_down", Grid, Flag, "Center down", "center")
	GridOperationFailed = kind("grid_operation_failed", Grid, Flag, "Operation failed", "center")
	GridCommands        = kind("grid_commands_per_second", Grid, PerSecond, "Grid commands", "center")

	GroupCommands = kind("group_commands_per_second", Grid, PerSecond, "Commands by group", "center", "group")
	GroupP50      = kind("group_p50_seconds", Grid, Seconds, "Median latency by group", "center", "group")
	GroupP99      = kind("group_p99_seconds", Grid, Seconds, "p99 latency by group", "center", "group")
	GroupMemory   = kind("group_memory_bytes", Grid, Bytes, "Memory by group", "center", "group")
	GroupKeys     = kind("group_keys", Grid, Count, "Keys by group", "center", "group")
	GroupClients  = kind("group_clients", Grid, Count, "Clients by group", "center", "group")
	GroupLag      = kind("group_replication_lag_bytes", Grid, Bytes, "Replication lag by group", "center", "group")

	PrimaryDown     = kind("primary_down", Grid, Flag, "Primary down", "center", "server")
	ReplicaDown     = kind("replica_down", Grid, Flag, "Replica down", "center", "server")
	ReplicaUnlinked = kind("replica_unlinked", Grid, Flag, "Replica out of sync", "center", "server")
	ServerMemory    = kind("server_memory_percent", Grid, Percent, "Share of maxmemory in use", "center", "server")

	Requests       = kind("listener_requests_per_second", Serving, PerSecond, "Requests", "center", "role", "listener")
	Errors         = kind("listener_errors_per_second", Serving, PerSecond, "Errors", "center", "role", "listener")
	P50            = kind("listener_p50_seconds", Serving, Seconds, "Median latency", "center", "role", "listener")
	P99            = kind("listener_p99_seconds", Serving, Seconds, "p99 latency", "center", "role", "listener")
	Clients        = kind("listener_clients", Serving, Count, "Clients", "center", "role", "listener")
	ListenerMemory = kind("listener_memory_bytes", Serving, Bytes, "Process memory", "center", "role", "listener")

	TrafficShare    = kind("traffic_share_percent", Traffic, Percent, "Share of reads", "center")
	TrafficResponse = kind("traffic_response_seconds", Traffic, Seconds, "p99 response time", "center")
	TrafficRefused  = kind("traffic_center_unfit", Traffic, Flag, "Center unfit for reads", "center")

	BatchUnreadable = kind("batch_database_down", Batch, Flag, "Jobs unreadable", "database")

	JobDone   = kind("job_done_percent", Batch, Percent, "Progress", "database", "name")
	JobRows   = kind("job_rows_per_second", Batch, PerSecond, "Rows", "database", "name")
	JobFailed = kind("job_failed", Batch, Flag, "Job failed", "database", "name")
	JobIdle   = kind("job_idle_seconds", Batch, Seconds, "Time without progress", "database", "name")

	FeedWaiting   = kind("feed_waiting_files", CDR, Count, "Files waiting", "feed")
	FeedOldest    = kind("feed_oldest_seconds", CDR, Seconds, "Age of the oldest waiting file", "feed")
	FeedSilence   = kind("feed_silence_seconds", CDR, Seconds, "Time since the last file", "feed")
	FeedSilent    = kind("feed_silent", CDR, Flag, "Silent for longer than cdr.silence", "feed")
	FeedBlocked   = kind("feed_blocked", CDR, Flag, "Files cannot be finished", "feed", "host")
	FeedRules     = kind("feed_rules_refused", CDR, Flag, "The latest rules are not in use", "feed", "host")
	FeedSetAside  = kind("feed_set_aside_files", CDR, Count, "Files lately set aside", "feed")
	FeedCorrected = kind("feed_corrected", CDR, Flag, "A correction was lately written", "feed")
	FeedGaps      = kind("feed_missing_files", CDR, Count, "Files missing from sequences", "feed")
	FeedRecords   = kind("feed_records_per_second", CDR, PerSecond, "Records", "feed")
	FeedRejects   = kind("feed_rejects_per_second", CDR, PerSecond, "Rejects", "feed")

	ChannelFailing = kind("channel_failing", Alerts, Flag, "Channel failing", "channel")
)

// All lists every kind.
var All = []*Kind{
	HostCPU, HostMemory, HostDisk, HostReceived, HostSent,
	AgentDown,
	ProcessDown, ProcessRestarts, ProcessRestarted, ProcessFailing,
	CoordinatorDown,
	HeldBytes,
	QueueDepth, QueueDown,
	MirrorHeldBack, MirrorLag, MirrorLagBytes,
	ViewLoaded, ViewStopped, ViewChanges, ViewChecked, ViewDifferences,
	CenterDown, GridOperationFailed, GridCommands,
	GroupCommands, GroupP50, GroupP99, GroupMemory, GroupKeys, GroupClients, GroupLag,
	PrimaryDown, ReplicaDown, ReplicaUnlinked, ServerMemory,
	Requests, Errors, P50, P99, Clients, ListenerMemory,
	TrafficShare, TrafficResponse, TrafficRefused,
	BatchUnreadable,
	JobDone, JobRows, JobFailed, JobIdle,
	FeedWaiting, FeedOldest, FeedSilence, FeedSilent, FeedBlocked, FeedRules, FeedSetAside, FeedCorrected, FeedGaps, FeedRecords, FeedRejects,
	ChannelFailing,
}

func kind(name string, area Area, unit Unit, title string, labels ...string) *Kind {
	return &Kind{Name: name, Area: area, Unit: unit, Title: title, Labels: labels}
}
