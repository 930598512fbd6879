package dataset

import (
	"fmt"
	"iter"
	"math"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/capture"
)

// retryWindow is how long after a refusal the same prompt is taken for a retry.
const retryWindow = 5 * time.Minute

func checkCaptureVersion(header record) error {
	stated := unquote(header.take("kvroutercapture"))
	if version, err := strconv.Atoi(stated); err != nil || version < 1 || version > capture.Version {
		return fmt.Errorf("the capture has version %.20s, and this program reads versions 1 to %d", stated, capture.Version)
	}
	return nil
}

// detectCapture prepares to read what router serve recorded, given its header.
func (f *File) detectCapture(header record) error {
	if err := checkCaptureVersion(header); err != nil {
		return err
	}
	f.Format, f.Timed = Capture, true
	blockSize, outputs := f.sampleCapture()
	options := TraceOptions{BlockSize: blockSize, Unit: time.Millisecond}
	f.read = func(r record) (item Item, err error) {
		if r.take("dropped") != nil {
			item.Skip = "a mark that the gateway dropped requests"
			item.Arrival, err = r.arrival(options.Unit)
			return item, err
		}
		refused := r.text("refused") == "true"
		if refused {
			estimateLengths(r, blockSize, outputs[unquote(r.fields["model"])])
		}
		if item, err = readLengths(r, true, options); err != nil {
			return item, err
		}
		r.take("promptbytes")
		item.Batch, item.promptID, item.refused = r.text("class") == "batch", r.text("promptid"), refused
		item.Duration, err = r.milliseconds("duration_ms")
		if refused {
			item.Duration, item.Caveats = 0, []string{"a request that the gateway refused counts as demand, with lengths estimated from the answered ones"}
		}
		return item, err
	}
	return nil
}

// estimateLengths gives a refused request the tokens that its bytes suggest, and the output length of an answered request.
func estimateLengths(r record, blockSize int, outputs [][]byte) {
	size, _ := strconv.ParseInt(unquote(r.fields["promptbytes"]), 10, 32) // A row without a size is skipped for having no input.
	r.fields["inputlength"] = strconv.AppendInt(nil, (size*int64(blockSize)+capture.BlockBytes-1)/capture.BlockBytes, 10)
	r.fields["outputlength"] = strconv.AppendInt(nil, DefaultOutput, 10)
	if outputs != nil {
		r.fields["outputlength"] = outputs[r.Line%len(outputs)]
	}
}

// sampleCapture estimates the tokens in a block, and gathers each model's output lengths, from the first answered rows.
// All rows must use one block size, or equal ids would not give equal text.
func (f *File) sampleCapture() (blockSize int, outputs map[string][][]byte) {
	const sample = 10_000
	tokens, bytes := 1, bytesPerToken
	outputs = map[string][][]byte{}
	for rec, err := range f.records() {
		if err != nil || rec.Line > sample {
			break
		}
		if rec.has("refused") || !rec.has("outputlength") {
			continue
		}
		model := unquote(rec.fields["model"])
		outputs[model] = append(outputs[model], rec.fields["outputlength"])
		input, _ := rec.tokens("input length", inputNames...) // a broken row is reported when it is read
		if size, _ := rec.tokens("size", "promptbytes"); size >= capture.BlockBytes {
			tokens, bytes = tokens+input, bytes+size
		}
	}
	return max(1, int(math.Round(capture.BlockBytes*float64(tokens)/float64(bytes)))), outputs
}

// withoutRetries skips what clients sent again after a refusal, which a fleet with room would not have seen.
func withoutRetries(items iter.Seq2[Item, error]) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		refusedAt := map[string]time.Duration{}
		for item, err := range items {
			if item.promptID != "" && item.Skip == "" {
				if at, ok := refusedAt[item.promptID]; ok && item.Arrival-at < retryWindow {
					item.Skip = "the prompt of a request that was just refused"
				}
				if delete(refusedAt, item.promptID); item.refused {
					refusedAt[item.promptID] = item.Arrival
				}
			}
			if !yield(item, err) {
				return
			}
		}
	}
}
