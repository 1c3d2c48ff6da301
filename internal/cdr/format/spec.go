// Package format turns the bytes of call-record files into standard records.
//
// A Set is compiled from the formats of one version of the rules. Its Reader picks a file's format and
// cuts the file into Blocks of whole records, which is quick; Decoders then work on different blocks at
// once. A fault of the whole file is a FileError, and that of one record a Rejection.
package format

import "github.com/sidingdb/siding/internal/cdr/step"

// A Spec describes a format.
type Spec struct {
	// Use lists ready-made formats to start from. The other settings are laid over them.
	Use   []string `yaml:"use"`
	Match *Match   `yaml:"match"`

	// A format has one of these four.
	Delimited *Delimited `yaml:"delimited"`
	Fixed     *Fixed     `yaml:"fixed"`
	JSON      *JSON      `yaml:"json"`
	BER       *BER       `yaml:"ber"`

	Encoding string `yaml:"encoding"`
	// Header has, for each line before the records, the text that it starts with.
	Header  []string `yaml:"header"`
	Trailer *Trailer `yaml:"trailer"`
	// Ignore lists the starts of lines that are not records, such as comments.
	Ignore []string `yaml:"ignore"`
	// Terminated says that a file whose last line has no line break is truncated.
	Terminated bool    `yaml:"terminated"`
	Limits     *Limits `yaml:"limits"`

	Zone string `yaml:"zone"`
	// RepeatedTime says what becomes of a time that the zone's clocks showed twice: reject, or first.
	RepeatedTime string        `yaml:"repeated_time"`
	Numbers      *step.Numbers `yaml:"numbers"`

	// Family is the name under which records are remembered, if it is not the format's own.
	Family string `yaml:"family"`

	Mapping
	// Choose is the place in a record whose value picks one of Kinds. For BER it is the record's tag
	// by default.
	Choose string          `yaml:"choose"`
	Kinds  map[string]Kind `yaml:"kinds"`
}

// A Mapping says how records become standard records. That of a Kind is laid over that of its format.
type Mapping struct {
	Type    string                `yaml:"type"`
	Subtype string                `yaml:"subtype"`
	Fields  map[string]step.Field `yaml:"fields"`
	Drop    []step.Condition      `yaml:"drop"`
	// Identity lists the fields that tell one record from all others of the format.
	Identity []string `yaml:"identity"`
}

// A Kind is one of the kinds of record that a file mixes.
type Kind struct {
	// When lists the values that pick this kind. A kind without any takes the records that no other does.
	When []string `yaml:"when"`
	// Skip filters the kind's records out.
	Skip bool `yaml:"skip"`
	Shape
	Mapping
}

// A Match says which files have a format. All that it gives must hold.
type Match struct {
	// Name lists patterns, such as data_*.csv, of which one must fit the name without any .gz.
	Name []string `yaml:"name"`
	// Header is a regular expression to find in the first line.
	Header string `yaml:"header"`
	// Bytes lists what the file may start with, in hexadecimal.
	Bytes []string `yaml:"bytes"`
}

// A Shape describes the columns of a record.
type Shape struct {
	// Columns names them. In a fixed-width record each is NAME:WIDTH.
	Columns []string `yaml:"columns"`
	// Width lists the numbers of columns, or the lengths of a fixed-width record, that are valid.
	Width []string `yaml:"width"`
}

// Delimited describes text with separators.
type Delimited struct {
	Separator string `yaml:"separator"`
	Quote     string `yaml:"quote"`
	Escape    string `yaml:"escape"`
	// Named says that a line of the file names the columns.
	Named bool `yaml:"named"`
	Shape
}

// Fixed describes text whose values are at fixed places.
type Fixed struct {
	Shape
	// Characters says that places are counted in characters, and not in the file's bytes.
	Characters bool `yaml:"characters"`
	// Unbroken says that the records follow each other without line breaks.
	Unbroken bool `yaml:"unbroken"`
}

// JSON describes JSON Lines, which needs no settings.
type JSON struct{}

// BER describes ASN.1 in the Basic Encoding Rules.
type BER struct {
	// Container is bare, the default, or ts32297.
	Container string `yaml:"container"`
	// Records is the path of the element that holds the records, if one holds the whole file. Empty is
	// the outermost tag of a file of that sort with no records.
	Records string `yaml:"records"`
	Empty   string `yaml:"empty"`
	// Class is that of the tags in paths: context, the default, or application.
	Class string `yaml:"class"`
}

// A Trailer describes the end of a file.
type Trailer struct {
	// Prefix is what the trailer line of a text file starts with.
	Prefix string `yaml:"prefix"`
	// Count is the place of the number of records, and Plus the number of other lines that it counts.
	Count string `yaml:"count"`
	Plus  int    `yaml:"plus"`
	// Totals has the place of the sum of each of some fields.
	Totals map[string]string `yaml:"totals"`
}

// Limits are sizes such as 256KiB, past which a file is set aside.
type Limits struct {
	Record       string `yaml:"record"`
	Decompressed string `yaml:"decompressed"`
}
