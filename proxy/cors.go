package proxy

import (
	"net/http"
	"slices"

	"github.com/kvrouter/kvrouter/internal/http1"
)

const exposedHeaders = "Access-Control-Expose-Headers: X-Request-Id, X-Router-Pool, X-Router-Replica, Retry-After, " +
	"X-Ratelimit-Limit-Tokens, X-Ratelimit-Remaining-Tokens, X-Ratelimit-Reset-Tokens\r\n"

// allowOrigin lets a web page read the reply, whatever that will be, if its origin is listed.
func (r *request) allowOrigin() {
	origin, allowed := r.client.Header.Peek("Origin"), r.settings.CORS.Origins
	switch {
	case len(origin) == 0:
	case slices.Contains(allowed, "*"):
		r.replyLines = append(r.replyLines, "Access-Control-Allow-Origin: *\r\n"+exposedHeaders...)
	case slices.Contains(allowed, string(origin)):
		r.replyLines = append(http1.AppendHeader(r.replyLines, "Access-Control-Allow-Origin", origin), "Vary: Origin\r\n"+exposedHeaders...)
	default:
		r.foreignOrigin = true
	}
}

func (r *request) preflight(route *route) {
	if r.foreignOrigin {
		r.refuse(wrongOrigin())
		return
	}
	lines := http1.AppendHeader(r.replyLines, "Access-Control-Allow-Methods", route.method)
	if asked := r.client.Header.Peek("Access-Control-Request-Headers"); len(asked) > 0 {
		lines = http1.AppendHeader(lines, "Access-Control-Allow-Headers", asked)
	}
	_ = r.client.Reply(http1.Head{Status: http.StatusOK, Lines: append(lines, "Access-Control-Max-Age: 600\r\n"...)}, nil)
}

func wrongOrigin() *refusal {
	return &refusal{status: http.StatusForbidden, reason: "origin_not_allowed", message: "This page's origin is not among cors.origins."}
}
