package relay

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	maxRequestID = 128
	unbuffered   = "X-Accel-Buffering: no\r\n" // Without this, an nginx in front holds tokens back.
)

// requestID is the client's X-Request-Id if that is short and visible ASCII, and otherwise a new one.
func requestID(given []byte) string {
	if len(given) > 0 && len(given) <= maxRequestID && visible(given) {
		return string(given)
	}
	var random [16]byte
	var text [32]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	binary.LittleEndian.PutUint64(random[8:], rand.Uint64())
	hex.Encode(text[:], random[:])
	return string(text[:])
}

func visible(text []byte) bool {
	return !bytes.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' })
}

// privileged reports whether a header gives orders to the engine, in any spelling that a server in between might take for it.
func privileged(key []byte) bool {
	spells := func(name string) bool {
		return len(key) == len(name) && bytes.EqualFold(bytes.ReplaceAll(key, []byte("_"), []byte("-")), []byte(name))
	}
	return spells(dispatch.RankHeader) || spells("X-Vllm-Priority")
}

// ownHeader reports whether a header belongs to one connection or is set by the gateway, and so is never passed on.
// fasthttp has already given the key its usual letter case.
func ownHeader(key, connection []byte) bool {
	switch string(key) {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate", "Te", "Trailer", "Upgrade",
		"Transfer-Encoding", "Content-Length", "Host", "Expect", "Accept-Encoding", "X-Request-Id", "X-Accel-Buffering":
		return true
	}
	for name := range bytes.SplitSeq(connection, []byte(",")) {
		if bytes.EqualFold(bytes.TrimSpace(name), key) {
			return true
		}
	}
	return bytes.HasPrefix(key, []byte("X-Router-")) || bytes.HasPrefix(key, []byte("Access-Control-"))
}

// relayedHead returns the head for the client, from the one that a replica has sent.
func relayedHead(h *fasthttp.ResponseHeader, placement *routing.Placement, streamed bool) http1.Head {
	lines, connection := make([]byte, 0, 256), h.Peek("Connection")
	for key, value := range h.All() {
		if !ownHeader(key, connection) {
			lines = http1.AppendHeader(lines, key, value)
		}
	}
	lines = http1.AppendHeader(lines, "X-Router-Pool", placement.Pool)
	lines = http1.AppendHeader(lines, "X-Router-Replica", placement.Replica)
	if streamed {
		lines = append(lines, unbuffered...)
	}
	return http1.Head{Status: h.StatusCode(), Lines: lines}
}
