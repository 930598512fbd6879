package dataset

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Format is a kind of data.
type Format string

// The formats.
const (
	Prompts   Format = "prompts"   // prompts, lists of turns, whole requests, an OpenAI batch, Alpaca, AIPerf
	ShareGPT  Format = "ShareGPT"  // conversations with their recorded answers
	Trace     Format = "trace"     // lengths without text: Mooncake, Azure, BurstGPT, Bailian
	Capture   Format = "capture"   // a trace that router serve recorded
	Agents    Format = "agents"    // conversations as lengths and pauses, for a closed loop: WEKA
	Generated Format = "generated" // lengths that were drawn here
)

// HasText reports whether rows bring their own text.
func (f Format) HasText() bool { return f == Prompts || f == ShareGPT }

// TraceOptions say how to read a trace's numbers. A zero field takes the published traces' value.
type TraceOptions struct {
	BlockSize int           // tokens for each of hash_ids; 512, as in Mooncake
	Unit      time.Duration // of a numeric timestamp
}

// The tokens in a block of the published traces.
const (
	mooncakeBlock = 512
	bailianBlock  = 16
)

// detect chooses the format, and how to read each row, from the first row.
func (f *File) detect(first record, options TraceOptions) error {
	switch {
	case first.has("kvroutercapture"):
		return f.detectCapture(first)
	case bytes.HasPrefix(first.fields["requests"], []byte("[")):
		f.Format, f.read = Agents, readWEKA
	case first.has(conversationNames...) && first.raw != nil && !first.names("prompt", "turns", "messages", "body"), first.has("conversations"):
		f.Format, f.read = ShareGPT, readConversation
	case first.names("prompt", "turns", "messages", "body", "instruction"), first.names(textNames...) && !first.has(inputNames...):
		// As in AIPerf's files, a count from the start is a schedule. A date only says when the row was logged.
		stamp, err := strconv.ParseFloat(unquote(first.fields["timestamp"]), 64)
		_, unix := unixUnit(stamp)
		f.Format, f.Timed = Prompts, err == nil && !unix
		f.read = func(r record) (Item, error) { return readPrompt(r, f.Timed, cmp.Or(options.Unit, time.Millisecond)) }
	case first.names(inputNames...):
		if first.names("parentchatid") {
			options.BlockSize, options.Unit = cmp.Or(options.BlockSize, bailianBlock), cmp.Or(options.Unit, time.Second)
		}
		options.BlockSize = cmp.Or(options.BlockSize, mooncakeBlock)
		unit, numeric := likelyUnit(first, options.BlockSize)
		var caveats []string
		if usual, _ := likelyUnit(first, mooncakeBlock); options.Unit == 0 && unit != usual {
			caveats = []string{"a timestamp is read as seconds, not milliseconds, because the block size is not 512: give the unit with --timed-trace-sec-multiplier"}
		}
		options.Unit = cmp.Or(options.Unit, unit)
		f.Format, f.Timed, f.Dated, f.Hashed = Trace, first.names(arrivalNames...), !numeric, first.names("hashids")
		f.read = func(r record) (Item, error) {
			item, err := readLengths(r, f.Timed, options)
			item.Caveats = slices.Clone(caveats)
			return item, err
		}
	default:
		return fmt.Errorf(`unknown format: a row needs "prompt", "text", "instruction", "turns", "messages", "body", "conversations", "requests" or "input_length", `+
			"and this one has %.200s", strings.Join(first.unused(), ", "))
	}
	return nil
}

// unixUnit knows a Unix time, and its unit, by its size.
func unixUnit(stamp float64) (time.Duration, bool) {
	for unit := time.Second; unit > 0; unit /= 1000 {
		if seconds := stamp * unit.Seconds(); seconds > 1e9 && seconds < 4e9 {
			return unit, true
		}
	}
	return 0, false
}

// likelyUnit takes numbers that are no Unix time for milliseconds in Mooncake's format and block size, and otherwise seconds.
func likelyUnit(first record, blockSize int) (unit time.Duration, numeric bool) {
	mooncake := first.raw != nil && first.names("timestamp") && first.names("inputlength") && blockSize == mooncakeBlock
	first.fields = maps.Clone(first.fields)
	stamp, err := strconv.ParseFloat(unquote(first.take(arrivalNames...)), 64)
	if unit, ok := unixUnit(stamp); ok {
		return unit, true
	}
	if mooncake {
		return time.Millisecond, err == nil
	}
	return time.Second, err == nil
}

func readLengths(r record, timed bool, options TraceOptions) (item Item, err error) {
	if timed {
		item.Arrival, err = r.schedule(options.Unit)
		if err != nil {
			return item, err
		}
	}
	item.Model = r.text("model")
	item.Prompt, err = r.tokens("input length", inputNames...)
	if err != nil {
		return item, err
	}
	item.Output, err = r.tokens("output length", outputNames...)
	if err != nil {
		return item, err
	}
	item.Blocks, err = r.ids("hashids")
	if err != nil {
		return item, err
	}
	item.BlockSize = options.BlockSize
	switch needed := (item.Prompt + item.BlockSize - 1) / item.BlockSize; {
	case item.Prompt == 0 || item.Output == 0:
		item.Skip = "no input or no output"
	case len(item.Blocks) > needed+1 && r.take("promptbytes") == nil: // a capture's blocks are of bytes
		return item, fmt.Errorf("%d hash_ids are too many for %d tokens in blocks of %d: give the size with --timed-trace-chunk-hash-size",
			len(item.Blocks), item.Prompt, item.BlockSize)
	default:
		item.Blocks = item.Blocks[:min(needed, len(item.Blocks))]
	}
	return item, nil
}
