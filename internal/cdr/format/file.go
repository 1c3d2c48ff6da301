package format

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// headVersion is the version of a stored Head and of the Rejections that go with it.
const headVersion = 1

// A Head is all that a file's records need from the rest of the file. Kept with its Rejections, it lets
// them be run again without the file.
type Head struct {
	Version int    `json:"version"`
	File    string `json:"file"`
	Format  string `json:"format"`
	// Header has the header lines of a text file, or what comes before the records of a BER file.
	Header [][]byte `json:"header,omitempty"`
	// Names is the line that names the columns.
	Names []byte `json:"names,omitempty"`
	// Unicode says that these bytes and the records' are UTF-8, whatever the format declares, and
	// Recoded that the file's were not.
	Unicode bool `json:"unicode,omitempty"`
	Recoded bool `json:"recoded,omitempty"`
}

func (f *Format) converter(head *Head) text.Converter {
	if head.Unicode {
		return text.Converter{}
	}
	return f.encoding.Converter()
}

// A file is a format fitted to one file's head. It does not change, so Decoders share it.
type file struct {
	format *Format
	head   Head
	// choose finds the value that picks a kind. It is nil if the format has no kinds.
	choose picker
	// trailer finds the trailer's figures: the count, if the format has one, and then the totals.
	trailer picker
	figures int
	kinds   []fileKind
}

type fileKind struct {
	*kind
	pick, pickHeader picker
	constants        *step.File
}

// locate finds the places of all the format's inputs. Errors are step.Problems.
func (f *Format) locate(head *Head) (*file, error) {
	var errs []error
	find := func(inputs []step.Input, where place, path string) picker {
		where.head = head
		pick, err := f.syntax.locate(inputs, where)
		if bad, ok := errors.AsType[inputError](err); ok && bad.input.Field != "" && where.kind != nil {
			path = where.kind.path(bad.input.Field)
		}
		if err != nil {
			errs = append(errs, step.Problemf(path, "%v", err))
		}
		return pick
	}
	fitted := &file{format: f}
	if len(f.spec.Kinds) > 0 {
		input := step.Input{Address: cmp.Or(f.spec.Choose, ownTag)}
		if f.spec.BER != nil {
			input.Decode, input.Field = "integer", "choose"
		}
		fitted.choose = find([]step.Input{input}, place{}, f.path("choose"))
	}
	if inputs := f.trailerInputs(); inputs != nil {
		fitted.trailer, fitted.figures = find(inputs, place{outside: true}, f.path("trailer")), len(inputs)
	}
	for _, k := range f.kinds {
		fk := fileKind{kind: k}
		if p := k.program; p != nil {
			fk.pick = find(p.Inputs, place{kind: k}, f.path())
			fk.pickHeader = find(p.HeaderInputs, place{outside: true}, f.path("fields"))
			if _, err := f.headerMaps(p, nil); err != nil {
				errs = append(errs, step.Problemf(f.path("fields"), "header_map: %v", err))
			}
			if p.HeaderInputs != nil && f.spec.BER == nil && f.spec.Header == nil {
				errs = append(errs, step.Problemf(k.path(p.HeaderInputs[0].Field), "reads the header, and the format has no `header`"))
			}
		}
		fitted.kinds = append(fitted.kinds, fk)
	}
	return fitted, errors.Join(errs...)
}

func (f *Format) headerMaps(p *step.Program, header []byte) (all []map[string][]byte, err error) {
	for _, spec := range p.HeaderMaps {
		b, ok := f.syntax.(*berSyntax)
		if !ok || b.ts32297 {
			return nil, errors.New("only a ber format with `records` has such a header")
		}
		pairs, err := b.headerMap(spec, header)
		if err != nil {
			return nil, err
		}
		all = append(all, pairs)
	}
	return all, nil
}

// fit prepares the format for the records of one file.
func (f *Format) fit(head Head) (*file, error) {
	fitted, err := f.locate(&head)
	if err != nil {
		return nil, faultf(Malformed, "the file does not fit its format: %v", distinct(nil, []error{err})[0])
	}
	fitted.head = head
	var header []byte
	if len(head.Header) > 0 {
		header = head.Header[0]
	}
	for i := range fitted.kinds {
		k := &fitted.kinds[i]
		if k.program == nil {
			continue
		}
		values := make([][]byte, len(k.program.HeaderInputs))
		if len(values) > 0 {
			if err := k.pickHeader(&raw{data: header, converter: f.converter(&head)}, values); err != nil {
				return nil, faultf(Malformed, "the header %v", err)
			}
		}
		pairs, err := f.headerMaps(k.program, header)
		if err == nil {
			k.constants, err = k.program.Start(f.schema, head.File, values, pairs)
		}
		if err != nil {
			return nil, faultf(Malformed, "in the file's name or header, %v", err)
		}
	}
	return fitted, nil
}

// constant returns the value of a field that comes from the file's name or header.
func (f *file) constant(field record.Field) record.Value {
	for _, k := range f.kinds {
		if k.constants != nil && k.constants.Record[field].Kind != record.Empty {
			return k.constants.Record[field]
		}
	}
	return record.Value{}
}

// Replay fills b with records that were rejected, to be decoded under these rules. It takes the format
// of the name that the file had then, or if there is none, the one that matches it now.
func (s *Set) Replay(head Head, rejected []Rejection, b *Block) (err error) {
	if head.Version != headVersion {
		return fmt.Errorf("the rejected records of %s are stored in version %d, and this Siding reads %d", head.File, head.Version, headVersion)
	}
	f := s.Format(head.Format)
	if f == nil {
		first := head.Names
		if len(head.Header) > 0 {
			first = head.Header[0]
		}
		if f, err = s.choose(head.File, first); err != nil {
			return err
		}
	}
	fitted, err := f.fit(head)
	if err != nil {
		return err
	}
	b.reset(fitted)
	for _, r := range rejected {
		b.add(r.Position, &text.Line{Data: r.Data, Number: r.Line, Offset: r.Offset})
	}
	return nil
}
