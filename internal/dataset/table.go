package dataset

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// table reads the rows of a CSV file.
type table struct {
	csv     *csv.Reader
	limit   *io.LimitedReader
	above   int // lines down to the header
	columns []string
}

// findTable looks among the first lines for a header of lengths or prompts, under any usual separator. It returns nil if there is none.
func findTable(r *bufio.Reader) *table {
	head, _ := r.Peek(r.Size())
	offset, number := 0, 0
	for line := range bytes.Lines(head) {
		if bytes.IndexAny(bytes.TrimSpace(line), "{[") == 0 {
			break
		}
		offset += len(line)
		number++
		for _, separator := range ",;\t|" {
			columns := strings.Split(string(line), string(separator))
			header := record{fields: map[string][]byte{}}
			for i := range columns {
				columns[i] = fieldName(columns[i])
				header.fields[columns[i]] = nil
			}
			if len(columns) > 1 && (header.names(inputNames...) || header.names("prompt", "instruction")) {
				_, _ = r.Discard(offset) // cannot fail: these bytes were peeked
				t := &table{limit: &io.LimitedReader{R: r}, above: number, columns: columns}
				t.csv = csv.NewReader(t.limit)
				t.csv.Comma, t.csv.FieldsPerRecord, t.csv.TrimLeadingSpace = separator, -1, separator != '\t'
				return t
			}
		}
	}
	return nil
}

func (t *table) hasText() bool {
	return slices.Contains(t.columns, "prompt") || slices.Contains(t.columns, "instruction")
}

func (t *table) next() (record, error) {
	for {
		t.limit.N = maxRowBytes
		cells, err := t.csv.Read()
		if broken, ok := errors.AsType[*csv.ParseError](err); ok {
			return record{Place: Place{Line: t.above + broken.StartLine}}, broken.Err
		} else if err != nil {
			return record{}, err
		}
		line, _ := t.csv.FieldPos(0)
		rec := record{Place: Place{Line: t.above + line}, fields: make(map[string][]byte, len(cells))}
		if t.limit.N == 0 {
			return rec, fmt.Errorf("the row is over %d MiB", maxRowBytes>>20)
		}
		for _, column := range t.columns {
			rec.fields[column] = nil
		}
		blank := true
		for i, cell := range cells {
			switch cell = strings.TrimSpace(cell); {
			case cell == "" || cell == "```":
			case !utf8.ValidString(cell) && i < len(t.columns) && t.hasText():
				return rec, errEncoding
			case i >= len(t.columns):
				return rec, fmt.Errorf("the row has %d cells, but the header has %d", len(cells), len(t.columns))
			default:
				rec.fields[t.columns[i]], blank = []byte(cell), false
			}
		}
		if !blank {
			return rec, nil
		}
	}
}
