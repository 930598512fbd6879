package dataset

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func write(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readAll(t testing.TB, content string) (items []Item, err error) {
	t.Helper()
	f, err := Open(write(t, content), TraceOptions{})
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	for item, err := range f.Items {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

const (
	azure    = "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-31 10:00:00.5,600,7\n2024-01-31 10:00:02,1200,9\n"
	mooncake = `{"timestamp": 500, "input_length": 600, "output_length": 7, "hash_ids": [0, 1]}` + "\n" +
		`{"timestamp": 2000, "input_length": 1200, "output_length": 9, "hash_ids": [0, 2, 1]}` + "\n"
)

func TestTracesAsPeopleSaveThem(t *testing.T) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write([]byte(mooncake))
	_ = zipper.Close()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(azure)
	for name, content := range map[string]string{
		"Azure":      azure,
		"Mooncake":   mooncake,
		"BurstGPT":   "Timestamp,Model,Request tokens,Response tokens\n5,GPT-4,600,7\n6,GPT-4,10,0\n6.5,ChatGPT,1200,9\n",
		"gzip":       zipped.String(),
		"UTF-16":     wide,
		"BOM, CRLF":  "\ufeff" + strings.ReplaceAll(mooncake, "\n", "\r\n"),
		"CR":         strings.ReplaceAll(azure, "\n", "\r"),
		"title":      "Export, January\n\n" + strings.ReplaceAll(strings.ToLower(azure), ",", "; ") + ";;\n",
		"array":      "// traffic\n[" + strings.Replace(mooncake, "\n", ",\n", 1) + "]",
		"text":       strings.NewReplacer("600", `"600"`, "1200", "1.2e3").Replace(mooncake),
		"Unix time":  strings.NewReplacer("500", "1700000000.5", "2000", "1700000002").Replace(mooncake),
		"Unix ms":    "timestamp,input_length,output_length\n1700000000500,600,7\n1700000002000,1200,9",
		"unsorted":   "timestamp\tinput_tokens\toutput_tokens\n9.5\t1200\t9\n8\t600\t7",
		"time zones": "timestamp,input_length,output_length\n2024-01-31T10:00:00.5Z,600,7\n2024-01-31T11:00:02+01:00,1200,9",
	} {
		rows, _, err := ReadTrace(write(t, content), 0)
		var got []string
		for _, r := range rows {
			got = append(got, fmt.Sprint(r.Arrival, r.Prompt, r.Output))
		}
		if want := []string{"0s 600 7", "1.5s 1200 9"}; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestBlockIDsStandForTheirPrefix(t *testing.T) {
	rows, _, err := ReadTrace(write(t, mooncake), 0)
	if err != nil {
		t.Fatal(err)
	}
	if a, b := rows[0].Blocks, rows[1].Blocks; a[0] != b[0] || a[1] == b[1] || a[1] == b[2] || rows[0].BlockSize != 512 {
		t.Errorf("got %+v", rows)
	}
}

func TestTextFormats(t *testing.T) {
	items, err := readAll(t, `{"prompt": "a {", "output_tokens": 5}
		{"turns": ["a", "b"]}
		{"messages": [{"role": "user", "content": "a"}], "max_tokens": 3}
		{"custom_id": "1", "url": "/v1/completions", "body": {"prompt": "a"}}
		{"url": "/v1/embeddings", "body": {"input": "a"}}
		{"prompt": ""}`)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, i := range items {
		got = append(got, fmt.Sprint(i.Line, i.Turns, i.Output, len(i.Body), i.Chat(), i.Skip != ""))
	}
	want := []string{"1 [a {] 5 0 false false", "2 [a b] 0 0 false false", "3 [] 0 2 true false", "4 [] 0 1 false false", "5 [] 0 0 false true", "6 [] 0 0 false true"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
	items, err = readAll(t, `[{"conversations": [{"from": "gpt", "value": "stray"}, {"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]}]`)
	if err != nil || fmt.Sprint(items[0].Turns, items[0].Answers) != "[q] [a]" {
		t.Errorf("got %+v, %v", items, err)
	}
}

func TestBrokenRowsNameTheirLine(t *testing.T) {
	for content, want := range map[string]string{
		"":                                      "has no rows",
		"PAR1":                                  "Parquet",
		`{"words": "a"}`:                        "line 1: unknown format",
		`{"prompt": "a"}` + "\n\n" + `{"prompt`: "line 3: broken JSON",
		`{"prompt": "a"}` + "\n" + `{"prompt": 4}`:                                      `line 2: "prompt" must be`,
		`{"prompt": "a"}` + "\nhello":                                                   "line 2: a row must be",
		`[{"prompt": "a"},`:                                                             "cut short",
		"{\"prompt\": \"caf\xe9\"}":                                                     "not UTF-8",
		azure + "2024-01-31 10:00:03,n/a,1":                                             `line 4: the input length is "n/a"`,
		azure + "2024-01-31 10:00:03,1.000,1":                                           "ambiguous",
		azure + "2024-01-31 10:00:03,1,234,1":                                           "4 cells",
		azure + "01/02/2024 10:00:03,1,1":                                               "year-first",
		azure + "2024-01-31 10:00:03,1e12,1":                                            "whole number",
		`{"timestamp": null, "input_length": 1, "output_length": 1}`:                    "the timestamp",
		`{"timestamp": 0, "input_length": 48, "output_length": 1, "hash_ids": [1,2,3]}`: "chunk-hash-size",
	} {
		if _, err := readAll(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func TestFarOutOfOrderIsRefused(t *testing.T) {
	_, err := readAll(t, "timestamp,input_length,output_length\n"+strings.Repeat("9,1,1\n", sortWindow+1)+"1,1,1")
	if err == nil || !strings.Contains(err.Error(), "sort the file") {
		t.Errorf("got %v", err)
	}
}

func TestFetchChecksAndCaches(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(azure)) }))
	defer server.Close()
	p := Published{"sample", "sample.csv", server.URL, fmt.Sprintf("%x", sha256.Sum256([]byte(azure)))}
	other, dir := p, t.TempDir()
	other.SHA256 = "0"
	fetch := func(p Published, dir, want string) {
		t.Helper()
		if _, err := p.Fetch(t.Context(), dir); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	fetch(other, dir, "wrong SHA-256")
	fetch(p, dir, "<nil>")
	server.Close()
	fetch(p, dir, "<nil>")
	fetch(other, dir, "not the published")
	fetch(p, t.TempDir(), server.URL)
}

func FuzzItems(f *testing.F) {
	for _, seed := range []string{azure, mooncake, `[{"conversations":[]}]`, `{"messages":[],"prompt":null}`, `{"body":{"messages":1}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		items, _ := readAll(t, content)
		last := time.Duration(0)
		for _, item := range slices.DeleteFunc(items, func(i Item) bool { return i.Skip != "" }) {
			if item.Arrival < last || item.Prompt < 0 || item.Output < 0 || item.Line < 1 {
				t.Fatalf("got %+v", item)
			}
			last = item.Arrival
		}
	})
}
