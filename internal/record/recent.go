package record

import "sync"

// Kept is how many of the latest requests Recent holds. It holds as many of the latest misses besides.
const Kept = 4096

// Recent holds the requests that ended last. The zero value is empty.
type Recent struct {
	mu          sync.Mutex
	all, missed ring
}

type ring struct {
	requests [Kept]Request
	added    int
}

func (g *ring) add(r *Request) {
	g.requests[g.added%Kept] = *r
	g.added++
}

// collect appends the wanted requests with a number below before to found, the latest first, until it has limit.
func (g *ring) collect(found []Request, before, limit int, wanted func(*Request) bool) []Request {
	for i := g.added - 1; i >= max(0, g.added-Kept) && len(found) < limit; i-- {
		if r := &g.requests[i%Kept]; r.Number < before && wanted(r) {
			found = append(found, *r)
		}
	}
	return found
}

func (l *Recent) add(r *Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.Number = l.all.added + 1
	l.all.add(r)
	if r.Missed() {
		l.missed.add(r)
	}
}

// Latest returns up to limit of the wanted requests with a number below before, the latest first.
func (l *Recent) Latest(before, limit int, wanted func(*Request) bool) []Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest := l.all.added - Kept + 1
	return l.missed.collect(l.all.collect(nil, before, limit, wanted), min(before, oldest), limit, wanted)
}
