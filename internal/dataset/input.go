package dataset

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/kvrouter/kvrouter/internal/textfile"
)

// maxRowBytes bounds one row, as the gateway's default bounds one request.
const maxRowBytes = 64 << 20

var errEncoding = errors.New("the text is not UTF-8: save the file in that encoding")

// openRereadable opens a file that can be read many times over. A pipe is first copied to a nameless temporary file.
func openRereadable(path string) (*os.File, error) {
	if path == "-" {
		return spool(os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		return file, nil
	}
	defer func() { _ = file.Close() }()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder, not a data file", path)
	}
	return spool(file)
}

func spool(r io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "router-data-")
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(file, r)
	if err = errors.Join(err, os.Remove(file.Name())); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// text reads a file from its start.
func text(file io.ReaderAt) (*bufio.Reader, error) {
	r, err := textfile.Decode(io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return nil, err
	}
	return bufio.NewReaderSize(r, 64<<10), nil
}
