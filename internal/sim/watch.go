package sim

// Watcher is told what enters and leaves an engine's caches. It must not call the engine.
type Watcher interface {
	Stored(r *Request, blocks int) // So many of the request's leading blocks are on the GPU; some may have been there before.
	Evicted(id uint64)
	StoredOnHost(id uint64)
	EvictedFromHost(id uint64)
}

// Watch sets the engine's watcher. Call it before the first request.
func (e *Engine) Watch(w Watcher) {
	e.watcher, e.cache.evicted = w, w.Evicted
	e.host.stored, e.host.blocks.evicted = w.StoredOnHost, w.EvictedFromHost
}
