package control

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/statefile"
)

// uploadChunk fits in a request to an agent.
const uploadChunk = 2 << 20

// A manifest is written last, so a directory that has one holds a whole backup.
type manifest struct {
	Created time.Time   `json:"created"`
	Files   []savedFile `json:"files"`
}

type savedFile struct {
	plan.File
	SHA256 string `json:"sha256"`
}

func manifestIn(dir string) statefile.File[*manifest] {
	return statefile.File[*manifest]{Path: filepath.Join(dir, "backup.json"), Format: 1, Remedy: "use that version, or another backup"}
}

func readManifest(dir string) (manifest, error) {
	m, err := manifestIn(dir).Read()
	if err != nil {
		return manifest{}, refuse("%v", err)
	} else if m == nil {
		return manifest{}, refuse("%s holds no finished backup", dir)
	}
	for _, file := range m.Files {
		outside := func(r server.Range) bool { return r.First < 0 || r.Last >= server.HashSlots }
		if !filepath.IsLocal(file.Name) || slices.ContainsFunc(file.Slots, outside) {
			return manifest{}, refuse("%s is damaged at the file %q", manifestIn(dir).Path, file.Name)
		}
	}
	return *m, nil
}

// owners returns the group that each step is about, which must have exactly the step's slots.
func (r *run) owners(ctx context.Context, steps []plan.Step) ([]plan.Group, error) {
	state, err := r.observeWhole(ctx)
	if err != nil {
		return nil, err
	}
	groups := make([]plan.Group, len(steps))
	for i, step := range steps {
		ref := cmp.Or(step.From, step.To)
		_, g := state.Find(ref)
		if g < 0 || !slices.Equal(state.Groups[g].Slots, step.Slots) || len(state.Open) > 0 {
			return nil, refuse("something else has moved slots of %s in the meantime", ref)
		}
		groups[i] = state.Groups[g]
	}
	return groups, nil
}

func (r *run) save(ctx context.Context, step plan.Step) error {
	groups, err := r.owners(ctx, []plan.Step{step})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(r.request.Dir, 0o700); err != nil {
		return refuse("%v", err)
	}
	file, err := renameio.NewPendingFile(filepath.Join(r.request.Dir, step.File), renameio.WithTempDir(r.request.Dir), renameio.WithPermissions(0o600))
	if err != nil {
		return refuse("%v", err)
	}
	defer file.Cleanup() //nolint:errcheck // It only removes a file that was not finished.
	if err := r.download(ctx, groups[0].Primary.Addr, file); err != nil {
		return fmt.Errorf("fetch a snapshot from %s: %w", groups[0].Primary, err)
	}
	if _, err := r.owners(ctx, []plan.Step{step}); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// download asks for a snapshot as a replica would, which needs no access to the server's disk.
func (r *run) download(ctx context.Context, addr string, to io.Writer) error {
	conn, err := r.Options.Dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reader := bufio.NewReader(conn)
	alive := func() { _ = conn.SetDeadline(time.Now().Add(agreeTimeout)) } // it fails only once closed
	ask := func(command string) (string, error) {
		alive()
		_, err := io.WriteString(conn, command+"\r\n")
		line := ""
		for ; err == nil && line == ""; line = strings.TrimSpace(line) { // empty lines come while the snapshot is made
			alive()
			line, err = reader.ReadString('\n')
		}
		if strings.HasPrefix(line, "-") {
			err = errors.New(line[1:])
		}
		return line, err
	}
	if _, err := ask("REPLCONF rdb-only 1"); err != nil {
		return err
	}
	header, err := ask("SYNC")
	if err != nil {
		return err
	}
	size, err := strconv.ParseInt(strings.TrimPrefix(header, "$"), 10, 64)
	for done := int64(0); err == nil && done < size; done += uploadChunk {
		alive()
		r.progress(done, size)
		_, err = io.CopyN(to, reader, min(uploadChunk, size-done))
	}
	return err
}

func (r *run) seal(ctx context.Context) error {
	m := manifest{Created: time.Now().UTC()}
	for _, step := range r.steps {
		if step.Action != plan.Save {
			continue
		}
		sum, err := r.eachChunk(ctx, step.File, nil)
		if err != nil {
			return err
		}
		m.Files = append(m.Files, savedFile{plan.File{Name: step.File, Slots: step.Slots}, sum})
	}
	return manifestIn(r.request.Dir).Write(&m)
}

// eachChunk reads a file of the backup, passes its parts to use if that is set, and returns its checksum.
func (r *run) eachChunk(ctx context.Context, name string, use func(offset int64, data []byte) error) (string, error) {
	file, err := os.Open(filepath.Join(r.request.Dir, name))
	if err != nil {
		return "", refuse("%v", err)
	}
	defer file.Close()
	info, err := file.Stat()
	sum, buffer := sha256.New(), make([]byte, uploadChunk)
	for offset := int64(0); err == nil && offset < info.Size(); offset += uploadChunk {
		chunk := buffer[:min(uploadChunk, info.Size()-offset)]
		_, err = io.ReadFull(file, chunk)
		if err = errors.Join(err, ctx.Err()); err == nil && use != nil {
			err = use(offset, chunk)
		}
		sum.Write(chunk)
	}
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (r *run) verify(ctx context.Context) error {
	m, err := readManifest(r.request.Dir)
	if err != nil {
		return err
	}
	for _, file := range m.Files {
		if err := r.readChecked(ctx, file, nil); err != nil {
			return err
		}
	}
	return nil
}

// readChecked is eachChunk that refuses a file that is not as it was saved.
func (r *run) readChecked(ctx context.Context, file savedFile, use func(offset int64, data []byte) error) error {
	sum, err := r.eachChunk(ctx, file.Name, use)
	if err == nil && sum != file.SHA256 {
		return refuse("%s has changed since it was written", filepath.Join(r.request.Dir, file.Name))
	}
	return err
}

// load restores all groups at once. The others' restarts are why it looks at them only before and after.
func (r *run) load(ctx context.Context, step plan.Step) error {
	groups, err := r.owners(ctx, step.Parts)
	if err != nil {
		return err
	}
	// No group gives up its data until all have their files.
	var loading errgroup.Group
	for i, part := range step.Parts {
		loading.Go(func() error { return r.upload(ctx, groups[i].Primary, part.File) })
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	for _, group := range groups {
		loading.Go(func() error { return r.loadGroup(ctx, group) })
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	after, err := r.owners(ctx, step.Parts)
	for i := range after {
		if !after[i].Primary.Is(groups[i].Primary.Ref) { // a replica that took over has brought the old data back
			return fmt.Errorf("%s was replaced while it loaded", groups[i].Primary)
		}
	}
	return err
}

func (r *run) upload(ctx context.Context, primary plan.Server, name string) error {
	if primary.Agent == "" {
		return fmt.Errorf("no agent answers for %s", primary)
	}
	m, err := readManifest(r.request.Dir)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(m.Files, func(file savedFile) bool { return file.Name == name })
	if i < 0 {
		return refuse("the backup in %s no longer has %s", r.request.Dir, name)
	}
	return r.readChecked(ctx, m.Files[i], func(offset int64, data []byte) error {
		_, err := r.order(ctx, primary.Agent, agent.Order{Verb: agent.Upload, Name: primary.Name, Offset: offset, Data: data})
		return err
	})
}

func (r *run) loadGroup(ctx context.Context, group plan.Group) error {
	primary := group.Primary
	if _, err := r.order(ctx, primary.Agent, agent.Order{Verb: agent.LoadServer, Name: primary.Name}); err != nil {
		return err
	}
	return awaitServing(ctx, r.answering(group.Members()))
}
