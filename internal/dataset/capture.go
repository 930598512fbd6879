package dataset

import (
	"fmt"
	"math"
	"time"

	"github.com/kvrouter/kvrouter/internal/capture"
)

// detectCapture prepares to read what router serve recorded, given its header.
func (f *File) detectCapture(header record) error {
	if version := unquote(header.take("kvroutercapture")); version != fmt.Sprint(capture.Version) {
		return fmt.Errorf("the capture has version %.20s, and this program reads version %d", version, capture.Version)
	}
	f.Format, f.Timed = Capture, true
	options := TraceOptions{BlockSize: f.captureBlockSize(), Unit: time.Millisecond}
	f.read = func(r record) (item Item, err error) {
		if r.has("dropped") {
			item.Skip = "a mark that the gateway dropped requests"
			item.Arrival, err = r.arrival(options.Unit)
			return item, err
		}
		return readLengths(r, true, options)
	}
	return nil
}

// captureBlockSize estimates the tokens in a block. All rows must use one size, or equal ids would not give equal text.
func (f *File) captureBlockSize() int {
	const sample = 10_000
	tokens, bytes := 1, 4
	for rec, err := range f.records() {
		if err != nil || rec.Line > sample {
			break
		}
		input, _ := rec.tokens("input length", inputNames...) // a broken row is reported when it is read
		if size, _ := rec.tokens("size", "promptbytes"); size >= capture.BlockBytes {
			tokens, bytes = tokens+input, bytes+size
		}
	}
	return max(1, int(math.Round(capture.BlockBytes*float64(tokens)/float64(bytes))))
}
