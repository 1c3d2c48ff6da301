// Package hashes remembers which records have been seen, as 128-bit hashes in files that never change
// once written, so that hosts can share them without locks.
//
// Such a file is a run: a header, a filter, and the hashes in order. The filter is a row of 64-byte
// blocks, each for an equal range of hashes. A block says where its range lies in the run, and holds
// a Bloom filter of it. Questions come in sorted batches and so sweep the filter once, which costs two
// bytes of reading for each stored hash and no memory.
package hashes

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
)

const (
	// magic ends in the version of the layout.
	magic      = "siding-hashes-1\n"
	headerSize = 64
	hashSize   = 16
	blockSize  = 64
	// perBlock hashes in the seven words of a block let about one question in 400 through.
	perBlock = 32
	// countBits is the low part of a block's first word, below the index of its first hash.
	countBits = 24

	bufferSize = 256 << 10
	// maxSkip is how many unwanted blocks cost as much to read as another system call.
	maxSkip = 64
)

// A Hash identifies a record.
type Hash struct{ Hi, Lo uint64 }

// Of returns the hash of some bytes.
func Of(data []byte) Hash { return Hash(xxh3.Hash128(data)) }

// Less orders hashes.
func (h Hash) Less(other Hash) bool { return h.Hi < other.Hi || h.Hi == other.Hi && h.Lo < other.Lo }

// Sorted returns the distinct hashes of two lists, in order.
func Sorted(a, b []Hash) []Hash {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(a, b Hash) int { return cmp.Or(cmp.Compare(a.Hi, b.Hi), cmp.Compare(a.Lo, b.Lo)) })
	return slices.Compact(all)
}

// Append appends the hash as it is stored.
func (h Hash) Append(dst []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, h.Hi), h.Lo)
}

// Read undoes Append.
func Read(b []byte) Hash {
	return Hash{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}
}

func (h Hash) block(blocks int64) int64 {
	block, _ := bits.Mul64(h.Hi, uint64(blocks))
	return int64(block)
}

// A Writer writes a run.
type Writer struct {
	file           io.WriterAt
	filter, hashes *bufio.Writer
	blocks, count  int64
	// words is the block being filled, whose index is block.
	words [blockSize / 8]uint64
	block int64
	last  Hash
}

// NewWriter starts a run of at most so many hashes.
func NewWriter(file io.WriterAt, most int64) *Writer {
	blocks := most/perBlock + 1
	return &Writer{
		file: file, blocks: blocks,
		filter: bufio.NewWriterSize(io.NewOffsetWriter(file, headerSize), int(min(blocks*blockSize, bufferSize))),
		hashes: bufio.NewWriterSize(io.NewOffsetWriter(file, headerSize+blocks*blockSize), int(min((most+1)*hashSize, bufferSize))),
	}
}

// Add adds a hash that is not less than the one before. Close reports any failure.
func (w *Writer) Add(h Hash) {
	if h == w.last && w.count > 0 {
		return
	}
	if block := h.block(w.blocks); block != w.block {
		w.advance(block)
	}
	w.words[0]++
	for i, lo := 1, h.Lo; i < len(w.words); i, lo = i+1, lo>>6 {
		w.words[i] |= 1 << (lo & 63)
	}
	if w.hashes.Available() < hashSize {
		_ = w.hashes.Flush()
	}
	_, _ = w.hashes.Write(h.Append(w.hashes.AvailableBuffer()))
	w.last = h
	w.count++
}

func (w *Writer) advance(to int64) {
	for ; w.block < to; w.block++ {
		block := w.filter.AvailableBuffer()
		for _, word := range w.words {
			block = binary.LittleEndian.AppendUint64(block, word)
		}
		_, _ = w.filter.Write(block)
		w.words = [len(w.words)]uint64{uint64(w.count) << countBits}
	}
}

// Close finishes the run, and returns the number of its hashes.
func (w *Writer) Close() (int64, error) {
	w.advance(w.blocks)
	header := Hash{uint64(w.count), uint64(w.blocks)}.Append([]byte(magic))
	_, err := w.file.WriteAt(header, 0)
	return w.count, errors.Join(err, w.filter.Flush(), w.hashes.Flush())
}

