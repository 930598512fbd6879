package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"os"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// Errors of ReadBody.
var (
	ErrBodyTooLarge = errors.New("the body is over the limit")
	ErrNoMemory     = errors.New("no memory is left for bodies")
)

// trustedLength is the largest body that may get all its memory before it has arrived, which saves copying it.
const trustedLength = 1 << 20

// Exchange is one request and the means to answer it. It is valid until the handler returns.
type Exchange struct {
	// Header may be read until ReadBody is called.
	Header *fasthttp.RequestHeader

	client           *client
	parser           *parser // held until the body has been read
	length           int     // of the unread body; -1 when chunked
	http11, omitBody bool    // a reply to HEAD has no body
	keepAlive        bool
	begun, ended     bool
}

// parser holds the memory for reading a request. It is pooled, so that a long reply does not keep it.
type parser struct {
	header fasthttp.RequestHeader
	wire   *bufio.Reader
}

var parsers = sync.Pool{New: func() any { return &parser{wire: bufio.NewReaderSize(nil, MaxHeader)} }}

// exchange serves one request and reports whether the connection can take another.
func (c *client) exchange() bool {
	p := parsers.Get().(*parser)
	p.wire.Reset(c)
	p.header.SetNoDefaultContentType(true)
	c.deadline, c.stallTimeout = time.Now().Add(c.headerWait()), c.headerWait()
	err := p.header.Read(p.wire)
	c.deadline = time.Time{}

	c.current = Exchange{Header: &p.header, client: c, parser: p, length: -1, http11: true}
	x := &c.current
	if err == nil && !c.overLimit {
		x.http11, x.omitBody, x.keepAlive = p.header.IsHTTP11(), p.header.IsHead(), !p.header.ConnectionClose()
		x.length = p.header.ContentLength()
		if x.length < -1 {
			x.length = 0
		}
		c.server.Handle(x)
	} else {
		c.refuse(x, err)
	}
	c.unwatch()
	x.endReading()
	if x.ended && x.length != 0 {
		c.discardRest()
	}
	return x.ended && x.keepAlive
}

// refuse never passes on the parser's message, which quotes the header and so perhaps a key.
func (c *client) refuse(x *Exchange, err error) {
	var overflow *fasthttp.ErrSmallBuffer
	switch {
	case c.overLimit:
		c.server.Refuse(x, http.StatusServiceUnavailable, "the gateway has as many connections as limits.connections or its file descriptors allow")
	case errors.As(err, &overflow):
		c.server.Refuse(x, http.StatusRequestHeaderFieldsTooLarge, "the request's header is larger than 32 KiB")
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.server.Refuse(x, http.StatusRequestTimeout, "the request's header did not arrive within 30 s")
	case !errors.Is(err, io.EOF):
		c.server.Refuse(x, http.StatusBadRequest, "the request is not valid HTTP/1.1")
	}
}

func (x *Exchange) endReading() {
	if x.parser == nil {
		return
	}
	buffered, _ := x.parser.wire.Peek(x.parser.wire.Buffered())
	x.client.savePipelined(buffered)
	x.parser.wire.Reset(nil)
	parsers.Put(x.parser)
	x.Header, x.parser = nil, nil
}

// Target returns the request's path and query, also if the request line has a whole URL. It may be used until ReadBody is called.
func (x *Exchange) Target() []byte {
	target := x.Header.RequestURI()
	scheme, rest, _ := bytes.Cut(target, []byte("://"))
	if !bytes.EqualFold(scheme, []byte("http")) && !bytes.EqualFold(scheme, []byte("https")) {
		return target
	}
	if i := bytes.IndexAny(rest, "/?#"); i >= 0 {
		return rest[i:]
	}
	return nil
}

// SetPatience sets how long the client may send or take nothing before a read or write fails.
func (x *Exchange) SetPatience(d time.Duration) { x.client.stallTimeout = d }

// OnLeave has f called if the client goes before the handler returns: at most once, from any goroutine.
// It may be used once, after ReadBody, and f must not block.
func (x *Exchange) OnLeave(f func()) { x.client.watch(f) }

// ReadBody reads a body of at most limit bytes.
// Unless the body is small and memory is plentiful, the buffer grows with what has arrived,
// so that merely announcing a large body takes little from others.
func (x *Exchange) ReadBody(body *buffers.Buffer, limit int) error {
	defer x.endReading()
	if x.length > limit {
		return ErrBodyTooLarge
	}
	if x.http11 && bytes.EqualFold(x.Header.Peek("Expect"), []byte("100-continue")) {
		if err := x.client.write([]byte("HTTP/1.1 100 Continue\r\n\r\n"), x.client.stallTimeout); err != nil {
			return err
		}
	}
	if x.length < 0 {
		return x.readChunked(body, limit)
	}
	if x.length <= trustedLength {
		body.ReserveSpare(x.length)
	}
	for total := x.length; x.length > 0; {
		have := len(body.Bytes)
		size := min(total, max(8*have, 4*buffers.ScratchSize, cap(body.Bytes)))
		if !body.Reserve(size) {
			return ErrNoMemory
		}
		body.Bytes = body.Bytes[:size]
		if _, err := io.ReadFull(x.parser.wire, body.Bytes[have:]); err != nil {
			return err
		}
		x.length = total - size
	}
	return nil
}

func (x *Exchange) readChunked(body *buffers.Buffer, limit int) error {
	for chunks := httputil.NewChunkedReader(x.parser.wire); ; {
		have := len(body.Bytes)
		if have == cap(body.Bytes) && !body.Reserve(min(limit+1, max(2*have, 2048))) {
			return ErrNoMemory
		}
		n, err := chunks.Read(body.Bytes[have:cap(body.Bytes)])
		body.Bytes = body.Bytes[:have+n]
		switch {
		case len(body.Bytes) > limit:
			return ErrBodyTooLarge
		case errors.Is(err, io.EOF):
			return x.skipTrailer()
		case err != nil:
			return err
		}
	}
}

func (x *Exchange) skipTrailer() error {
	for size := 0; size < MaxHeader; {
		line, err := x.parser.wire.ReadSlice('\n')
		if err != nil {
			return err
		}
		size += len(line)
		if string(line) == "\r\n" {
			x.length = 0
			return nil
		}
	}
	return errors.New("the trailer is too large")
}
