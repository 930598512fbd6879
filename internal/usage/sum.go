package usage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// Totals add up records.
type Totals struct {
	Requests, Prompt, Cached, Output int64
	Estimated                        int64 // requests whose tokens no replica reported
}

func (t *Totals) add(other Totals) {
	*t = Totals{t.Requests + other.Requests, t.Prompt + other.Prompt, t.Cached + other.Cached, t.Output + other.Output, t.Estimated + other.Estimated}
}

// grouping is a key that records can be summed by: one of their texts, or its beginning.
type grouping struct {
	name         string
	text, length int
}

var groupings = []grouping{
	{"tenant", tenantText, 0}, {"key", keyText, 0}, {"model", modelText, 0}, {"pool", poolText, 0}, {"precision", precisionText, 0},
	{"outcome", outcomeText, 0}, {"month", timeText, len("2006-01")}, {"day", timeText, len("2006-01-02")}, {"hour", timeText, len("2006-01-02T15")},
	{"time", timeText, 0}, {"id", idText, 0},
}

// Keys lists what records can be summed by.
func Keys() (names []string) {
	for _, g := range groupings {
		names = append(names, g.name)
	}
	return names
}

// Query says which records to sum, and how.
type Query struct {
	Dirs         []string
	By           []string  // of Keys
	Since, Until time.Time // Since is included and Until is not; zero is no bound
	Prices       Prices    // nil for none
}

// Row is the sum of the records that have the same Values for the query's keys.
type Row struct {
	Values []string
	Totals
	Cost float64
}

// Report is the answer to a Query.
type Report struct {
	By      []string
	Priced  bool
	Rows    []Row
	Damaged []Damage

	UnusedPrices []string // the models that have a price and no record
}

// separator cannot be in a JSON string that is still escaped.
const separator = "\x00"

// tally sums records by their model, which has the price, and then the query's keys.
type tally struct {
	query *Query
	by    []grouping
	sums  map[string]*Totals
	key   []byte
}

func (t *tally) take(l *line) error {
	if q := t.query; !q.Since.IsZero() || !q.Until.IsZero() {
		var at time.Time
		if at.UnmarshalText(l.texts[timeText]) != nil {
			return errDamaged
		}
		if at.Before(q.Since) || !q.Until.IsZero() && !at.Before(q.Until) {
			return nil
		}
	}
	t.key = append(t.key[:0], l.texts[modelText]...)
	for _, g := range t.by {
		text := l.texts[g.text]
		t.key = append(append(t.key, separator...), text[:cmp.Or(g.length, len(text))]...)
	}
	sum := t.sums[string(t.key)]
	if sum == nil {
		sum = new(Totals)
		t.sums[string(t.key)] = sum
	}
	sum.add(l.Totals)
	return nil
}

// Sum reads the files. Its memory grows with the rows of the report, not with the records.
func Sum(ctx context.Context, q Query) (*Report, error) {
	const maxReaders = 8
	var by []grouping
	for _, name := range q.By {
		i := slices.IndexFunc(groupings, func(g grouping) bool { return g.name == name })
		if i < 0 {
			return nil, fmt.Errorf("records cannot be summed by %q; use %s", name, strings.Join(Keys(), ", "))
		}
		by = append(by, groupings[i])
	}
	paths, err := findFiles(q.Dirs)
	if err != nil {
		return nil, err
	}
	tallies, damaged := make([]tally, min(runtime.GOMAXPROCS(0), maxReaders)), make([]Damage, len(paths))
	readers, ctx := errgroup.WithContext(ctx)
	for first := range tallies {
		tallies[first] = tally{query: &q, by: by, sums: map[string]*Totals{}}
		readers.Go(func() (err error) {
			for i := first; i < len(paths) && err == nil; i += len(tallies) {
				damaged[i], err = readFile(paths[i], tallies[first].take)
				err = cmp.Or(err, ctx.Err())
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	report := &Report{By: q.By, Priced: q.Prices != nil, Damaged: slices.DeleteFunc(damaged, func(d Damage) bool { return d.Lines == 0 })}
	sums := merge(tallies)
	report.UnusedPrices = unusedPrices(sums, q.Prices)
	report.Rows, err = rowsOf(sums, len(by), q.Prices)
	return report, err
}

func merge(tallies []tally) map[string]*Totals {
	all := tallies[0].sums
	for _, t := range tallies[1:] {
		for key, sum := range t.sums {
			if other := all[key]; other != nil {
				sum.add(*other)
			}
			all[key] = sum
		}
	}
	return all
}

func unescape(text string) string { return string(jsonscan.AppendUnescaped(nil, []byte(text))) }

func unusedPrices(sums map[string]*Totals, prices Prices) []string {
	unused := maps.Clone(prices)
	delete(unused, anyModel)
	for key := range sums {
		model, _, _ := strings.Cut(key, separator)
		delete(unused, unescape(model))
	}
	return slices.Sorted(maps.Keys(unused))
}

// rowsOf prices each model's part of a row, and adds the parts up.
func rowsOf(sums map[string]*Totals, keys int, prices Prices) ([]Row, error) {
	rows, indexOf := []Row{}, map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(sums)) {
		model, values, _ := strings.Cut(key, separator)
		i, seen := indexOf[values]
		if !seen {
			i, indexOf[values], rows = len(rows), len(rows), append(rows, Row{})
			for _, value := range strings.Split(values, separator)[:keys] {
				rows[i].Values = append(rows[i].Values, unescape(value))
			}
		}
		cost, err := prices.cost(unescape(model), *sums[key])
		if err != nil {
			return nil, err
		}
		rows[i].add(*sums[key])
		rows[i].Cost += cost
	}
	slices.SortFunc(rows, func(a, b Row) int { return slices.Compare(a.Values, b.Values) })
	return rows, nil
}
