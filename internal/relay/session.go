package relay

import (
	"github.com/valyala/fasthttp"
	"github.com/zeebo/xxh3"
)

// namedSession hashes the name that a client gives its conversation, or returns 0 if it gives none.
func namedSession(h *fasthttp.RequestHeader) uint64 {
	for _, header := range [...]string{
		"X-Session-Id", "X-Session-Affinity", // OpenCode, and vLLM's own
		"X-Claude-Code-Session-Id",
		"Thread-Id", "Session-Id", // Codex, whose threads share a session
	} {
		if name := h.Peek(header); len(name) > 0 {
			return xxh3.Hash(name)
		}
	}
	return 0
}
