package usage

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
)

const sampleName = "usage-20300131T000000Z-SAMPLE-1.jsonl"

func sample(t testing.TB) string {
	data, err := os.ReadFile("testdata/" + sampleName)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// sum returns the rows as CSV, without the heading.
func sum(t *testing.T, q Query) (string, []Damage) {
	t.Helper()
	var out strings.Builder
	report, err := Sum(context.Background(), q) // It may be called in a bubble that t is outside of.
	if err != nil || report.WriteCSV(&out) != nil {
		t.Fatal(err)
	}
	_, rows, _ := strings.Cut(strings.TrimSpace(out.String()), "\n")
	return rows, report.Damaged
}

func TestTheSampleIsSummedByAnyKey(t *testing.T) {
	february := time.Date(2030, 2, 1, 0, 0, 0, 0, time.UTC)
	for want, q := range map[string]Query{
		"3,2000,1024,100,1": {},
		"2030-01,search,2,2000,1024,100,1\n2030-02,,1,0,0,0,0":             {By: []string{"month", "tenant"}},
		"next,fp8,cancelled,1,800,0,20,1\nstable,bf16,ok,1,1200,1024,80,0": {By: []string{"pool", "precision", "outcome"}, Until: february},
		"\"a\"\"b\",2bb80d537b1d,1,800,0,20,1\nc,,1,0,0,0,0":               {By: []string{"id", "key"}, Since: february.Add(-time.Second)},
		",1,0,0,0,0,0.000000\nllama,2,2000,1024,100,1,1.378400":            {By: []string{"model"}, Prices: Prices{"llama": {1000, 100, 3000}}},
	} {
		q.Dirs = []string{"testdata"}
		if got, _ := sum(t, q); got != want {
			t.Errorf("%+v: got\n%s", q, got)
		}
	}
	if _, err := Sum(t.Context(), Query{Dirs: []string{"testdata"}, Prices: Prices{"other": {}}}); !strings.Contains(fmt.Sprint(err), `"llama" has no price`) {
		t.Errorf("got %v", err)
	}
}

func packed(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestTheFullerCopyCountsThoughItIsOlder(t *testing.T) {
	clean, compressed := sample(t), sampleName+".gz"
	for _, c := range []struct{ fuller, plain, packed string }{
		{sampleName, clean, packed(clean[:300])}, {sampleName, clean, packed(clean)[:40]}, {compressed, clean[:300], packed(clean)},
	} {
		dir := folderWith(t, map[string]string{sampleName: c.plain, compressed: c.packed})
		if err := os.Chtimes(filepath.Join(dir, c.fuller), time.Time{}, time.Unix(1, 0)); err != nil {
			t.Fatal(err)
		}
		if got, _ := sum(t, Query{Dirs: []string{dir}}); got != "3,2000,1024,100,1" {
			t.Errorf("%s is fuller: got %s", c.fuller, got)
		}
	}
}

func TestOnlyAPriceWithoutRecordsIsUnused(t *testing.T) {
	report, err := Sum(t.Context(), Query{Dirs: []string{"testdata"}, Prices: Prices{"llama": {}, "lama": {}, "*": {}}})
	if err != nil || fmt.Sprint(report.UnusedPrices) != "[lama]" {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestDamageAndCopiesSpoilNothing(t *testing.T) {
	clean := sample(t)
	for name, c := range map[string]struct {
		files   map[string]string
		damaged int
	}{
		"a torn end":          {map[string]string{sampleName: clean + clean[:90]}, 1},
		"a torn start":        {map[string]string{sampleName: clean[:90] + clean}, 1},
		"zeros after a crash": {map[string]string{sampleName: strings.Repeat("\x00", 3*maxLine+7) + clean}, 1},
		"saved on Windows":    {map[string]string{"renamed.jsonl": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n")}, 0},
		"an earlier copy":     {map[string]string{"a/" + sampleName: clean[:300], "b/" + sampleName: clean}, 0},
		"a compressed copy":   {map[string]string{sampleName: clean, sampleName + ".gz": packed(clean)}, 0},
		"compressed":          {map[string]string{sampleName + ".gz": packed(clean)}, 0},
		"a member from later": {map[string]string{sampleName: strings.ReplaceAll(clean, `"id"`, `"more":[{}],"id"`)}, 0},
	} {
		dir := folderWith(t, c.files)
		if got, damaged := sum(t, Query{Dirs: []string{dir, dir}}); got != "3,2000,1024,100,1" || len(damaged) != c.damaged {
			t.Errorf("%s: got %s, and the damage %v", name, got, damaged)
		}
	}
	later := folderWith(t, map[string]string{sampleName: `{"v":2}`})
	if _, err := Sum(t.Context(), Query{Dirs: []string{later}}); !strings.Contains(fmt.Sprint(err), ":1: the record has version 2") {
		t.Errorf("got %v", err)
	}
}

func TestNoCellIsAFormula(t *testing.T) {
	for want, text := range map[string]string{"'=1+1": "=1+1", "' +1": " +1", "'@a": "@a", "'-1": "-1", "a;'=1": "a;=1", "\ufffd=1": "\t=1", "a-b": "a-b"} {
		if got := inert(text); got != want {
			t.Errorf("%q becomes %q", text, got)
		}
	}
}

// runWriter gives the test a function that adds records, and then lets a second pass.
func runWriter(t *testing.T, settings config.Usage, test func(w *Writer, add func(n int), log func() string)) {
	synctest.Test(t, func(t *testing.T) {
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		defer log.Close()
		w, err := Open(settings, "A", slog.New(slog.NewTextHandler(log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go w.Run(ctx)
		test(w, func(n int) {
			for range n {
				w.Add(&Record{Time: time.Now(), ID: strings.Repeat("x", 4096), Tenant: "a\n\"é", Prompt: 2, Output: 1})
			}
			time.Sleep(time.Second)
			synctest.Wait()
		}, func() string {
			text, _ := os.ReadFile(log.Name())
			return string(text)
		})
	})
}

func TestFilesRotateAndExpire(t *testing.T) {
	old := "usage-19990101T000000Z-B-1.jsonl"
	dir := folderWith(t, map[string]string{old: sample(t), "notes.txt": ""})
	for _, name := range []string{old, "notes.txt"} {
		_ = os.Chtimes(filepath.Join(dir, name), time.Unix(0, 0), time.Unix(0, 0))
	}
	runWriter(t, config.Usage{Dir: dir, Keep: day, FileSize: 10_000}, func(w *Writer, add func(int), _ func() string) {
		add(3)
		add(1)
		add(1)
		w.files.began = w.files.began.Add(-day)
		add(1)
		if got, _ := sum(t, Query{Dirs: []string{dir}, By: []string{"tenant"}}); got != "\"a\ufffd\"\"é\",6,12,0,6,0" {
			t.Errorf("got %s", got)
		}
		if files, _ := os.ReadDir(dir); len(files) != 4 || files[0].Name() != "notes.txt" {
			t.Errorf("the folder has %v", files)
		}
	})
}

func TestRecordsGoOnInANewFileWhenTheirsIsReplaced(t *testing.T) {
	dir := t.TempDir()
	runWriter(t, config.Usage{Dir: dir}, func(w *Writer, add func(int), _ func() string) {
		name := w.files.file.Name()
		if err := errors.Join(os.Remove(name), os.WriteFile(name, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		add(3)
		if got, _ := sum(t, Query{Dirs: []string{dir}}); !strings.HasPrefix(got, "3,") {
			t.Errorf("got %s", got)
		}
	})
}

func TestADiskThatFailsIsLoudAndLosesOnlyWhatMemoryCannotHold(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "usage")
	runWriter(t, config.Usage{Dir: dir}, func(w *Writer, add func(int), log func() string) {
		if err := errors.Join(os.RemoveAll(dir), os.WriteFile(dir, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		add(5000)
		add(5000)
		health := w.Health()
		if health.Err == nil || health.Lost == 0 || strings.Count(log(), "level=ERROR") != 1 {
			t.Errorf("the health is %v, and the log has: %s", health, log())
		}
		_ = os.Remove(dir)
		add(0)
		if got, _ := sum(t, Query{Dirs: []string{dir}}); !strings.HasPrefix(got, fmt.Sprint(10000-health.Lost, ",")) || w.Health().Err != nil {
			t.Errorf("after %d were lost, got %s and %v", health.Lost, got, w.Health())
		}
	})
}

func FuzzALineIsReadOrRefused(f *testing.F) {
	for text := range strings.Lines(sample(f)) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l, sums := new(line), tally{query: new(Query), by: groupings, sums: map[string]*Totals{}}
		if l.parse(data) != nil || sums.take(l) != nil {
			return
		}
		if rows, err := rowsOf(sums.sums, len(groupings), nil); err != nil || len(rows) != 1 || rows[0].Prompt < 0 {
			t.Errorf("got %v, %v", rows, err)
		}
	})
}
