// Package dataset reads, fetches and generates the data that a benchmark sends.
package dataset

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// File is an open data file. It is streamed, so its size does not matter.
type File struct {
	Source
	file *os.File
	read func(record) (Item, error)
}

// Open opens a file, or standard input for "-", and detects its format.
func Open(path string, options TraceOptions) (*File, error) {
	file, err := openRereadable(path)
	if err != nil {
		return nil, err
	}
	f := &File{Source: Source{Name: path}, file: file}
	if path == "-" {
		f.Name = "standard input"
	}
	if err := f.inspect(options); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if f.Items = f.items; f.Timed {
		f.Items = f.byArrival(f.items)
	}
	return f, nil
}

// Close releases the file.
func (f *File) Close() error { return f.file.Close() }

func (f *File) inspect(options TraceOptions) error {
	for first, err := range f.records() {
		if err == nil {
			err = f.detect(first, options)
		}
		if err == nil && f.Format != Capture {
			_, err = f.read(first)
		}
		return f.at(first.line, err)
	}
	return fmt.Errorf("%s has no rows", f.Name)
}

// at gives an error its place in the file.
func (f *File) at(line int, err error) error {
	switch {
	case err == nil:
		return nil
	case line == 0:
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return fmt.Errorf("%s, line %d: %w", f.Name, line, err)
}

func (f *File) records() iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		r, err := text(f.file)
		if err != nil {
			yield(record{}, err)
			return
		}
		next := (&objects{r: r}).next
		if table := findTable(r); table != nil {
			next = table.next
		}
		for {
			rec, err := next()
			if errors.Is(err, io.EOF) || !yield(rec, err) || err != nil {
				return
			}
		}
	}
}

func (f *File) items(yield func(Item, error) bool) {
	for rec, err := range f.records() {
		var item Item
		switch {
		case f.Format == Capture && rec.has("kvroutercapture"):
			continue
		case f.Format == Capture && errors.Is(err, errUnclosed):
			yield(Item{Line: rec.line, Skip: "an end that was still being written"}, nil)
			return
		case err == nil:
			if item, err = f.read(rec); len(rec.fields) > 0 {
				item.Unused = rec.unused()
			}
		}
		if item.Line = rec.line; !yield(item, f.at(rec.line, err)) || err != nil {
			return
		}
	}
}

// ReadTrace reads a timed trace into memory, in order of arrival: the first limit rows, or all if limit is 0.
// It also returns how many rows it skipped on the way, such as those with no output.
func ReadTrace(path string, limit int) (rows []workload.Row, skipped int, err error) {
	f, err := Open(path, TraceOptions{})
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = f.Close() }()
	if !f.Timed {
		return nil, 0, fmt.Errorf("%s has no arrival times: give a Mooncake, Azure or BurstGPT trace, or a capture", f.Name)
	}
	for item, err := range f.Items {
		switch {
		case err != nil:
			return nil, 0, err
		case item.Skip != "":
			skipped++
		default:
			if rows = append(rows, item.Row); len(rows) == limit {
				return rows, skipped, nil
			}
		}
	}
	if rows == nil {
		return nil, 0, fmt.Errorf("%s has no row with both input and output", f.Name)
	}
	return rows, skipped, nil
}
