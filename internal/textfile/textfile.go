// Package textfile reads text as people and their tools save it.
package textfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode gives UTF-8 with LF line ends, whether the file is gzipped, has a byte-order mark or is UTF-16.
func Decode(file io.Reader) (io.Reader, error) {
	r := bufio.NewReader(file)
	if startsWith(r, "\x1f\x8b") {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return nil, err
		}
		r = bufio.NewReader(unzipped)
	}
	if startsWith(r, "PAR1") || startsWith(r, "PK\x03\x04") || startsWith(r, "\x28\xb5\x2f\xfd") {
		return nil, errors.New("it is Parquet, zip, Excel or zstd: save it as text, plain or gzipped")
	}
	return &lineEnds{r: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}, nil
}

// ReadAll decodes a whole file, unless its text is over the limit.
func ReadAll(file io.Reader, limitMiB int) ([]byte, error) {
	r, err := Decode(file)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(r, int64(limitMiB)<<20+1))
	if len(data) > limitMiB<<20 {
		return nil, fmt.Errorf("the file is over %d MiB", limitMiB)
	}
	return data, err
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
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file was cut short")
	}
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
