package workload

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func generate(t *testing.T, name string, options Options) []Row {
	t.Helper()
	rows, err := Generate(name, options)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestRowsAreWellFormed(t *testing.T) {
	for _, name := range Names() {
		for _, options := range []Options{{Requests: 1, MaxContext: 256}, {Requests: 500, MaxContext: 256}, {Requests: 900, MaxContext: 50_000}} {
			rows := generate(t, name, options)
			if len(rows) != options.Requests {
				t.Fatalf("%s %+v: %d rows", name, options, len(rows))
			}
			for i, r := range rows {
				if r.Prompt < 1 || r.Output < 1 || r.Prompt+r.Output > options.MaxContext ||
					len(r.Blocks) != (r.Prompt+r.BlockSize-1)/r.BlockSize || r.Arrival < rows[max(0, i-1)].Arrival {
					t.Fatalf("%s %+v: row %d is %+v", name, options, i, r)
				}
			}
		}
	}
}

func TestSeedDecidesRows(t *testing.T) {
	for _, name := range Names() {
		rows := generate(t, name, Options{Seed: 1, Requests: 50})
		if !reflect.DeepEqual(rows, generate(t, name, Options{Seed: 1, Requests: 50})) {
			t.Errorf("%s: one seed gave two traces", name)
		}
		if reflect.DeepEqual(rows, generate(t, name, Options{Seed: 2, Requests: 50})) {
			t.Errorf("%s: two seeds gave one trace", name)
		}
	}
}

func TestRateAndReuse(t *testing.T) {
	leastReuse := map[string]float64{"chat": 0.5, "agents": 0.85, "tenants": 0.75, "documents": 0.35}
	for _, name := range Names() {
		rows := generate(t, name, Options{Requests: 8000, Rate: 2})
		seen := map[uint64]bool{}
		prompt, output, reused := 0, 0, 0
		for _, r := range rows {
			prompt, output = prompt+r.Prompt, output+r.Output
			for _, id := range r.Blocks[:r.Prompt/r.BlockSize] {
				if seen[id] {
					reused += r.BlockSize
				}
				seen[id] = true
			}
		}
		rate, reuse := float64(len(rows))/rows[len(rows)-1].Arrival.Seconds(), float64(reused)/float64(prompt)
		t.Logf("%s: %.2f/s, %d in, %d out, %.2f reusable", name, rate, prompt/len(rows), output/len(rows), reuse)
		if math.Abs(rate-2) > 0.3 || reuse < leastReuse[name] {
			t.Errorf("%s: %.2f requests a second, %.2f of prompt tokens reusable", name, rate, reuse)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]Options{"requests, not -1": {Requests: -1}, "NaN": {Rate: math.NaN()}, "context": {MaxContext: 9}} {
		if _, err := Generate("chat", options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", options, err)
		}
	}
	if _, err := Generate("chats", Options{}); err == nil || !strings.Contains(err.Error(), "agents") {
		t.Errorf("unknown name: %v", err)
	}
}

func TestLaterTurnsExtendTheText(t *testing.T) {
	prose, last := Prose{Scale: 0.9}, map[int]string{}
	rows := generate(t, "chat", Options{Requests: 200})
	for i, r := range rows {
		text := prose.Text(r, i)
		if !strings.HasPrefix(text, last[r.Session]) {
			t.Fatalf("row %d does not extend its session's text", i)
		}
		last[r.Session] = text
	}
	if len(last) > len(rows)/2 {
		t.Errorf("%d sessions in %d rows", len(last), len(rows))
	}
}

func TestTextHasTheRowsLength(t *testing.T) {
	for _, row := range []Row{{Prompt: 1000}, {Prompt: 1000, Blocks: []uint64{1}, BlockSize: 512}, {Prompt: 1000, Blocks: []uint64{1, 2, 3}, BlockSize: 512}} {
		text := Prose{}.Text(row, 0)
		if got := len(strings.Fields(text)) + strings.Count(text, "."); got != row.Prompt {
			t.Errorf("%+v: %d words and stops", row, got)
		}
	}
}

func TestUnsharedTextDiffers(t *testing.T) {
	bare, named := Row{Prompt: 20}, Row{Prompt: 20, Blocks: []uint64{0}, BlockSize: 64}
	texts := []string{Prose{}.Text(bare, 0), Prose{}.Text(bare, 1), Prose{}.Text(named, 0), Prose{Seed: 1}.Text(named, 0)}
	if slices.Sort(texts); len(slices.Compact(texts)) != 4 {
		t.Errorf("some texts are equal: %q", texts)
	}
}
