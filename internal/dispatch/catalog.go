package dispatch

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
)

// Pool is what is known of one pool, which may have no replica.
type Pool struct {
	Name          string
	Precision     routing.Precision // empty if it is unknown or mixed
	Share, Mirror *float64
	Models        []string // Those that it lists, listed last or is declared to have. Empty if they are unknown.
	Healthy       int

	cards   []fleet.Model // of the Models that no replica of its own lists
	awaited []string      // Requests for these wait for its first healthy replica.
}

// Catalog says which pools have which models, and how they divide each model's conversations. It never changes.
type Catalog struct {
	Pools []*Pool // the configured ones in order; one without a name stands for those that its replicas form

	divisions    map[string]*division // by model; "" stands for any model. Empty if no pool has a share or is a mirror.
	known        map[string]bool      // the models that clients can ask for
	locked       bool                 // A replica shows its models only to a client's key.
	someUnserved bool                 // A pool has no healthy replica.
}

// cataloguer makes a Catalog after each change of the fleet. The Dispatcher's lock guards it.
type cataloguer struct {
	configured []config.Pool
	lastListed map[string][]fleet.Model // by the configured name
}

func (c *cataloguer) build(replicas []*Replica) *Catalog {
	catalog, listed := &Catalog{known: map[string]bool{}}, map[string][]fleet.Model{}
	for _, settings := range c.configured {
		members := slices.DeleteFunc(slices.Clone(replicas), func(p *Replica) bool { return !p.listed || p.pool.Name != settings.Name })
		models := modelsOf(members)
		var absent []fleet.Model
		if len(models) == 0 {
			models, absent = c.lastListed[settings.Name], c.lastListed[settings.Name]
		}
		listed[settings.Name] = models
		for _, name := range formedNames(settings, members) {
			formed := slices.DeleteFunc(slices.Clone(members), func(p *Replica) bool { return p.poolName() != name })
			catalog.add(describePool(name, settings, formed, absent))
		}
	}
	c.lastListed = listed
	catalog.locked = slices.ContainsFunc(replicas, func(p *Replica) bool { return p.listed && p.report.Listing == fleet.Locked })
	catalog.divide()
	return catalog
}

// modelsOf returns each model that the replicas list, once.
func modelsOf(replicas []*Replica) (models []fleet.Model) {
	seen := map[string]bool{}
	for _, p := range replicas {
		for _, m := range p.report.Models {
			if !seen[m.ID] {
				seen[m.ID], models = true, append(models, m)
			}
		}
	}
	return models
}

