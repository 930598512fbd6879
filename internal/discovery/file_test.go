package discovery

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/address"
)

// show writes an answer on one line.
func show(endpoints []Endpoint, err error) string {
	var parts []string
	for _, e := range endpoints {
		standing := map[Standing]string{Unready: "unready", Terminating: "terminating"}[e.Standing]
		parts = append(parts, strings.Join(strings.Fields(fmt.Sprintln(e.URL, e.Name, e.Instance, standing)), " "))
	}
	if err != nil {
		parts = append(parts, "error: "+err.Error())
	}
	return strings.Join(parts, ", ")
}

// expect compares whole lists, and errors by their beginning.
func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want && (!strings.Contains(want, "error:") || !strings.HasPrefix(got, want)) {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	const both = "http://a:1, http://b:2"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a:1\r\nb:2\r\n")
	var many strings.Builder
	for i := range maxFileLines + 1 {
		fmt.Fprintf(&many, "a:%d\n", i+1)
	}
	for text, want := range map[string]string{
		"http://a:1\nb:2":                      both,
		"\ufeffa:1\r\n\r\n  b:2\u00a0\r\n":     both,
		"a:1\rb:2\r\x1a":                       both,
		wide:                                   both,
		"# caf\xe9\na:1 # rack 4\n#c:3\nb:2\n": both,
		"HTTP://A:1/v1/\nb:2/\na:1\n":          both,
		"[2001:db8::1]:1\nhttps://b\n":         "http://[2001:db8::1]:1, https://b",
		"# none\n":                             "",
		" \n":                                  "error: it is empty",
		"a:1\n\x00\x00":                        "error: it is not text",
		"a:1\nhttp://b:":                       `error: line 2: "http://b:" is not a URL`,
		"replicas\na:1\n":                      `error: line 1: "replicas" must be one URL or host:port`,
		"http://a:1, http://b:2":               `error: line 1: "http://a:1, http://b:2" must be one URL or host:port`,
		"'a:1":                                 `error: line 1: "'a:1" must be one URL or host:port`,
		"http://me:canary@a:1":                 `error: line 1: "http://…a:1" must have no user`,
		"http://me:can#ary@a:1":                `error: line 1: "http://…a:1" must have no user`,
		strings.Repeat("#\n", 1<<20):           "error: the file is over 1 MiB",
		many.String():                          "error: it lists more than 4096",
	} {
		f := file{path: filepath.Join(t.TempDir(), "list"), scheme: "http"}
		must(t, os.WriteFile(f.path, []byte(text), 0o600))
		expect(t, fmt.Sprintf("%.60q", text), show(f.list(f.read())), want)
	}
	expect(t, "with TLS", show(parseList("a:1", "https")), "https://a:1")
	expect(t, "plain, with TLS", show(parseList("http://a:1", "https")), `error: line 1: "http://a:1" would not use the pool's tls`)
}

func FuzzList(f *testing.F) {
	f.Add("# fleet\r\nhttp://a:1/v1\n[::1]:2\n")
	f.Add("_http._tcp.a")
	f.Fuzz(func(t *testing.T, text string) {
		endpoints, _ := parseList(text, "http")
		for _, e := range endpoints {
			if _, err := address.Of(e.URL); err != nil || e.Origin().Host == "" {
				t.Errorf("%q was accepted: %v", e.URL, err)
			}
		}
		if q, err := address.ParseQuery(text); err == nil && !address.IsHost(q.Name) {
			t.Errorf("%+v was accepted", q)
		}
	})
}

func TestAFileIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, log := t.TempDir(), new(bytes.Buffer)
		at := func(name string) string { return filepath.Join(dir, name) }
		write := func(name, text string) { must(t, os.WriteFile(at(name), []byte(text), 0o600)) }
		logger := slog.New(slog.NewTextHandler(log, nil))
		feed := Follow(t.Context(), New(config.Pool{File: at("list")}, logger), nil, logger, func() {})
		after := func(wait time.Duration, what, want string) {
			t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			expect(t, what, show(feed.Latest()), want)
		}
		after(time.Second, "missing", "error: open ")
		write("list", "a:8000\n")
		after(time.Second, "created", "http://a:8000")
		write("list", "b:80")
		after(fileInterval, "half written", "http://a:8000")
		write("list", "b:8000\n")
		after(time.Second, "finished", "http://b:8000")
		write("list", "")
		after(time.Minute, "truncated", "http://b:8000, error: it is empty")
		write("list", "c")
		after(time.Minute, "wrong", "http://b:8000, error: line 1")

		// As the kubelet updates a ConfigMap.
		must(t, os.Symlink("..data/list", at("link")))
		must(t, os.Rename(at("link"), at("list")))
		for _, version := range []string{"c", "d"} {
			must(t, os.Mkdir(at(version), 0o700))
			write(version+"/list", version+":1\n")
			must(t, os.Symlink(version, at("link")))
			must(t, os.Rename(at("link"), at("..data")))
			after(time.Second, "swapped", "http://"+version+":1")
		}
		write("d/list", "# none\n")
		after(time.Second, "emptied", "")
		if n := strings.Count(log.String(), "discovery fails"); n != 3 {
			t.Errorf("three mistakes were logged %d times:\n%s", n, log)
		}
	})
}
