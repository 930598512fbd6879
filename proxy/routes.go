package proxy

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/routing"
)

// route is one path of the client port. A request's path must equal it to the byte, and only this path is forwarded.
type route struct {
	method, path string
	serve        func(*request)
	public       bool // needs no key

	format    inspect.Format
	operation string // set for the routes that are forwarded and recorded
}

var routes = [...]route{
	{method: http.MethodPost, path: "/v1/chat/completions", serve: (*request).infer, format: inspect.Chat, operation: metrics.Chat},
	{method: http.MethodPost, path: "/v1/completions", serve: (*request).infer, format: inspect.Completion, operation: metrics.TextCompletion},
	{method: http.MethodGet, path: "/v1/models", serve: (*request).listModels},
	{method: http.MethodGet, path: "/health", serve: (*request).reportHealth, public: true},
}

func (g *Gateway) handle(x *http1.Exchange) {
	r := g.newRequest(x)
	defer r.end()
	path, _, _ := bytes.Cut(x.Header.RequestURI(), []byte("?"))
	i := slices.IndexFunc(routes[:], func(route route) bool { return route.path == string(path) })
	if i < 0 {
		r.refuse(unknownRoute())
		return
	}
	route := &routes[i]
	if method := x.Header.Method(); string(method) != route.method && (route.method != http.MethodGet || !x.Header.IsHead()) {
		r.refuse(wrongMethod(route))
		return
	}
	if r.route = route; route.operation != "" {
		r.startTrace()
	}
	if !route.public && !r.authenticate() {
		r.refuse(wrongKey())
		return
	}
	route.serve(r)
}

func (r *request) reportHealth() {
	if !r.gateway.ready() {
		r.refuse(notReady())
		return
	}
	_ = r.client.Reply(r.ownHead(http.StatusOK), []byte(`{"status":"ok"}`))
}

// listModels answers with every replica's models and the aliases of those.
func (r *request) listModels() {
	models, locked := r.gateway.dispatcher.models()
	if len(models) == 0 && locked != nil {
		r.readHeaders()
		if reply, err := r.fetch(locked, new(http1.Call), http.MethodGet, r.route.path, nil); err == nil {
			_ = r.client.Reply(r.ownHead(reply.status), reply.body)
			return
		}
	}
	cards := []json.RawMessage{}
	for _, m := range models {
		cards = append(cards, m.Card)
	}
	for _, alias := range slices.Sorted(maps.Keys(r.settings.Aliases)) {
		target := r.settings.Aliases.Resolve(alias)
		i := slices.IndexFunc(models, func(m fleet.Model) bool { return m.ID == target })
		if i >= 0 && !slices.ContainsFunc(models, func(m fleet.Model) bool { return m.ID == alias }) {
			cards = append(cards, renamed(models[i].Card, alias))
		}
	}
	body, _ := json.Marshal(struct {
		Object string            `json:"object"`
		Data   []json.RawMessage `json:"data"`
	}{"list", cards})
	_ = r.client.Reply(r.ownHead(http.StatusOK), body)
}

func renamed(card []byte, id string) []byte {
	return jsonscan.Rewrite(card, func(key string, value []byte) []byte {
		if key == "id" {
			return jsonscan.Quote(id)
		}
		return value
	})
}

// models merges the replicas' lists, keeping each model's largest context limit.
// It also returns a healthy replica that shows its list only to a client's own key, if there is one.
func (d *dispatcher) models() (models []fleet.Model, locked *replica) {
	d.mu.Lock()
	defer d.mu.Unlock()
	index := map[string]int{}
	for _, p := range d.replicas {
		if !p.listed {
			continue
		}
		if p.report.Listing == fleet.Locked && p.state == routing.Healthy {
			locked = p
		}
		for _, m := range p.report.Models {
			if i, seen := index[m.ID]; !seen {
				index[m.ID], models = len(models), append(models, m)
			} else if m.MaxModelLen > models[i].MaxModelLen {
				models[i] = m
			}
		}
	}
	return models, locked
}
