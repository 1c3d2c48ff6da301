package supply

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// publishedFormat is the version of a publication's layout, on the shelf and in the grid.
	publishedFormat = 1
	// chunkSize keeps one command from holding up the grid's other clients.
	chunkSize = 512 << 10
	shelfExt  = ".rules"
)

// A Publication describes one published version. In the grid it lies under one key, and its bundle in
// chunks under others. On the shelf, a file has it on its first line and the bundle after that.
type Publication struct {
	Format int   `json:"format"`
	Number int64 `json:"number"`
	// Checksum is the SHA-256 of the bundle, which has Size bytes.
	Checksum string `json:"checksum"`
	Size     int    `json:"size"`
}

type bundle struct {
	Rules  []byte            `json:"rules"`
	Tables map[string][]byte `json:"tables"`
}

func (b bundle) parse(file string) parsed {
	contents := map[string]*io.SectionReader{}
	for name, content := range b.Tables {
		contents[name] = inMemory(content)
	}
	return parse(file, b.Rules, contents)
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (s *Source) key() string { return view.Reserved + "cdr:" + s.Product + ":rules" }

func (s *Source) chunkKeys(p Publication) (keys []string) {
	for i := 0; i*chunkSize < p.Size; i++ {
		keys = append(keys, fmt.Sprintf("%s:%s:%d", s.key(), p.Checksum, i))
	}
	return keys
}

func (s *Source) command(ctx context.Context, name, key string, args ...string) (resp.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, gridPatience)
	defer cancel()
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	reply, err := s.client.Command(ctx, grid.Slot(key), append([]string{name, key}, args...)...)
	if err != nil {
		return nil, fmt.Errorf("reach the published rules in the grid: %w", err)
	}
	return reply, nil
}

// Publish checks the rules in File, and makes them and their tables' files the next version.
func (s *Source) Publish(ctx context.Context) (Publication, error) {
	text, files, err := listFiles(s.File, s.Tables)
	if err != nil {
		return Publication{}, err
	}
	b := bundle{Rules: text, Tables: map[string][]byte{}}
	for name, file := range files {
		if b.Tables[name], err = os.ReadFile(file); err != nil {
			return Publication{}, rules.Unreadable(name, err)
		}
	}
	s.adopt("", b.parse(s.File))
	if _, err := s.compile(ctx); err != nil {
		return Publication{}, err
	}
	data, err := json.Marshal(b)
	if err != nil {
		return Publication{}, fmt.Errorf("encode the rules: %w", err)
	}
	p := Publication{Format: publishedFormat, Checksum: checksum(data), Size: len(data)}
	inGrid, err := s.inGrid(ctx)
	for err == nil {
		if p.Number, err = s.lastShelved(); err != nil {
			break
		}
		p.Number = max(p.Number, inGrid.Number) + 1
		if err = s.shelve(p, data); err == nil {
			return p, s.put(ctx, p, data, inGrid)
		}
		if errors.Is(err, fs.ErrExist) { // another publisher took the number
			err = nil
		}
	}
	return p, err
}

// inGrid returns the zero Publication if the grid has none, or a damaged one.
func (s *Source) inGrid(ctx context.Context) (p Publication, err error) {
	reply, err := s.command(ctx, "GET", s.key())
	if err != nil || json.Unmarshal(reply.Bytes(), &p) != nil {
		return Publication{}, err
	}
	if p.Format != publishedFormat {
		return p, errors.New("the rules in the grid were published by another version of Siding; run that version")
	}
	return p, nil
}

// put writes the chunks before the key that names them, and then removes those of the old version.
func (s *Source) put(ctx context.Context, p Publication, data []byte, old Publication) error {
	for i, key := range s.chunkKeys(p) {
		if _, err := s.command(ctx, "SET", key, string(data[i*chunkSize:min((i+1)*chunkSize, len(data))])); err != nil {
			return err
		}
	}
	text, _ := json.Marshal(p) // it is numbers and a string
	_, err := s.command(ctx, "SET", s.key(), string(text))
	for _, key := range s.chunkKeys(old) {
		if err == nil && old.Checksum != p.Checksum {
			_, err = s.command(ctx, "DEL", key)
		}
	}
	return err
}

// get returns nil if the grid does not have the whole bundle.
func (s *Source) get(ctx context.Context, p Publication) (data []byte, err error) {
	for _, key := range s.chunkKeys(p) {
		reply, err := s.command(ctx, "GET", key)
		if err != nil || len(reply.Bytes()) == 0 {
			return nil, err
		}
		data = append(data, reply.Bytes()...)
	}
	if checksum(data) != p.Checksum {
		return nil, nil
	}
	return data, nil
}

