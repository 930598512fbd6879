// Package capture records the shape of traffic, without its text, for replay and plan.
//
// A capture is JSON Lines: a header with its version, then a Mooncake-style row as each request ends.
// Package dataset reads it.
package capture

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

const (
	// Version is that of the format. Version 2 added a row's model, class, duration and prompt_id, and refused requests.
	Version = 2
	// BlockBytes is how much of a prompt each of a row's hash_ids stands for.
	BlockBytes = 512
	// DefaultLimit is a size for a capture that holds some millions of chat requests.
	DefaultLimit = 1 << 30

	closeTimeout = 2 * time.Second

	queueLength = 4096
	maxIDs      = 1 << 14 // 8 MiB of prompt; the rest counts as not shared
	maxModel    = 256     // bytes of its name
	maxLine     = 12 * maxIDs
)

// Request is one that was answered, or refused for lack of room.
type Request struct {
	Arrival                    time.Time
	Duration                   time.Duration
	Model                      string
	Batch                      bool // its tenant's priority
	Refused                    bool // Nothing has then counted its tokens.
	PromptTokens, OutputTokens int
	Blocks                     []routing.Block
}

type entry struct {
	Request // without its Blocks
	bytes   int
	whole   uint64 // the hash of the whole prompt, by which a reader knows a retry
	hashes  []uint64
}

// Writer appends to a capture until the file reaches its limit.
type Writer struct {
	file   io.WriteCloser
	room   int64
	key    cipher.Block // never stored, so that nobody can test a guessed prompt against the file
	logger *slog.Logger

	queue      chan entry
	dropped    atomic.Int64
	stopped    atomic.Bool
	stop, done chan struct{}
	close      func() error
	err        error
}

// Open starts a capture of at most limit bytes, or continues one. It leaves any other file alone.
func Open(path string, limit int64, logger *slog.Logger) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	size, err := resume(file)
	if err == nil && size == 0 {
		size = int64(len(header(Version)))
		_, err = file.WriteString(header(Version))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("capture %s: %w", path, err), file.Close())
	}
	return start(file, limit-size, logger), nil
}

func header(version int) string { return fmt.Sprintf(`{"kvrouter_capture":%d}`+"\n", version) }

// resume checks that a file is empty or a capture, cuts off a row that a crash left unfinished, and returns its size.
// A capture of version 1 is continued too, since version 2 only adds fields.
func resume(file *os.File) (int64, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return 0, err
	}
	head, tail := make([]byte, len(header(Version))), make([]byte, min(size, maxLine))
	if _, _ = file.ReadAt(head, 0); string(head) != header(1) && string(head) != header(Version) {
		return 0, fmt.Errorf("the file exists, and is not a capture of version 1 to %d", Version)
	}
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return 0, err
	}
	size -= int64(len(tail) - 1 - bytes.LastIndexByte(tail, '\n'))
	return size, file.Truncate(size)
}

func start(file io.WriteCloser, room int64, logger *slog.Logger) *Writer {
	secret := make([]byte, 16)
	rand.Read(secret)
	key, _ := aes.NewCipher(secret) // fails only for a wrong length
	w := &Writer{file: file, room: room, key: key, logger: logger, queue: make(chan entry, queueLength), stop: make(chan struct{}), done: make(chan struct{})}
	w.close = sync.OnceValue(func() error {
		close(w.stop)
		closed := make(chan error, 1)
		go func() {
			<-w.done
			closed <- errors.Join(w.err, file.Close())
		}()
		select {
		case err := <-closed:
			return err
		case <-time.After(closeTimeout):
			return errors.New("the capture's disk did not take its last rows in time")
		}
	})
	go w.run()
	return w
}

// Record adds a request. It never waits: if the disk falls behind, the file gets a mark in place of some rows.
// It does not keep r.Blocks, and is safe for concurrent use, also after Close.
func (w *Writer) Record(r Request) {
	if w.stopped.Load() {
		return
	}
	e := entry{Request: r}
	e.Blocks, e.Model = nil, strings.Clone(r.Model[:min(len(r.Model), maxModel)])
	// Prompts that share a prefix agree on the block that covers each multiple of BlockBytes in it.
	for _, block := range r.Blocks {
		for e.bytes, e.whole = int(block.End), block.Hash; len(e.hashes) < min(e.bytes/BlockBytes, maxIDs); {
			e.hashes = append(e.hashes, block.Hash)
		}
	}
	select {
	case w.queue <- e:
	default:
		w.dropped.Add(1)
	}
}

// Close writes what is queued, if the disk takes it within 2 s, and returns the error that stopped the capture, if any did.
func (w *Writer) Close() error { return w.close() }

func (w *Writer) run() {
	defer close(w.done)
	defer w.stopped.Store(true)
	var line []byte
	for {
		var e entry
		select {
		case e = <-w.queue:
		case <-w.stop:
			if len(w.queue) == 0 {
				return
			}
			continue
		}
		line = w.appendRow(line[:0], e)
		if n := w.dropped.Swap(0); n > 0 {
			line = fmt.Appendf(line, `{"timestamp":%d,"dropped":%d}`+"\n", e.Arrival.UnixMilli(), n)
			w.logger.Warn("the capture's disk is too slow", "dropped", n)
		}
		w.room -= int64(len(line))
		if w.room < 0 {
			w.logger.Warn("the capture is full, and records no more")
			return
		}
		_, w.err = w.file.Write(line)
		if w.err != nil {
			w.logger.Error("the capture has stopped", "error", w.err)
			return
		}
	}
}

func (w *Writer) appendRow(line []byte, e entry) []byte {
	model, _ := json.Marshal(e.Model) // a string always encodes
	class := "interactive"
	if e.Batch {
		class = "batch"
	}
	line = fmt.Appendf(line, `{"timestamp":%d,"duration_ms":%d,"model":%s,"class":%q,`, e.Arrival.UnixMilli(), e.Duration.Milliseconds(), model, class)
	if e.Refused {
		line = append(line, `"refused":true,`...)
	}
	block := make([]byte, aes.BlockSize)
	if e.bytes > 0 {
		line = fmt.Appendf(line, `"prompt_id":%d,`, w.encrypt(block, e.whole))
	}
	line = fmt.Appendf(line, `"input_length":%d,"output_length":%d,"prompt_bytes":%d,"hash_ids":[`, e.PromptTokens, e.OutputTokens, e.bytes)
	for i, hash := range e.hashes {
		if i > 0 {
			line = append(line, ',')
		}
		line = strconv.AppendUint(line, uint64(w.encrypt(block, hash)), 10)
	}
	return append(line, "]}\n"...)
}

// encrypt hides a hash, using block as scratch memory. Readers chain the ids, so 32 bits of each are plenty.
func (w *Writer) encrypt(block []byte, hash uint64) uint32 {
	binary.LittleEndian.PutUint64(block, hash)
	clear(block[8:])
	w.key.Encrypt(block, block)
	return binary.LittleEndian.Uint32(block)
}
