package admin

import (
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

type condition func(*record.Request) bool

// requestQuery is what /api/requests was asked for.
type requestQuery struct {
	limit, before int
	filters       [][]condition // A request must meet one condition of each.
}

func (q *requestQuery) wants(r *record.Request) bool {
	return !slices.ContainsFunc(q.filters, func(filter []condition) bool {
		return !slices.ContainsFunc(filter, func(meets condition) bool { return meets(r) })
	})
}

// parseQuery refuses what it does not know, since an ignored filter would give a wrong answer that looks right.
func parseQuery(raw string) (q requestQuery, err error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, fmt.Errorf("the query is malformed: %w", err)
	}
	q = requestQuery{limit: 50, before: math.MaxInt}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch name {
		case "limit":
			q.limit, err = parseNumber(name, values[name], record.Kept)
		case "before":
			q.before, err = parseNumber(name, values[name], math.MaxInt)
		default:
			err = q.addFilter(name, values[name])
		}
		if err != nil {
			return q, err
		}
	}
	return q, nil
}

func parseNumber(name string, values []string, most int) (int, error) {
	n, err := strconv.Atoi(values[0])
	if err != nil || n < 1 || n > most || len(values) > 1 {
		return 0, fmt.Errorf("%s must be one number from 1 to %d", name, most)
	}
	return n, nil
}

func (q *requestQuery) addFilter(name string, values []string) error {
	filter := make([]condition, len(values))
	for i, value := range values {
		var err error
		filter[i], err = conditionOf(name, value)
		if err != nil {
			return err
		}
	}
	q.filters = append(q.filters, filter)
	return nil
}

func conditionOf(name, value string) (condition, error) {
	switch name {
	case "tenant":
		return func(r *record.Request) bool { return r.Tenant == value }, nil
	case "model":
		return func(r *record.Request) bool { return r.Model == value }, nil
	case "pool":
		return func(r *record.Request) bool { return r.Placement.Pool == value }, nil
	case "outcome":
		outcomes := map[string]condition{}
		for _, outcome := range []timing.Outcome{timing.OK, timing.ClientError, timing.Cancelled, timing.Rejected, timing.Failed} {
			outcomes[string(outcome)] = func(r *record.Request) bool { return r.Outcome == outcome }
		}
		return choose(name, value, outcomes)
	case "only":
		if value == "" {
			return func(*record.Request) bool { return true }, nil
		}
		return choose(name, value, map[string]condition{
			"missed":    (*record.Request).Missed,
			"retried":   (*record.Request).Retried,
			"spilled":   func(r *record.Request) bool { return r.Placement.Spilled },
			"fell_back": func(r *record.Request) bool { return r.MeantFor != "" },
		})
	}
	return nil, fmt.Errorf("%.40q is no filter; use tenant, model, pool, outcome, only, limit or before", name)
}

func choose(name, value string, choices map[string]condition) (condition, error) {
	if chosen := choices[value]; chosen != nil {
		return chosen, nil
	}
	return nil, fmt.Errorf("%s must be one of %s", name, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
}