// whole reports whether the grid still has every chunk of a bundle, at its length.
func (s *Source) whole(ctx context.Context, p Publication) (bool, error) {
	size := 0
	for _, key := range s.chunkKeys(p) {
		reply, err := s.command(ctx, "STRLEN", key)
		if err != nil {
			return false, err
		}
		size += int(reply.Int())
	}
	return size == p.Size, nil
}

func (s *Source) shelfPath(number int64) string {
	return filepath.Join(s.Shelf, fmt.Sprintf("%08d%s", number, shelfExt))
}

func (s *Source) lastShelved() (last int64, err error) {
	files, err := os.ReadDir(s.Shelf)
	if err != nil && !disk.Gone(err) {
		return 0, err
	}
	for _, file := range files {
		if n, err := strconv.ParseInt(strings.TrimSuffix(file.Name(), shelfExt), 10, 64); err == nil {
			last = max(last, n)
		}
	}
	return last, nil
}

// shelve keeps a version on disk, or fails with fs.ErrExist if its number is taken.
func (s *Source) shelve(p Publication, data []byte) error {
	var d disk.Disk
	if err := d.MkdirAll(s.Shelf); err != nil {
		return err
	}
	draft := filepath.Join(s.Shelf, "."+rand.Text())
	defer os.Remove(draft)
	text, _ := json.Marshal(p) // it is numbers and a string
	if err := d.Write(draft, append(append(text, '\n'), data...)); err != nil {
		return err
	}
	if err := d.Sync(draft); err != nil {
		return err
	}
	if err := d.Link(draft, s.shelfPath(p.Number)); err != nil {
		return err
	}
	return d.Sync(s.Shelf, filepath.Dir(s.Shelf))
}

func (s *Source) unshelve(number int64) (p Publication, data []byte, err error) {
	text, err := os.ReadFile(s.shelfPath(number))
	if err != nil {
		return p, nil, err
	}
	line, data, _ := bytes.Cut(text, []byte("\n"))
	if json.Unmarshal(line, &p) != nil || p.Format != publishedFormat || checksum(data) != p.Checksum {
		return p, nil, fmt.Errorf("%s is damaged, or was written by another version of Siding; run `siding cdr publish` again", s.shelfPath(number))
	}
	return p, data, nil
}

// loadPublished adopts the latest version, and sees to it that both the grid and the shelf have it.
func (s *Source) loadPublished(ctx context.Context) error {
	shelved, err := s.lastShelved()
	if err != nil {
		return err
	}
	p, gridErr := s.inGrid(ctx)
	if gridErr == nil && p.Number > 0 && p.Number >= shelved {
		var found bool
		if found, gridErr = s.loadFromGrid(ctx, p, shelved); found {
			return gridErr
		}
	}
	switch {
	case shelved == 0 && p.Number == 0 && gridErr == nil:
		return rules.Error{Err: errors.New("no rules have been published; name a rules file with -c RULES.yaml or as cdr.rules, or run `siding cdr publish RULES.yaml`")}
	case shelved == 0 || p.Number > shelved:
		return cmp.Or(gridErr, fmt.Errorf("version %d of the rules is incomplete in the grid; run `siding cdr publish` again", p.Number))
	case gridErr != nil && s.stamp == stampOfVersion(shelved):
		return gridErr
	}
	kept, data, err := s.unshelve(shelved)
	if err != nil {
		return err
	}
	s.adoptBundle(kept, data)
	if gridErr != nil {
		return gridErr
	}
	return s.put(ctx, kept, data, p)
}

func (s *Source) loadFromGrid(ctx context.Context, p Publication, shelved int64) (found bool, err error) {
	if s.stamp == stampOfVersion(p.Number) && shelved == p.Number {
		return s.whole(ctx, p)
	}
	data, err := s.get(ctx, p)
	if data == nil {
		return false, err
	}
	s.adoptBundle(p, data)
	if shelved < p.Number {
		if err := s.shelve(p, data); !errors.Is(err, fs.ErrExist) {
			return true, err
		}
	}
	return true, nil
}

func stampOfVersion(number int64) string { return fmt.Sprintf("published version %d", number) }

func (s *Source) adoptBundle(p Publication, data []byte) {
	var b bundle
	if stamp := stampOfVersion(p.Number); stamp != s.stamp {
		if s.fault = json.Unmarshal(data, &b); s.fault == nil {
			s.adopt(stamp, b.parse(stamp))
		}
	}
}
