package sim

import (
	"slices"
	"time"
)

// hostCache is a copy of finished requests' blocks in host memory, as with vLLM's KV offloading.
// It holds the GPU's blocks too, so the two sizes do not add up.
type hostCache struct {
	blocks   cache
	perToken float64       // milliseconds to restore one
	linkFree time.Duration // restores take turns on the link to the GPU
	slots    []slot
	stored   func(id uint64) // nil unless the engine is watched
}

// match counts the leading ids that the host holds.
func (h *hostCache) match(ids []uint64) int {
	h.slots, _ = h.blocks.match(h.slots[:0], ids)
	return len(h.slots)
}

// store keeps as much of a prefix as fits, so that its end is evicted before its start.
func (h *hostCache) store(ids []uint64, blockSize int) {
	ids = ids[:min(len(ids), h.blocks.capacity/blockSize)]
	known := h.match(ids)
	for _, s := range h.slots {
		h.blocks.pin(s)
	}
	for _, id := range ids[known:] {
		h.blocks.take(blockSize)
		h.slots = append(h.slots, h.blocks.share(id, blockSize))
		if h.stored != nil {
			h.stored(id)
		}
	}
	for _, s := range slices.Backward(h.slots) {
		h.blocks.unpin(s)
	}
}

// restore begins to copy tokens to the GPU, beside the engine's steps, and returns when the copy ends.
func (h *hostCache) restore(now time.Duration, tokens int) time.Duration {
	h.linkFree = max(h.linkFree, now) + milliseconds(h.perToken*float64(tokens))
	return h.linkFree
}
