package proxy

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/metrics"
)

// route is one path of the client port. A request's path must equal it to the byte, but for an {id}.
type route struct {
	method, path string
	operation    string // names a forwarded route in records and metrics
	format       inspect.Format
	traits       traits
	serve        func(*request) // nil: forward it
}

type traits uint8

const (
	public    traits = 1 << iota // it needs no key
	light                        // it does not run the model, so it costs and teaches nothing
	stateful                     // the Responses API: a replica keeps each response
	anthropic                    // errors take Anthropic's shape
)

const post, get = http.MethodPost, http.MethodGet

var routes = [...]route{
	{post, "/v1/chat/completions", metrics.Chat, inspect.Chat, 0, nil},
	{post, "/v1/completions", metrics.TextCompletion, inspect.Completion, 0, nil},
	{post, "/v1/responses", metrics.Chat, inspect.Responses, stateful, nil},
	{get, "/v1/responses/{id}", "retrieve_response", inspect.Empty, stateful | light, nil},
	{post, "/v1/responses/{id}/cancel", "cancel_response", inspect.Empty, stateful | light, nil},
	{post, "/v1/messages", metrics.Chat, inspect.Anthropic, anthropic, nil},
	{post, "/v1/messages/count_tokens", "tokenize", inspect.Opaque, anthropic | light, nil},
	{post, "/tokenize", "tokenize", inspect.Opaque, light, nil},
	{post, "/detokenize", "tokenize", inspect.Opaque, light, nil},
	{post, "/v1/embeddings", "embeddings", inspect.Pooling, 0, nil},
	{post, "/v2/embed", "embeddings", inspect.Pooling, 0, nil},
	{post, "/pooling", "pooling", inspect.Pooling, 0, nil},
	{post, "/classify", "classify", inspect.Pooling, 0, nil},
	{post, "/score", "score", inspect.Pooling, 0, nil},
	{post, "/v1/score", "score", inspect.Pooling, 0, nil},
	{post, "/rerank", "rerank", inspect.Pooling, 0, nil},
	{post, "/v1/rerank", "rerank", inspect.Pooling, 0, nil},
	{post, "/v2/rerank", "rerank", inspect.Pooling, 0, nil},
	{post, "/v1/audio/transcriptions", "transcription", inspect.Form, 0, nil},
	{post, "/v1/audio/translations", "translation", inspect.Form, 0, nil},
	{get, "/v1/models", "", inspect.Empty, 0, (*request).listModels},
	{get, "/health", "", inspect.Empty, public, (*request).reportHealth},
}

func (r *route) is(t traits) bool { return r.traits&t != 0 }

// match returns the id in the path, if the route has one. An id holds nothing that could lead to another path.
func (r *route) match(path []byte) (id string, ok bool) {
	if !r.is(stateful) || r.format != inspect.Empty {
		return "", string(path) == r.path
	}
	before, after, _ := strings.Cut(r.path, "{id}")
	id, hasStart := strings.CutPrefix(string(path), before)
	id, hasEnd := strings.CutSuffix(id, after)
	return id, hasStart && hasEnd && id != "" && !strings.ContainsFunc(id, func(c rune) bool {
		return c != '_' && c != '-' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z')
	})
}

func (g *Gateway) handle(x *http1.Exchange) {
	r := g.newRequest(x)
	defer r.end()
	r.allowOrigin()
	route := r.findRoute()
	switch method := string(x.Header.Method()); {
	case route == nil:
		r.refuse(unknownRoute())
	case method == http.MethodOptions:
		r.preflight(route)
	case method != route.method && (method != http.MethodHead || route.serve == nil):
		r.refuse(wrongMethod(route))
	default:
		r.follow(route)
	}
}

func (r *request) findRoute() *route {
	path, query, _ := bytes.Cut(r.client.Header.RequestURI(), []byte("?"))
	for i := range routes {
		id, ok := routes[i].match(path)
		if !ok {
			continue
		}
		if r.target = routes[i].path; id != "" {
			r.responseID, r.target = id, string(path)
		}
		if id != "" && len(query) > 0 && visible(query) {
			r.target += "?" + string(query)
		}
		return &routes[i]
	}
	return nil
}

func (r *request) follow(route *route) {
	if r.route = route; route.serve == nil {
		r.startTrace()
	}
	switch {
	case !route.is(public) && !r.authenticate():
		r.refuse(wrongKey())
	case route.serve == nil:
		r.forward()
	default:
		route.serve(r)
	}
}

func (r *request) reportHealth() {
	if !r.gateway.ready() {
		r.refuse(notReady())
		return
	}
	_ = r.client.Reply(r.ownHead(http.StatusOK), []byte(`{"status":"ok"}`))
}
