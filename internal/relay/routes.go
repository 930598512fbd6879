package relay

import (
	"net/http"
	"strings"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/metrics"
)

// route is one path of the client port. A request's path must equal it to the byte, except for an {id}.
type route struct {
	method, path string
	operation    string // names a forwarded route in records and metrics
	format       inspect.Format
	dialect      dialect.Dialect
	light        bool           // It does not run the model, so it costs no tokens and says nothing of an engine's speed.
	serve        func(*request) // nil for a route that is forwarded to a replica
}

const (
	post, get    = http.MethodPost, http.MethodGet
	light, heavy = true, false
)

var routes = [...]route{
	{post, "/v1/chat/completions", metrics.Chat, inspect.Chat, dialect.Choices, heavy, nil},
	{post, "/v1/completions", metrics.TextCompletion, inspect.Completion, dialect.Choices, heavy, nil},
	{post, "/v1/responses", metrics.Chat, inspect.Responses, dialect.Responses, heavy, nil},
	{get, "/v1/responses/{id}", "retrieve_response", inspect.Empty, dialect.Responses, light, nil},
	{post, "/v1/responses/{id}/cancel", "cancel_response", inspect.Empty, dialect.Responses, light, nil},
	{post, "/v1/messages", metrics.Chat, inspect.Anthropic, dialect.Messages, heavy, nil},
	{post, "/v1/messages/count_tokens", "tokenize", inspect.Opaque, dialect.Messages, light, nil},
	{post, "/tokenize", "tokenize", inspect.Opaque, dialect.Plain, light, nil},
	{post, "/detokenize", "tokenize", inspect.Opaque, dialect.Plain, light, nil},
	{post, "/v1/embeddings", "embeddings", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/v2/embed", "embeddings", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/pooling", "pooling", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/classify", "classify", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/score", "score", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/v1/score", "score", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/rerank", "rerank", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/v1/rerank", "rerank", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/v2/rerank", "rerank", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/v1/decisions", "decision", inspect.Pooling, dialect.Plain, heavy, nil},
	{post, "/v1/audio/transcriptions", "transcription", inspect.Form, dialect.Plain, heavy, nil},
	{post, "/v1/audio/translations", "translation", inspect.Form, dialect.Plain, heavy, nil},
	{get, "/v1/models", "", inspect.Empty, dialect.Plain, light, serveModels},
	{get, "/health", "", inspect.Empty, dialect.Plain, light, serveHealth},
}

// match returns the id in the path, if the route has one. An id holds no character that could lead to another path.
func (r *route) match(path []byte) (id string, ok bool) {
	before, after, hasID := strings.Cut(r.path, "{id}")
	if !hasID {
		return "", string(path) == r.path
	}
	id, hasStart := strings.CutPrefix(string(path), before)
	id, hasEnd := strings.CutSuffix(id, after)
	return id, hasStart && hasEnd && id != "" && !strings.ContainsFunc(id, func(c rune) bool {
		return c != '_' && c != '-' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z')
	})
}
