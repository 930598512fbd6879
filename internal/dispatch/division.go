package dispatch

import (
	"slices"

	"github.com/kvrouter/kvrouter/routing"
)

// Assignment says which pools a request is for. The zero value allows any.
type Assignment struct {
	Pools  []string // may serve it
	Own    []string // its side: a canary, or the rest; empty if the model has neither a canary nor a mirror
	Canary string   // its own side, if that is a canary

	Baseline []string // the canaries and mirrors that it is compared with, as a request of the rest
	Mirrors  []string // get a copy of it

	rest []string
}

// division is how pools divide one model's conversations. Each conversation is a point from 0 to 1.
type division struct {
	rest              []*Pool // take the points that no canary has
	canaries, mirrors []interval

	// The names are kept so that a request which is not pinned costs no allocation.
	servingNames, restNames, trialNames []string
}

// interval is the points that one pool gets.
type interval struct {
	pool     *Pool
	from, to float64
	names    []string // only the pool's
}

func newInterval(p *Pool, from, to float64) interval { return interval{p, from, to, []string{p.Name}} }

func (i *interval) has(point float64) bool { return i.from <= point && point < i.to }

func (c *Catalog) divide() {
	if !slices.ContainsFunc(c.Pools, func(p *Pool) bool { return p.Share != nil || p.Mirror != nil }) {
		return
	}
	c.divisions = map[string]*division{"": newDivision(c.Pools)}
	for model := range c.known {
		c.divisions[model] = newDivision(slices.DeleteFunc(slices.Clone(c.Pools), func(p *Pool) bool { return !slices.Contains(p.Models, model) }))
	}
}

// newDivision divides a model among the pools that have it.
//
// The first canary grows up from 0 and the second down from 1, so that a change of either's share moves only the
// conversations that it gains or loses. A mirror also grows from 0, so that its cache is warm when it becomes the first canary.
func newDivision(pools []*Pool) *division {
	d := &division{rest: restOf(pools)}
	low, high := 0.0, 1.0
	for _, p := range pools {
		switch {
		case p.Mirror != nil:
			d.mirrors = append(d.mirrors, newInterval(p, 0, *p.Mirror))
		case slices.Contains(d.rest, p):
		case len(d.canaries)%2 == 0:
			d.canaries, low = append(d.canaries, newInterval(p, low, low+*p.Share)), low+*p.Share
		default:
			d.canaries, high = append(d.canaries, newInterval(p, high-*p.Share, high)), high-*p.Share
		}
	}
	unused := func(i interval) bool { return i.from == i.to }
	d.canaries, d.mirrors = slices.DeleteFunc(d.canaries, unused), slices.DeleteFunc(d.mirrors, unused)
	d.name()
	return d
}

// restOf returns the pools without a share. If there are none, the first with a share above zero takes their place,
// and if there is none of those either, all do, since the model would otherwise go unserved.
func restOf(pools []*Pool) []*Pool {
	serving := slices.DeleteFunc(slices.Clone(pools), func(p *Pool) bool { return p.Mirror != nil })
	if rest := slices.DeleteFunc(slices.Clone(serving), func(p *Pool) bool { return p.Share != nil }); len(rest) > 0 {
		return rest
	}
	if i := slices.IndexFunc(serving, func(p *Pool) bool { return *p.Share > 0 }); i >= 0 {
		return serving[i : i+1]
	}
	return serving
}

func (d *division) name() {
	for _, p := range d.rest {
		d.restNames = append(d.restNames, p.Name)
	}
	for _, canary := range d.canaries {
		d.trialNames = append(d.trialNames, canary.pool.Name)
	}
	d.servingNames = slices.Concat(d.restNames, d.trialNames)
	for _, mirror := range d.mirrors {
		d.trialNames = append(d.trialNames, mirror.pool.Name)
	}
}

// within returns the part of the division that a pinned request may use. A copy need not keep to a precision.
func (d *division) within(pools []string, pin routing.Precision) *division {
	excluded := func(p *Pool) bool { return !p.within(pools) || p.Mirror == nil && !p.mayMeet(pin) }
	part := &division{
		rest:     slices.DeleteFunc(slices.Clone(d.rest), excluded),
		canaries: slices.DeleteFunc(slices.Clone(d.canaries), func(i interval) bool { return excluded(i.pool) }),
		mirrors:  slices.DeleteFunc(slices.Clone(d.mirrors), func(i interval) bool { return excluded(i.pool) }),
	}
	part.name()
	return part
}

// Assign finds a request's side. It depends only on the configuration and on the pools' models, so every gateway finds the same.
func (c *Catalog) Assign(n *Need) Assignment {
	if n.CopyFor != "" {
		return Assignment{Pools: []string{n.CopyFor}}
	}
	d := c.divisions[n.Model]
	if d == nil {
		d = c.divisions[""] // Replicas that show their models only to a client's key may have it.
	}
	if d == nil || n.Owner != "" {
		return Assignment{Pools: n.Pools}
	}
	a := Assignment{Pools: d.servingNames}
	if len(n.Pools) > 0 {
		a.Pools = n.Pools
	}
	if len(n.Pools) > 0 || n.Pin != "" {
		d = d.within(n.Pools, n.Pin)
	}
	if len(d.rest) == 0 || len(d.trialNames) == 0 {
		return a
	}
	a.Own, a.rest, a.Baseline = d.restNames, d.restNames, d.trialNames
	for i := range d.canaries {
		if canary := &d.canaries[i]; canary.has(n.Point) {
			a.Own, a.Canary, a.Baseline = canary.names, canary.pool.Name, nil
			break
		}
	}
	for i := range d.mirrors {
		if mirror := &d.mirrors[i]; mirror.has(n.Point) {
			a.Mirrors = append(a.Mirrors, mirror.pool.Name)
		}
	}
	return a
}
