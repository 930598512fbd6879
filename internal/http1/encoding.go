package http1

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// Errors of Decompress, beside those of ReadBody.
var (
	ErrEncoding = errors.New("the content encoding is not gzip, deflate, br or zstd")
	ErrCorrupt  = errors.New("the compressed body is corrupt")
)

// maxWindow is what RFC 9659 lets a sender ask of a zstd decoder.
const maxWindow = 8 << 20

// Decompress decodes a body of this Content-Encoding into plain, and stops as soon as that would exceed limit.
func Decompress(plain *buffers.Buffer, body []byte, encoding string, limit int) (err error) {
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

func unzstd(out io.Writer, body []byte) error {
	decoder, err := zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	_, err = decoder.WriteTo(out)
	return err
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
