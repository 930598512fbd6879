package http1

import (
	"bytes"
	"errors"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

func TestBodiesAreDecompressedWithinTheLimit(t *testing.T) {
	plain := bytes.Repeat([]byte("prompt "), 30_000)
	for encoding, packed := range map[string][]byte{
		"GZip":    fasthttp.AppendGzipBytes(nil, plain),
		"deflate": fasthttp.AppendDeflateBytes(nil, plain),
		"br":      fasthttp.AppendBrotliBytes(nil, plain),
		"zstd":    fasthttp.AppendZstdBytes(nil, plain),
	} {
		for name, c := range map[string]struct {
			body          []byte
			limit, memory int
			want          error
		}{
			"at the limit": {packed, len(plain), 1 << 20, nil},
			"one over":     {packed, len(plain) - 1, 1 << 20, ErrBodyTooLarge},
			"far over":     {packed, 1000, 1 << 20, ErrBodyTooLarge},
			"no memory":    {packed, len(plain), 10_000, ErrNoMemory},
			"cut short":    {packed[:len(packed)/2], len(plain), 1 << 20, ErrCorrupt},
			"not packed":   {[]byte(`{"model":"llama"}`), len(plain), 1 << 20, ErrCorrupt},
		} {
			var budget buffers.Budget
			budget.SetLimit(int64(c.memory))
			other, out := budget.New(), budget.New()
			other.Append([]byte("a lone buffer is never refused"))
			err := decompress(&out, c.body, encoding, c.limit)
			if !errors.Is(err, c.want) || len(out.Bytes) > c.limit || err == nil && !bytes.Equal(out.Bytes, plain) {
				t.Errorf("%s, %s: got %d bytes and %v, want %v", encoding, name, len(out.Bytes), err, c.want)
			}
		}
	}
}
