// Package budget counts the tokens that each tenant has spent today and this month, in UTC.
//
// Each process that has served a tenant has a count of its own, which only that process raises. Whoever hears of a count keeps the
// highest. So counts may come from the disk and from other gateways, in any order and any number of times, and still add up exactly.
package budget

import (
	"cmp"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
)

// Spent is a tenant's tokens on all gateways.
type Spent struct{ Today, ThisMonth int64 }

// Ledger holds all the counts that a gateway knows. Its methods are safe for concurrent use.
type Ledger struct {
	origin string

	mu       sync.Mutex
	byTenant map[string]*counts
	unshared map[string]bool // the tenants whose own count the cluster has yet to hear
	unsaved  bool
}

// counts are one tenant's.
type counts struct {
	byOrigin map[string]cluster.Spend
	sum      Spent
	sumDay   string // the day for which sum holds, or empty
}

// New returns an empty Ledger. Origin is the id of this process, which no other has had.
func New(origin string) *Ledger {
	return &Ledger{origin: origin, byTenant: map[string]*counts{}, unshared: map[string]bool{}}
}

// Origin returns the id of this process.
func (l *Ledger) Origin() string { return l.origin }

func dayOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

func monthOf(day string) string { return day[:min(len(day), len("2006-01"))] }

// on returns the part of a count that stands on a day.
func on(day string, s cluster.Spend) (spent Spent) {
	if s.Day == day {
		spent.Today = s.DayTokens
	}
	if monthOf(s.Day) == monthOf(day) {
		spent.ThisMonth = s.MonthTokens
	}
	return spent
}

func (l *Ledger) countsOf(tenant string) *counts {
	c := l.byTenant[tenant]
	if c == nil {
		c = &counts{byOrigin: map[string]cluster.Spend{}}
		l.byTenant[tenant] = c
	}
	return c
}

// set keeps a count, unless a later one is known.
func (l *Ledger) set(s cluster.Spend) {
	c := l.countsOf(s.Tenant)
	old := c.byOrigin[s.Origin]
	if cmp.Or(cmp.Compare(s.Day, old.Day), cmp.Compare(s.DayTokens, old.DayTokens)) <= 0 {
		return
	}
	before, after := on(c.sumDay, old), on(c.sumDay, s)
	c.sum.Today += after.Today - before.Today
	c.sum.ThisMonth += after.ThisMonth - before.ThisMonth
	c.byOrigin[s.Origin], l.unsaved = s, true
}

// Spend adds tokens that the tenant has used on this gateway.
func (l *Ledger) Spend(now time.Time, tenant string, tokens int64) {
	if tokens <= 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.countsOf(tenant).byOrigin[l.origin]
	day := max(dayOf(now), old.Day) // The clock may have been set back.
	spent := on(day, old)
	l.set(cluster.Spend{Origin: l.origin, Tenant: tenant, Day: day, DayTokens: spent.Today + tokens, MonthTokens: spent.ThisMonth + tokens})
	l.unshared[tenant] = true
}

// Merge takes counts from the disk or from another gateway.
func (l *Ledger) Merge(all []cluster.Spend) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range all {
		l.set(s)
	}
}

// Spent returns what the tenant has spent, as far as this gateway has heard.
func (l *Ledger) Spent(now time.Time, tenant string) Spent {
	day := dayOf(now)
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.countsOf(tenant)
	if c.sumDay != day {
		c.sum, c.sumDay = Spent{}, day
		for _, s := range c.byOrigin {
			part := on(day, s)
			c.sum.Today, c.sum.ThisMonth = c.sum.Today+part.Today, c.sum.ThisMonth+part.ThisMonth
		}
	}
	return c.sum
}

// All returns the counts of this month, and forgets earlier ones.
func (l *Ledger) All(now time.Time) (all []cluster.Spend) {
	month := monthOf(dayOf(now))
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.byTenant {
		for origin, s := range c.byOrigin {
			if monthOf(s.Day) < month {
				delete(c.byOrigin, origin)
			} else {
				all = append(all, s)
			}
		}
	}
	return all
}

// takeUnshared returns this gateway's counts that have changed since the last call.
func (l *Ledger) takeUnshared() (changed []cluster.Spend) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tenant := range l.unshared {
		if s, kept := l.byTenant[tenant].byOrigin[l.origin]; kept {
			changed = append(changed, s)
		}
	}
	clear(l.unshared)
	return changed
}

// swapUnsaved sets whether the disk lacks a change, and returns the earlier value.
func (l *Ledger) swapUnsaved(unsaved bool) (before bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before, l.unsaved = l.unsaved, unsaved
	return before
}
