package relay

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// serveModels answers with the models and aliases that the client may use.
// If the replicas show their models only to a client's own key, one of them is asked with that key.
func serveModels(r *request) {
	in := intake{request: r}
	if refused := in.authenticate(); refused != nil {
		r.client.refuse(refused)
		return
	}
	models, locked := r.relay.Dispatcher.Models()
	if len(models) == 0 && locked != "" && in.tenant == nil && in.readHeaders() == nil {
		if reply, err := fetchModels(r, locked); err == nil {
			r.client.replyJSON(reply.status, reply.body)
			return
		}
	}
	cards := []json.RawMessage{}
	for _, m := range offered(models, &r.job) {
		cards = append(cards, m.Card)
	}
	body, _ := json.Marshal(struct {
		Object string            `json:"object"`
		Data   []json.RawMessage `json:"data"`
	}{"list", cards})
	r.client.replyJSON(http.StatusOK, body)
}

func fetchModels(r *request, replica string) (*fetched, error) {
	j := &r.job
	j.body, j.owner, j.pin = emptyBody(), replica, ""
	need := j.need()
	need.Arrival, need.Stream = r.arrival, true // A list is due at once, so it gets no more time than a first token.
	lease, _, err := r.relay.Dispatcher.Acquire(r.client.context(), &need)
	if err != nil {
		return nil, err
	}
	defer lease.Close()
	return j.fetch(lease, call{method: get, path: j.target})
}

// offered adds the aliases to the fleet's models, and leaves out what the job's tenant may not use.
func offered(models []fleet.Model, j *job) []fleet.Model {
	cfg, t := &j.settings.Config, j.settings.Directory.Named(j.tenant)
	find := func(id string) int { return slices.IndexFunc(models, func(m fleet.Model) bool { return m.ID == id }) }
	aliases := slices.AppendSeq(slices.Collect(maps.Keys(cfg.Aliases)), maps.Keys(cfg.Splits))
	slices.Sort(aliases)
	for _, alias := range aliases {
		model, split := resolveModel(cfg, alias, 0)
		for _, target := range append([]string{model}, split.others...) {
			if i := find(target); i >= 0 && find(alias) < 0 && !isWildcard(alias) {
				models = append(models, fleet.Model{ID: alias, Card: renamed(models[i].Card, alias)})
			}
		}
	}
	return slices.DeleteFunc(models, func(m fleet.Model) bool { return !t.MayUse(m.ID, cfg.Aliases.Resolve(m.ID)) })
}

func renamed(card []byte, id string) []byte {
	return jsonscan.Rewrite(card, func(key string, value []byte) []byte {
		if key == "id" {
			return jsonscan.Quote(id)
		}
		return value
	})
}

func modelNotFound(d *dispatch.Dispatcher, j *job) *dialect.Refusal {
	const shown = 10
	models, _ := d.Models()
	models = offered(models, j)
	var names []string
	for _, m := range models[:min(len(models), shown)] {
		names = append(names, m.ID)
	}
	if len(models) > shown {
		names = append(names, "and more at /v1/models")
	}
	return &dialect.Refusal{Status: http.StatusNotFound, Code: "model_not_found",
		Message: fmt.Sprintf("The model `%.200s` does not exist. The replicas serve: %s.", j.model, strings.Join(names, ", "))}
}
