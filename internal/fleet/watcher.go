package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/resources"
)

// Target is a replica.
type Target struct {
	URL    string // scheme://host[:port][/path]
	APIKey string // sent with every request
}

// Options tune a Watcher. Every field has a default.
type Options struct {
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	TLS      *tls.Config
	Logger   *slog.Logger
	Interval time.Duration // between polls; 1 s
	Timeout  time.Duration // for one page, connecting included; 2 s
}

// Watcher polls one replica at intervals.
type Watcher struct {
	stopped <-chan struct{}
	client  *client
	refresh chan struct{}
	relist  atomic.Bool // read the models at the next poll
	died    atomic.Bool // a probe has found it dead since the last scrape

	probing sync.Mutex
	current *probe // nil between probes
	latest  *probe // the last that ended

	reporting sync.Mutex
	report    func(Report)
	known     Report // the last poll, whose models and cache a lone probe repeats
}

// probe is one request for /health, shared by all who wait for it.
type probe struct {
	done      chan struct{}
	health    Health
	err       error
	void      bool // The gateway's own overload made it fail, so it is not reported, and the health is that of the probe before.
	published sync.Once
}

// Watch polls target at once, and then at intervals until ctx ends.
// Calls of report never overlap; it must return soon, and must not call ProbeNow.
func Watch(ctx context.Context, target Target, options Options, report func(Report)) *Watcher {
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	options.Interval = cmp.Or(options.Interval, time.Second)
	options.Timeout = cmp.Or(options.Timeout, 2*time.Second)
	w := &Watcher{stopped: ctx.Done(), client: newClient(ctx, target, options), refresh: make(chan struct{}, 1), report: report}
	w.relist.Store(true)
	r := &reader{client: w.client, scraper: newScraper(), log: cmp.Or(options.Logger, slog.Default())}
	// Each replica has its own place in the interval, so that a fleet's scrapes do not come together.
	offset := time.Duration(xxh3.HashString(target.URL) % uint64(options.Interval))
	go w.run(r, options.Interval, offset)
	return w
}

// ProbeNow reports whether the replica is alive, by a probe that begins after the call or fails during it.
// Concurrent callers share probes. The probe's Report has been delivered when it returns.
// If ctx or the watch ends first, the answer is false.
func (w *Watcher) ProbeNow(ctx context.Context) (alive bool) {
	for first := true; ; first = false {
		p, own := w.joinProbe()
		select {
		case <-p.done:
		case <-ctx.Done():
			return false
		case <-w.stopped:
			return false
		}
		if own || !first || p.health != Alive {
			if !p.void {
				p.published.Do(func() { w.publish(nil) })
			}
			return p.health == Alive
		}
	}
}

// Refresh has the models read again soon. It does not block.
func (w *Watcher) Refresh() {
	w.relist.Store(true)
	select {
	case w.refresh <- struct{}{}:
	default:
	}
}

func (w *Watcher) run(r *reader, interval, offset time.Duration) {
	const pollsPerListing = 5
	defer w.client.host.CloseIdleConnections()
	origin := time.Now().Add(offset - interval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for polls := 1; ; polls++ {
		w.poll(r)
		if polls%pollsPerListing == 0 {
			w.relist.Store(true)
		}
		// The pause keeps a flood of Refresh calls from becoming a flood of scrapes.
		timer.Reset(interval / 10)
		select {
		case <-timer.C:
		case <-w.stopped:
			return
		}
		timer.Reset(interval - time.Since(origin)%interval)
		select {
		case <-timer.C:
		case <-w.refresh:
		case <-w.stopped:
			return
		}
	}
}

func (w *Watcher) poll(r *reader) {
	p, _ := w.joinProbe()
	<-p.done
	if p.void {
		return
	}
	var seen Report
	if p.health == Alive {
		seen = r.scrape(w.died.Swap(false))
		if w.relist.Swap(false) || seen.Restarted {
			if !r.list() {
				w.relist.Store(true)
			}
		}
	}
	seen.Listing, seen.Models, seen.Cache = r.listing, r.models, r.last.cache
	seen.Paused = r.paused || r.last.asleep
	w.publish(&seen)
}

// joinProbe returns the probe under way, or begins one of the caller's own.
func (w *Watcher) joinProbe() (p *probe, own bool) {
	w.probing.Lock()
	defer w.probing.Unlock()
	if w.current != nil {
		return w.current, false
	}
	p = &probe{done: make(chan struct{})}
	w.current = p
	go func() {
		defer close(p.done)
		p.health, p.err = w.client.health()
		w.probing.Lock()
		defer w.probing.Unlock()
		w.current = nil
		if w.latest != nil && errors.Is(p.err, resources.ErrOverloaded) {
			p.health, p.void = w.latest.health, true
			return
		}
		if p.health != Alive {
			w.relist.Store(true)
		}
		if p.health == Dead {
			w.died.Store(true)
		}
		w.latest = p
	}()
	return p, true
}

// publish reports a poll, or a lone probe if seen is nil. Health is always that of the latest probe,
// so that a slow scrape cannot bring back a replica that was found dead in the meantime.
func (w *Watcher) publish(seen *Report) {
	w.reporting.Lock()
	defer w.reporting.Unlock()
	report := Report{ProbeOnly: true, Listing: w.known.Listing, Models: w.known.Models, Cache: w.known.Cache, Paused: w.known.Paused}
	if seen != nil {
		report = *seen
		report.ModelsChanged = seen.Listing != w.known.Listing || !sameModels(seen.Models, w.known.Models)
		w.known = report
	}
	w.probing.Lock()
	report.Health, report.Err = w.latest.health, w.latest.err
	w.probing.Unlock()
	select {
	case <-w.stopped:
	default:
		w.report(report)
	}
}
