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

// File is an open data file, or a folder of files with one format. It is streamed, so its size does not matter.
type File struct {
	Source
	file  *os.File // nil for a folder
	paths []string // of a folder's files, which are opened in turn
	read  func(record) (Item, error)
}

// Open opens a file, a folder, or standard input for "-", and detects its format.
func Open(path string, options TraceOptions) (f *File, err error) {
	f = &File{Source: Source{Name: path}}
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() && path != "-" {
		f.paths, f.OtherFiles, err = dataFiles(path)
	} else {
		f.file, err = openRereadable(path)
	}
	if err != nil {
		return nil, err
	}
	if path == "-" {
		f.Name = "standard input"
	}
	if err := f.inspect(options); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.Items = f.items
	if f.Timed {
		f.Items = f.byArrival(f.items)
	}
	if f.Format == Capture {
		f.Items = withoutRetries(f.Items)
	}
	return f, nil
}

// Close releases the file.
func (f *File) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}

func (f *File) inspect(options TraceOptions) error {
	for first, err := range f.records() {
		if err == nil {
			err = f.detect(first, options)
		}
		if err == nil && f.Format != Capture {
			_, err = f.read(first)
		}
		return first.at(err)
	}
	return fmt.Errorf("%s has no rows", f.Name)
}

// Place is where a row stands.
type Place struct {
	File string
	Line int // 0 for the file as a whole; in Parquet, the row's number
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s, line %d", p.File, p.Line)
}

// at gives an error its place.
func (p Place) at(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", p, err)
}

func (f *File) records() iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		if f.file != nil {
			readRecords(f.file, f.Name, yield)
		}
		for _, path := range f.paths {
			file, err := os.Open(path)
			if err != nil {
				yield(record{Place: Place{File: f.Name}}, err)
				return
			}
			more := readRecords(file, path, yield)
			if _ = file.Close(); !more {
				return
			}
		}
	}
}

// readRecords yields the rows of one file up to its first error, and reports whether the caller wants more.
func readRecords(file *os.File, name string, yield func(record, error) bool) bool {
	next, err := rowReader(file)
	if err != nil {
		return yield(record{Place: Place{File: name}}, err)
	}
	for {
		rec, err := next()
		rec.File = name
		if errors.Is(err, io.EOF) {
			return true
		}
		if more := yield(rec, err); !more || err != nil {
			return more
		}
	}
}

// rowReader returns a function that reads the file's next row.
func rowReader(file *os.File) (func() (record, error), error) {
	if isParquet(file) {
		return parquetRows(file)
	}
	r, err := text(file)
	if err != nil {
		return nil, err
	}
	if table := findTable(r); table != nil {
		return table.next, nil
	}
	return (&objects{r: r}).next, nil
}

func (f *File) items(yield func(Item, error) bool) {
	sessions := newSessions()
	for rec, err := range f.records() {
		var item Item
		switch {
		case f.Format == Capture && rec.has("kvroutercapture"):
			if err = checkCaptureVersion(rec); err == nil {
				continue
			}
		case f.Format == Capture && errors.Is(err, errUnclosed):
			item.Skip, err = "an end that was still being written", nil
		case err == nil:
			if item, err = f.read(rec); err == nil && item.Conversation == nil {
				err = sessions.join(rec, &item)
			}
			if len(rec.fields) > 0 {
				item.Unused = append(rec.unused(), item.Unused...)
			}
		}
		item.Place = rec.Place
		if !yield(item, rec.at(err)) || err != nil {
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
	traffic, err := f.Load(Selection{Rows: limit})
	return traffic.Rows, traffic.Skipped, err
}
