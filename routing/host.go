package routing

const (
	// assumedHostSize is the GPU caches that a host cache of unknown size is taken to hold. Too large a guess fails a
	// restore and is corrected at once. Too small a one is found out only by chance.
	assumedHostSize = 8
	// largestHostSize, in GPU caches, bounds the memory that an index of unknown size can take.
	largestHostSize = 64

	// A restore that comes true from some depth of the cache suggests hostGrowth times that depth. More finds the size
	// sooner, and then fails more restores just beyond it.
	hostGrowth = 1.1
	// A restore that fails moves the size by hostShrink of the way to its depth. More corrects a wrong size sooner,
	// and lets a miss with another cause undo a right one.
	hostShrink = 0.5
	// clearShare of a prompt must depend on the host cache for its hit to say anything of the size. Less would take
	// errors in estimated tokens for evidence.
	clearShare = 0.15
)

// hostCache indexes a replica's cache in host memory, and learns its size from what the replica finds there.
type hostCache struct {
	*prefixTree
	size  float64 // tokens
	limit float64 // which only a hit on what the index had forgotten can raise
}

func newHostCache(gpuSize, reported float64) *hostCache {
	if reported > 0 {
		return &hostCache{newPrefixTree(), reported, reported}
	}
	return &hostCache{newPrefixTree(), assumedHostSize * gpuSize, largestHostSize * gpuSize}
}

// depth is how many tokens the cache must hold to still have n: its own, and all that were used since.
func (h *hostCache) depth(n *run) float64 {
	depth := h.tokens
	for older := h.idle.next; older != n && older != &h.idle; older = older.next {
		depth -= older.tokens
	}
	return depth
}

// learnHostSize compares what the replica found in its caches with what was expected.
func (p *replica) learnHostSize(e expectation, found float64) {
	margin := clearShare*e.prompt + largestBlock
	host := p.cache.host
	switch {
	case host == nil:
	case e.forgotten > margin && found > e.promised+e.forgotten*hitTolerance:
		host.size = min(max(host.size, p.capacity())*hostGrowth, max(host.limit, largestHostSize*p.capacity()))
		host.limit = max(host.limit, host.size)
	case e.restore <= margin:
	case found > e.promised-e.restore*(1-hitTolerance):
		host.size = max(host.size, min(e.depth*hostGrowth, host.limit))
	default:
		size := min(host.size, host.tokens)
		host.size = size - hostShrink*max(size-e.depth/hostGrowth, 0)
	}
}
