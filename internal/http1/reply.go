package http1

import (
	"net/http"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// Head is a reply's status and its header lines, without those that frame the body.
type Head struct {
	Status int
	Lines  []byte // made with AppendHeader
}

// AppendHeader adds a header line. The value must hold no control character.
func AppendHeader[K, V string | []byte](lines []byte, key K, value V) []byte {
	return append(append(append(append(lines, key...), ": "...), value...), "\r\n"...)
}

// Begun reports whether the client has been sent a head.
func (x *Exchange) Begun() bool { return x.begun }

// Reply sends a whole reply.
func (x *Exchange) Reply(head Head, body []byte) error {
	scratch := buffers.Borrow()
	defer scratch.Return()
	out := append(x.appendHead(scratch[:0], head), "Content-Length: "...)
	out = append(strconv.AppendInt(out, int64(len(body)), 10), "\r\n\r\n"...)
	if x.omitBody {
		body = nil
	}
	return x.finishWrite(out, body, "", true)
}

// Stream sends part of a reply in one write. The head goes with the first part and is ignored afterwards.
// A reply whose last part is never sent is cut off, so that the client sees the truncation.
func (x *Exchange) Stream(head Head, part []byte, last bool) error {
	scratch := buffers.Borrow()
	defer scratch.Return()
	out := scratch[:0]
	if !x.begun {
		x.keepAlive = x.keepAlive && x.http11 // HTTP/1.0 has no chunks: closing ends the body
		out = x.appendHead(out, head)
		if x.http11 {
			out = append(out, "Transfer-Encoding: chunked\r\n"...)
		}
		out = append(out, "\r\n"...)
	}
	tail := ""
	if x.http11 {
		tail = "\r\n0\r\n\r\n"
		if !last {
			tail = tail[:2]
		}
		if len(part) > 0 {
			out = append(strconv.AppendInt(out, int64(len(part)), 16), "\r\n"...)
		} else {
			tail = tail[2:]
		}
	}
	return x.finishWrite(out, part, tail, last)
}

// finishWrite sends out, body and tail: together if they fit in out's memory.
func (x *Exchange) finishWrite(out, body []byte, tail string, last bool) error {
	c := x.client
	if len(out)+len(body)+len(tail) > cap(out) {
		for _, piece := range [][]byte{out, body} {
			if err := c.write(piece, c.stallTimeout); err != nil {
				return err
			}
		}
		out, body = out[:0], nil
	}
	err := c.write(append(append(out, body...), tail...), c.stallTimeout)
	x.ended = last && err == nil
	return err
}

func (x *Exchange) appendHead(out []byte, head Head) []byte {
	x.begun, x.keepAlive = true, x.keepAlive && x.length == 0 && !x.client.mustClose()
	out = strconv.AppendInt(append(out, "HTTP/1.1 "...), int64(head.Status), 10)
	out = append(append(append(out, ' '), http.StatusText(head.Status)...), "\r\n"...)
	switch {
	case !x.keepAlive:
		out = append(out, "Connection: close\r\n"...)
	case !x.http11:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, head.Lines...)
}
