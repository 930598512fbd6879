package http1

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// Errors of Decompress, beside those of ReadBody.
var (
	ErrEncoding = errors.New("the content encoding is not gzip, deflate, br or zstd")
	ErrCorrupt  = errors.New("the compressed body is corrupt")
)

const (
	maxWindow   = 8 << 20 // is what RFC 9659 lets a sender ask of a zstd decoder
	maxDecoders = 2       // work at once, since their windows are outside the memory budget
)

// Decompress decodes a body of this Content-Encoding into plain, and stops as soon as that would exceed limit.
func (x *Exchange) Decompress(plain *buffers.Buffer, body []byte, encoding string, limit int) error {
	decoders := x.client.server.decoders
	decoders <- struct{}{}
	defer func() { <-decoders }()
	return decompress(plain, body, encoding, limit)
}

func decompress(plain *buffers.Buffer, body []byte, encoding string, limit int) (err error) {
	out := &boundedWriter{buffer: plain, limit: limit}
	switch strings.ToLower(encoding) {
	case "gzip", "x-gzip":
		_, err = fasthttp.WriteGunzip(out, body)
	case "deflate":
		_, err = fasthttp.WriteInflate(out, body)
	case "br":
		_, err = fasthttp.WriteUnbrotli(out, body)
	case "zstd":
		err = unzstd(out, body)
	default:
		return ErrEncoding
	}
	if out.err == nil && err != nil {
		return ErrCorrupt
	}
	return out.err
}

var zstdDecoders = sync.Pool{New: func() any {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1)) // Only a wrong option fails.
	return decoder
}}

func unzstd(out io.Writer, body []byte) error {
	decoder := zstdDecoders.Get().(*zstd.Decoder)
	defer zstdDecoders.Put(decoder)
	err := decoder.Reset(bytes.NewReader(body))
	if err == nil {
		_, err = decoder.WriteTo(out)
	}
	return errors.Join(err, decoder.Reset(nil))
}

type boundedWriter struct {
	buffer *buffers.Buffer
	limit  int
	err    error
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	switch size := len(w.buffer.Bytes) + len(p); {
	case size > w.limit:
		w.err = ErrBodyTooLarge
	case size > cap(w.buffer.Bytes) && !w.buffer.Reserve(min(w.limit, max(size, 2*cap(w.buffer.Bytes)))):
		w.err = ErrNoMemory
	default:
		w.buffer.Append(p)
		return len(p), nil
	}
	return 0, w.err
}
