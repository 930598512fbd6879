package proxy

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/routing"
)

// resolve returns the model behind a name. A split always gives one conversation the same model.
func (s *settings) resolve(name string, conversation uint64) string {
	name = s.Aliases.Resolve(name)
	shares := s.Splits[name]
	if len(shares) == 0 {
		return name
	}
	total := 0
	for _, share := range shares {
		total += share.Weight
	}
	// The shares lie side by side, so a change of weights moves no more conversations than it must.
	point := float64((conversation^xxh3.HashString(name))>>11) / (1 << 53) * float64(total)
	return s.Aliases.Resolve(shares[slices.IndexFunc(shares, func(share config.Share) bool {
		point -= float64(share.Weight)
		return point < 0
	})].Model)
}

// warnOfLostAliases names the aliases whose requests would get 404. A fleet that has listed nothing yet is given the benefit of the doubt.
func (g *Gateway) warnOfLostAliases(s *settings) {
	models, _ := g.dispatcher.models()
	check := func(alias, target string) {
		model := s.Aliases.Resolve(target)
		if len(models) > 0 && (s.Splits[model] == nil || model == alias) && !slices.ContainsFunc(models, func(m fleet.Model) bool { return m.ID == model }) {
			g.options.Logger.Warn("an alias leads to a model that no replica lists", "alias", alias, "model", model)
		}
	}
	for alias, target := range s.Aliases {
		check(alias, target)
	}
	for alias, shares := range s.Splits {
		for _, share := range shares {
			if share.Weight > 0 {
				check(alias, share.Model)
			}
		}
	}
}

// listModels answers with the models and aliases that the client may use.
func (r *request) listModels() {
	models, locked := r.gateway.dispatcher.models()
	if len(models) == 0 && locked != nil && r.tenant == nil && r.readHeaders() == nil {
		r.attach(new(http1.Call))
		r.client.OnLeave(func() { r.abort(errLeft) })
		if reply, err := r.fetch(locked, r.call, get, r.route.path, nil); err == nil {
			_ = r.client.Reply(r.ownHead(reply.status), reply.body)
			return
		}
	}
	cards := []json.RawMessage{}
	for _, m := range r.offered(models) {
		cards = append(cards, m.Card)
	}
	body, _ := json.Marshal(struct {
		Object string            `json:"object"`
		Data   []json.RawMessage `json:"data"`
	}{"list", cards})
	_ = r.client.Reply(r.ownHead(http.StatusOK), body)
}

// offered adds the aliases to the fleet's models, and leaves out what the client may not use.
func (r *request) offered(models []fleet.Model) []fleet.Model {
	find := func(id string) int { return slices.IndexFunc(models, func(m fleet.Model) bool { return m.ID == id }) }
	aliases := slices.AppendSeq(slices.Collect(maps.Keys(r.settings.Aliases)), maps.Keys(r.settings.Splits))
	slices.Sort(aliases)
	for _, alias := range aliases {
		if i := find(r.settings.resolve(alias, 0)); i >= 0 && find(alias) < 0 {
			models = append(models, fleet.Model{ID: alias, Card: renamed(models[i].Card, alias)})
		}
	}
	return slices.DeleteFunc(models, func(m fleet.Model) bool { return !r.tenant.mayUse(m.ID, r.settings.Aliases.Resolve(m.ID)) })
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