// A Reader reads a run.
type Reader struct {
	file          *os.File
	count, blocks int64
}

// Open opens a run.
func Open(path string) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var header [len(magic) + hashSize]byte
	_, err = file.ReadAt(header[:], 0)
	info, statErr := file.Stat()
	if err = errors.Join(err, statErr); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, file.Close())
	}
	sizes := Read(header[len(magic):])
	r := &Reader{file: file, count: int64(sizes.Hi), blocks: int64(sizes.Lo)}
	if err != nil || string(header[:len(magic)]) != magic || info.Size() != r.offset(r.count) {
		return nil, errors.Join(fmt.Errorf("%s is damaged, or was written by another version of Siding; restore it from a backup", path), file.Close())
	}
	return r, nil
}

// Close closes the run's file.
func (r *Reader) Close() { _ = r.file.Close() } // it was only read

func (r *Reader) offset(index int64) int64 { return headerSize + r.blocks*blockSize + index*hashSize }

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Find calls found with the index of each of the sorted items whose hash is in the run.
func (r *Reader) Find(items []Item, found func(i int)) error {
	buffer, _ := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	var stored []byte // the hashes of the block whose first word is loaded
	var loaded uint64
	for i := 0; i < len(items); {
		first, last := r.window(items[i:])
		filter := buffer[:(last-first+1)*blockSize]
		if _, err := r.file.ReadAt(filter, headerSize+first*blockSize); err != nil {
			return err
		}
		for ; ; i++ {
			skipped, block := firstPassing(items[i:], filter, first, r.blocks)
			if i += skipped; block == nil {
				break
			}
			h := items[i].Hash
			if place := binary.LittleEndian.Uint64(block[:]); place != loaded {
				stored = append(stored[:0], make([]byte, place&(1<<countBits-1)*hashSize)...)
				if _, err := r.file.ReadAt(stored, r.offset(int64(place>>countBits))); err != nil {
					return err
				}
				loaded = place
			}
			if holds(stored, h) {
				found(i)
			}
		}
	}
	return nil
}

// firstPassing returns the first of the items that a part of the filter, which starts at some block, lets
// through, with its block. With no block, it is the first item beyond that part. It makes no call, so that
// its loop stays in registers.
func firstPassing(items []Item, filter []byte, first, blocks int64) (int, *[blockSize]byte) {
	for i := range items {
		h := items[i].Hash
		at := uint64(h.block(blocks)-first) * blockSize
		if at >= uint64(len(filter)) {
			return i, nil
		}
		block, order := (*[blockSize]byte)(filter[at:]), binary.LittleEndian
		// Five words with no branch between them turn away all but one in a hundred.
		some := order.Uint64(block[8:]) >> (h.Lo & 63)
		some &= order.Uint64(block[16:]) >> (h.Lo >> 6 & 63)
		some &= order.Uint64(block[24:]) >> (h.Lo >> 12 & 63)
		some &= order.Uint64(block[32:]) >> (h.Lo >> 18 & 63)
		some &= order.Uint64(block[40:]) >> (h.Lo >> 24 & 63)
		if some&1 != 0 && order.Uint64(block[48:])>>(h.Lo>>30&63)&(order.Uint64(block[56:])>>(h.Lo>>36&63))&1 != 0 {
			return i, block
		}
	}
	return len(items), nil
}

// window returns the blocks that one read should fetch for the first of the items.
func (r *Reader) window(items []Item) (first, last int64) {
	const most = bufferSize / blockSize
	first = items[0].block(r.blocks)
	if end := items[len(items)-1].block(r.blocks); end-first < int64(len(items))*maxSkip {
		return first, min(end, first+most-1)
	}
	return first, first
}

func holds(stored []byte, h Hash) bool {
	for ; len(stored) > 0; stored = stored[hashSize:] {
		if Read(stored) == h {
			return true
		}
	}
	return false
}

func (r *Reader) cursor() *cursor {
	return &cursor{file: r.file, offset: r.offset(0), left: r.count, width: hashSize}
}
