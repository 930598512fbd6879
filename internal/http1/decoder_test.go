package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"
)

type collector struct {
	status int
	body   []byte
	onBody func()
}

func (c *collector) Head(h *fasthttp.ResponseHeader) error { c.status = h.StatusCode(); return nil }

func (c *collector) Body(data []byte) error {
	c.body = append(c.body, data...)
	if c.onBody != nil {
		c.onBody()
	}
	return nil
}

func decode(wire string, size int) (got collector, reusable bool, err error) {
	d := decoder{receiver: &got}
	for piece := range slices.Chunk([]byte(wire), size) {
		if done, err := d.feed(piece, nil); done {
			return got, d.reusable, err
		}
	}
	_, err = d.feed(nil, io.EOF)
	return got, d.reusable, err
}

const chunkedHead = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"

func TestRepliesDecodeHoweverTheyAreCut(t *testing.T) {
	for wire, want := range map[string]struct {
		body     string
		reusable bool
		err      error
	}{
		chunkedHead + "2\r\nab\r\nA;x=y\r\n0123456789\r\n0\r\nT: v\r\n\r\n":           {"ab0123456789", true, nil},
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab": {"ab", true, nil},
		"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n":           {"", false, nil},
		"HTTP/1.0 200 OK\r\n\r\nto the end":                                           {"to the end", false, nil},
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab":                              {"ab", true, errTruncated},
		chunkedHead + "2\r\nab\r\n":                                                   {"ab", true, errTruncated},
		chunkedHead + "2\r\nabc\r\n":                                                  {"ab", true, errBadChunk},
		chunkedHead + "fffffffffffffffff\r\n":                                         {"", true, errBadChunk},
		"SSH-2.0\r\n\r\n":                                                             {"", false, errBadHead},
	} {
		for size := 1; size <= len(wire); size++ {
			if got, reusable, err := decode(wire, size); string(got.body) != want.body || reusable != want.reusable || err != want.err { //nolint:errorlint // sentinels
				t.Fatalf("%q in pieces of %d: got %q, %t, %v", wire, size, got.body, reusable, err)
			}
		}
	}
}

func FuzzChunkedBody(f *testing.F) {
	f.Add("2\r\nab\r\n1;e\r\nc\r\n0\r\n\r\n", uint8(2))
	f.Fuzz(func(t *testing.T, framed string, size uint8) {
		got, _, err := decode(chunkedHead+framed, int(size)+1)
		reply, headErr := http.ReadResponse(bufio.NewReader(strings.NewReader(chunkedHead+framed)), nil)
		if headErr != nil {
			t.Fatal(headErr)
		}
		defer reply.Body.Close()
		if want, stdErr := io.ReadAll(reply.Body); stdErr == nil && (err != nil || !bytes.Equal(got.body, want)) {
			t.Fatalf("got %q, %v; net/http reads %q", got.body, err, want)
		}
	})
}
