package dataset

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// text reads a file from its start as UTF-8 with LF line ends, whether it is gzipped, has a byte-order mark or is UTF-16.
func text(file io.ReaderAt) (*bufio.Reader, error) {
	r := bufio.NewReader(io.NewSectionReader(file, 0, math.MaxInt64))
	if startsWith(r, "\x1f\x8b") {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return nil, err
		}
		r = bufio.NewReader(unzipped)
	}
	if startsWith(r, "PAR1") || startsWith(r, "PK\x03\x04") || startsWith(r, "\x28\xb5\x2f\xfd") {
		return nil, errors.New("it is Parquet, zip, Excel or zstd: save it as JSON Lines or CSV, plain or gzipped")
	}
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	return bufio.NewReaderSize(&lineEnds{r: decoded}, 64<<10), nil
}

func startsWith(r *bufio.Reader, prefix string) bool {
	head, _ := r.Peek(len(prefix))
	return string(head) == prefix
}

// lineEnds turns CRLF and CR into LF.
type lineEnds struct {
	r       io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if !l.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := p[:0]
	for _, c := range p[:n] {
		switch {
		case c == '\r':
			kept = append(kept, '\n')
		case c != '\n' || !l.afterCR:
			kept = append(kept, c)
		}
		l.afterCR = c == '\r'
	}
	return len(kept), err
}
