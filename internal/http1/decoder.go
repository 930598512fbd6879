package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/valyala/fasthttp"
)

// Receiver takes a reply as it arrives. Arguments are valid only during a call, and an error ends the reply.
type Receiver interface {
	Head(*fasthttp.ResponseHeader) error
	Body(data []byte) error // once per read from the socket, without the framing
}

var (
	errBadHead   = errors.New("the reply's header is not valid HTTP/1.1, or is over 32 KiB")
	errBadChunk  = errors.New("the reply's chunked framing is broken")
	errTruncated = errors.New("the connection closed before the reply ended")
)

type stage uint8

const (
	inHead stage = iota
	inSized
	untilClose
	atChunkSize
	inChunkSize
	inChunkExtension
	atChunkSizeLF
	inChunk
	atChunkCR
	atChunkLF
	atTrailer
	inTrailer
	complete
)

// decoder is given a reply's bytes as they arrive, so that no buffer is held while the reply is silent.
type decoder struct {
	receiver Receiver
	partial  []byte // of the head
	left     int    // bytes of the body or chunk
	stage    stage
	received bool
	reusable bool
}

// feed takes the result of one read, and may overwrite data.
func (d *decoder) feed(data []byte, readErr error) (done bool, err error) {
	d.received = d.received || len(data) > 0
	for d.stage == inHead && len(data) > 0 && err == nil {
		data, err = d.readHead(data)
	}
	if len(data) > 0 && err == nil {
		// What came before a fault in the framing is still good.
		body, fault := d.unframe(data)
		if len(body) > 0 {
			err = d.receiver.Body(body)
		}
		if err == nil {
			err = fault
		}
	}
	switch {
	case err != nil || d.stage == complete:
		return true, err
	case readErr == nil:
		return false, nil
	case !errors.Is(readErr, io.EOF):
		return true, readErr
	case d.stage == untilClose:
		return true, nil
	}
	return true, errTruncated
}

type headParser struct {
	header fasthttp.ResponseHeader
	source bytes.Reader
	wire   *bufio.Reader
}

var headParsers = sync.Pool{New: func() any { return &headParser{wire: bufio.NewReaderSize(nil, MaxHeader)} }}

func (d *decoder) readHead(data []byte) (rest []byte, err error) {
	searched := max(0, len(d.partial)-3)
	if d.partial != nil {
		data, d.partial = append(d.partial, data...), nil
	}
	end := bytes.Index(data[searched:], []byte("\r\n\r\n"))
	if end < 0 {
		if len(data) > MaxHeader {
			return nil, errBadHead
		}
		d.partial = bytes.Clone(data)
		return nil, nil
	}
	end += searched + 4

	p := headParsers.Get().(*headParser)
	defer headParsers.Put(p)
	p.source.Reset(data[:end])
	p.wire.Reset(&p.source)
	p.header.SetNoDefaultContentType(true)
	if p.header.Read(p.wire) != nil || p.wire.Buffered() > 0 {
		return nil, errBadHead
	}
	status := p.header.StatusCode()
	if status < http.StatusOK {
		return data[end:], nil
	}
	d.left, d.reusable = p.header.ContentLength(), !p.header.ConnectionClose()
	switch {
	case d.left == 0 || status == http.StatusNoContent || status == http.StatusNotModified:
		d.stage = complete
	case d.left > 0:
		d.stage = inSized
	case d.left == -1:
		d.stage, d.left = atChunkSize, 0
	default:
		d.stage, d.reusable = untilClose, false
	}
	return data[end:], d.receiver.Head(&p.header)
}

// unframe returns the body's bytes among data, moved together in place.
func (d *decoder) unframe(data []byte) (body []byte, err error) {
	for len(data) > 0 && err == nil {
		switch d.stage {
		case untilClose:
			return data, nil
		case complete:
			d.reusable = false // bytes beyond the reply
			return body, nil
		case inSized, inChunk:
			n := min(d.left, len(data))
			if body == nil {
				body = data[:n]
			} else {
				body = append(body, data[:n]...)
			}
			data, d.left = data[n:], d.left-n
			if d.left == 0 && d.stage == inSized {
				d.stage = complete
			} else if d.left == 0 {
				d.stage = atChunkCR
			}
		default:
			err, data = d.frame(data[0]), data[1:]
		}
	}
	return body, err
}

// frame takes one byte of the framing around chunks.
func (d *decoder) frame(c byte) error {
	const maxChunk = 1 << 26 // before one more digit
	sizing := d.stage == atChunkSize || d.stage == inChunkSize
	switch {
	case sizing && c-'0' <= 9 && d.left < maxChunk:
		d.stage, d.left = inChunkSize, d.left<<4|int(c-'0')
	case sizing && c|0x20-'a' <= 5 && d.left < maxChunk:
		d.stage, d.left = inChunkSize, d.left<<4|int(c|0x20-'a'+10)
	case (d.stage == inChunkSize || d.stage == inChunkExtension) && c == '\r':
		d.stage = atChunkSizeLF
	case d.stage == inChunkSize && (c == ';' || c == ' ' || c == '\t'), d.stage == inChunkExtension && c != '\n':
		d.stage = inChunkExtension
	case d.stage == atChunkSizeLF && c == '\n' && d.left > 0:
		d.stage = inChunk
	case d.stage == atChunkCR && c == '\r':
		d.stage = atChunkLF
	case d.stage == atChunkLF && c == '\n':
		d.stage = atChunkSize
	case (d.stage == atChunkSizeLF || d.stage == inTrailer) && c == '\n', d.stage == atTrailer && c == '\r':
		d.stage = atTrailer
	case d.stage == atTrailer && c == '\n':
		d.stage = complete
	case d.stage == atTrailer || d.stage == inTrailer:
		d.stage = inTrailer
	default:
		return errBadChunk
	}
	return nil
}