func formedNames(settings config.Pool, members []*Replica) (names []string) {
	for _, p := range members {
		if name := p.poolName(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return []string{poolName(settings, "")}
	}
	return names
}

// describePool sums up a pool's members. The absent models are those that it listed last, if it lists none now.
func describePool(name string, settings config.Pool, members []*Replica, absent []fleet.Model) *Pool {
	pool := &Pool{Name: name, Precision: settings.Precision, Share: settings.Share, Mirror: settings.Mirror, cards: slices.Clip(absent)}
	mixed, locked := false, false
	for _, p := range members {
		pool.Precision = cmp.Or(pool.Precision, p.precision())
		mixed = mixed || p.precision() != "" && p.precision() != pool.Precision
		locked = locked || p.report.Listing == fleet.Locked
		if p.state == routing.Healthy {
			pool.Healthy++
		}
	}
	if mixed {
		pool.Precision = ""
	}
	for _, m := range append(modelsOf(members), absent...) {
		pool.Models = append(pool.Models, m.ID)
	}
	if pool.Healthy == 0 {
		pool.awaited = settings.Models
	} else if !locked {
		return pool // A healthy replica's own list is the truth.
	}
	for _, id := range settings.Models {
		if !slices.Contains(pool.Models, id) {
			pool.Models, pool.cards = append(pool.Models, id), append(pool.cards, declaredCard(id))
		}
	}
	return pool
}

func declaredCard(id string) fleet.Model {
	card, _ := json.Marshal(struct {
		ID      string `json:"id"`
		Object  string `json:"object"`
		Created int    `json:"created"`
		OwnedBy string `json:"owned_by"`
	}{ID: id, Object: "model", OwnedBy: "vllm"})
	return fleet.Model{ID: id, Card: card}
}

func (c *Catalog) add(pool *Pool) {
	c.Pools = append(c.Pools, pool)
	c.someUnserved = c.someUnserved || pool.Healthy == 0
	if pool.Mirror == nil {
		for _, model := range pool.Models {
			c.known[model] = true
		}
	}
}

// withAbsent adds the models that exist although no replica lists them now.
func (c *Catalog) withAbsent(models []fleet.Model) []fleet.Model {
	for _, pool := range c.Pools {
		for _, card := range pool.cards {
			if pool.Mirror == nil && !slices.ContainsFunc(models, func(m fleet.Model) bool { return m.ID == card.ID }) {
				models = append(models, card)
			}
		}
	}
	return models
}

// TakesRequests reports whether a client's request can be served, or can wait for a pool that has been scaled to zero.
func (c *Catalog) TakesRequests() bool {
	return slices.ContainsFunc(c.Pools, func(p *Pool) bool { return p.Mirror == nil && (p.Healthy > 0 || len(p.awaited) > 0) })
}

// mayHave reports whether the pool has the model, or has models that are unknown.
func (p *Pool) mayHave(model string) bool {
	return model == "" || len(p.Models) == 0 || slices.Contains(p.Models, model)
}

func (p *Pool) mayMeet(pin routing.Precision) bool {
	return pin == "" || p.Precision == "" || p.Precision == pin
}

func (p *Pool) within(names []string) bool { return len(names) == 0 || slices.Contains(names, p.Name) }

func (p *Pool) serves() bool { return p.Healthy > 0 }

// Has reports whether clients can ask for the model, even if no replica has it now.
func (c *Catalog) Has(model string) bool { return c.known[model] }

// onlyMirrored reports whether routing knows the model only from a mirror.
func (c *Catalog) onlyMirrored(model string) bool {
	return !c.known[model] && slices.ContainsFunc(c.Pools, func(p *Pool) bool { return slices.Contains(p.Models, model) })
}

// Serves reports whether the pool has a healthy replica.
func (c *Catalog) Serves(pool string) bool {
	return slices.ContainsFunc(c.Pools, func(p *Pool) bool { return p.Name == pool && p.serves() })
}

// ServesModel reports whether a pool with a healthy replica has the model for clients.
func (c *Catalog) ServesModel(model string) bool {
	return slices.ContainsFunc(c.Pools, func(p *Pool) bool { return p.Mirror == nil && p.serves() && slices.Contains(p.Models, model) })
}

// Unserved returns the pools that a request wants, and that have no healthy replica.
func (c *Catalog) Unserved(n Need) (names []string) {
	if !c.someUnserved {
		return nil
	}
	for _, p := range c.wanted(&n) {
		if !p.serves() {
			names = append(names, p.Name)
		}
	}
	return names
}

// wanted returns the pools whose demand a request is: those of its own side that could serve it.
// A pool whose models are unknown might, unless the pools that are known to have the model all wait for a replica.
func (c *Catalog) wanted(n *Need) []*Pool {
	a := c.Assign(n)
	names := a.Pools
	if len(a.Own) > 0 {
		names = a.Own
	}
	suitable := slices.DeleteFunc(slices.Clone(c.Pools), func(p *Pool) bool { return !p.within(names) || !p.mayHave(n.Model) || !p.mayMeet(n.Pin) })
	known := slices.DeleteFunc(slices.Clone(suitable), func(p *Pool) bool { return len(p.Models) == 0 })
	if len(known) > 0 && !slices.ContainsFunc(known, (*Pool).serves) {
		return known
	}
	return suitable
}

// awaits reports whether a request is to wait, because all the pools that may serve it are without a healthy replica,
// and one of them is declared to have its model.
func (c *Catalog) awaits(n *Need) (declared bool) {
	if n.Owner != "" || n.CopyFor != "" {
		return false
	}
	allowed := c.Assign(n).Pools
	for _, p := range c.Pools {
		switch {
		case !p.within(allowed) || !p.mayMeet(n.Pin):
		case p.serves() && (n.Model == "" || slices.Contains(p.Models, n.Model)):
			return false
		case slices.Contains(p.awaited, n.Model), n.Model == "" && len(p.awaited) > 0:
			declared = true
		}
	}
	return declared
}
