package record

import "sync"

// Kept is how many requests Recent holds.
const Kept = 4096

// Recent holds the requests that ended last. The zero value is empty.
type Recent struct {
	mu    sync.Mutex
	ring  [Kept]Request
	added int
}

func (l *Recent) add(r *Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ring[l.added%Kept] = *r
	l.added++
}

// Latest returns up to limit of the wanted requests, the latest first.
func (l *Recent) Latest(limit int, wanted func(*Request) bool) (found []Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := l.added - 1; i >= max(0, l.added-Kept) && len(found) < limit; i-- {
		if r := &l.ring[i%Kept]; wanted(r) {
			found = append(found, *r)
		}
	}
	return found
}
