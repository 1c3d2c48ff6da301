package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// maxJobFile is far more than any job needs. A larger file is more likely a dump given by mistake.
const maxJobFile = 1 << 20

// A jobFile is a batch job as users write it.
type jobFile struct {
	Name           string            `yaml:"name"`
	Table          string            `yaml:"table"`
	Key            []string          `yaml:"key"`
	Where          string            `yaml:"where"`
	Params         map[string]string `yaml:"params"`
	SQL            []jobStatement    `yaml:"sql"`
	Assert         []string          `yaml:"assert"`
	Checks         []string          `yaml:"checks"`
	RebuildIndexes []string          `yaml:"rebuild_indexes"`

	Workers       int           `yaml:"workers"`
	ChunkRows     int           `yaml:"chunk_rows"`
	ChunkTime     time.Duration `yaml:"chunk_time"`
	HungAfter     time.Duration `yaml:"hung_after"`
	MaxFailures   int           `yaml:"max_failures"`
	Patience      time.Duration `yaml:"patience"`
	AllowWaitsIn  []string      `yaml:"allow_waits_in"`
	Rate          int           `yaml:"rate"`
	Window        Window        `yaml:"window"`
	WaitWhile     string        `yaml:"wait_while"`
	MaxReplicaLag timeLimit     `yaml:"max_replica_lag"`
	Replicas      []string      `yaml:"replicas"`
	MaxSlotLag    sizeLimit     `yaml:"max_slot_lag"`
}

type jobStatement struct {
	Run   string `yaml:"run" short:"true"`
	Count string `yaml:"count"`
}

// A timeLimit is a duration, or batch.Off.
type timeLimit time.Duration

func (l *timeLimit) UnmarshalText(text []byte) error {
	limit, err := time.ParseDuration(string(text))
	if isOff(text) {
		limit = batch.Off
	} else if err != nil || limit <= 0 {
		return errors.New("must be a duration above 0, such as 10s, or off")
	}
	*l = timeLimit(limit)
	return nil
}

// A sizeLimit is a Size, or batch.Off.
type sizeLimit Size

func (l *sizeLimit) UnmarshalText(text []byte) error {
	if isOff(text) {
		*l = batch.Off
	} else if (*Size)(l).UnmarshalText(text) != nil || *l == 0 {
		return errors.New("must be a size above 0, such as 1GiB, or off")
	}
	return nil
}

// LoadJob reads the batch job in a file.
func LoadJob(file string) (batch.Job, batch.Options, error) {
	var text []byte
	f, err := os.Open(file)
	if err == nil {
		defer f.Close()
		text, err = io.ReadAll(io.LimitReader(f, maxJobFile+1))
	}
	if err == nil && len(text) > maxJobFile {
		err = fmt.Errorf("%s is larger than 1 MiB, which no job is; check the file's name", file)
	}
	if err != nil {
		return batch.Job{}, batch.Options{}, fmt.Errorf("read the job: %w", err)
	}
	return ParseJob(file, text, os.LookupEnv)
}

// ParseJob reads the text of the job called file. Variables stand only in the URLs of replicas: in
// SQL, they would be pasted text.
func ParseJob(file string, text []byte, env yamlfile.Env) (batch.Job, batch.Options, error) {
	var f jobFile
	p := yamlfile.Decode(file, text, nil, &f)
	if p.Err() == nil {
		f.validate(p, env)
	}
	job := batch.Job{
		Name: f.Name, Table: f.Table, Key: f.Key, Where: f.Where, Params: f.Params,
		Assert: f.Assert, Checks: f.Checks, RebuildIndexes: f.RebuildIndexes,
	}
	for _, s := range f.SQL {
		job.SQL = append(job.SQL, batch.Statement{SQL: s.Run, Count: s.Count})
	}
	return job, batch.Options{
		Workers: f.Workers, ChunkRows: f.ChunkRows, ChunkTime: f.ChunkTime, HungAfter: f.HungAfter,
		MaxFailures: f.MaxFailures, Patience: f.Patience, AllowWaitsIn: f.AllowWaitsIn,
		Rate: f.Rate, Window: batch.Window(f.Window), WaitWhile: f.WaitWhile,
		MaxReplicaLag: time.Duration(f.MaxReplicaLag), Replicas: f.Replicas, MaxSlotLag: int64(f.MaxSlotLag),
	}, p.Err()
}

func (f *jobFile) validate(p *yamlfile.Problems, env yamlfile.Env) {
	for _, required := range []string{"name", "table", "sql"} {
		if !p.Has(required) {
			p.Add(required, "a job needs this")
		}
	}
	if p.Has("where") && f.Where == "" {
		p.Add("where", "is empty; to take every row, remove the line")
	}
	// To the engine, 0 asks for the default, which is not what somebody who writes 0 expects.
	for name, value := range map[string]int64{
		"workers": int64(f.Workers), "chunk_rows": int64(f.ChunkRows), "chunk_time": int64(f.ChunkTime), "hung_after": int64(f.HungAfter),
		"max_failures": int64(f.MaxFailures), "patience": int64(f.Patience), "rate": int64(f.Rate),
	} {
		if p.Has(name) && value == 0 {
			p.Add(name, "must be above 0; for the default, remove the line")
		}
	}
	for i, typed := range f.Replicas {
		url, err := ParseSource(typed, env)
		if f.Replicas[i] = string(url); err != nil {
			p.Add("replicas", "%v", err)
		}
	}
}
