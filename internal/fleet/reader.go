package fleet

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
)

// reader reads a live replica's metrics and models, and remembers the last of each.
type reader struct {
	client  *client
	scraper *scraper
	log     *slog.Logger

	seen    bool // it has been alive before
	last    scrape
	listing Listing
	models  []Model

	paused, cannotPause bool

	warnedOfKV, warnedOfListing bool
}

// scrape fills in a Report's load. died says that the replica was found dead since the last call.
func (r *reader) scrape(died bool) Report {
	var now scrape
	err := r.client.get("/metrics", func(page []byte) (err error) {
		now, err = r.scraper.read(page)
		return err
	})
	// A replica that was dead has restarted, unless its start time proves otherwise.
	startsKnown := now.started.Known && r.last.started.Known
	restarted := r.seen && (!now.sameProcessAs(r.last) || died && !startsKnown)
	r.seen = true
	switch {
	case err == nil:
		r.last = now
	case restarted:
		r.last = scrape{cache: r.last.cache}
	}
	r.askIfPaused(restarted)
	if !now.load.KVUsage.Known && !r.warnedOfKV {
		r.warnedOfKV = true
		cause := "/metrics has no " + kvUsage + "; is --disable-log-stats set?"
		if err != nil {
			cause = err.Error()
		}
		r.log.Warn("KV usage is unknown, so routing relies on the router's own counts", "cause", cause)
	}
	return Report{Restarted: restarted, Load: now.load, Engines: now.engines, Adapters: now.adapters, ScrapeErr: err}
}

// askIfPaused reads /is_paused, since a pause shows in no metric. Only a replica that can be paused has that route,
// so a process that refuses it is not asked again.
func (r *reader) askIfPaused(restarted bool) {
	if restarted {
		r.paused, r.cannotPause = false, false
	}
	if r.cannotPause {
		return
	}
	err := r.client.get("/is_paused", func(page []byte) error {
		var state struct {
			Paused bool `json:"is_paused"`
		}
		r.cannotPause = json.Unmarshal(page, &state) != nil
		r.paused = state.Paused
		return nil
	})
	if status, _ := errors.AsType[statusError](err); status/100 == 4 {
		r.paused, r.cannotPause = false, true
	}
}

// list reports whether the replica gave a definite answer.
func (r *reader) list() bool {
	err := r.client.get("/v1/models", func(page []byte) error {
		models, err := parseModels(page)
		if err == nil {
			r.listing, r.models = Listed, models
		}
		return err
	})
	status, _ := errors.AsType[statusError](err)
	guarded := status == http.StatusUnauthorized || status == http.StatusForbidden
	problem := "cannot read the replica's models"
	switch {
	case guarded && r.client.authorization == "":
		r.listing, r.models = Locked, nil
		problem = "the replica lists its models only for a key; set the pool's api_key to route by model and context limit"
	case guarded:
		r.listing, r.models = KeyRefused, nil
		problem = "the replica refuses the pool's api_key"
	}
	if err != nil && !r.warnedOfListing {
		r.log.Warn(problem, "cause", err)
	}
	r.warnedOfListing = err != nil
	return err == nil || guarded
}
