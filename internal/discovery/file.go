package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kvrouter/kvrouter/internal/address"
	"github.com/kvrouter/kvrouter/internal/textfile"
)

const (
	fileInterval = 500 * time.Millisecond
	maxFileMiB   = 1
	maxFileLines = 4096 // that name a replica
)

// A comment needs a space before it, or the part of a password before a # would be shown as a wrong line.
var comment = regexp.MustCompile(`(^|[\s\pZ])#.*`)

// file is a list with a replica on each line. Reading it at intervals sees every way of changing it, on every file system.
type file struct{ path, scheme string }

// reading is a file's text, or why it has none.
type reading struct{ text, problem string }

// Run accepts a change once two readings in a row agree, so that a file is not taken while it is being written.
func (f file) Run(ctx context.Context, report func([]Endpoint, error)) {
	told := f.read()
	report(f.list(told))
	for last := told; pause(ctx, fileInterval); {
		now := f.read()
		if now == last && now != told {
			told = now
			report(f.list(now))
		}
		last = now
	}
}

func (f file) read() reading {
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() { // opening a pipe would block
		return reading{problem: "it is not a regular file"}
	}
	opened, err := os.Open(f.path)
	if err != nil {
		return reading{problem: err.Error()}
	}
	defer opened.Close()
	data, err := textfile.ReadAll(opened, maxFileMiB)
	if err != nil {
		return reading{problem: err.Error()}
	}
	return reading{text: string(data)}
}

func (f file) list(r reading) ([]Endpoint, error) {
	if r.problem != "" {
		return nil, setupError{errors.New(r.problem)}
	}
	endpoints, err := parseList(r.text, f.scheme)
	if err != nil {
		return nil, setupError{err}
	}
	return endpoints, nil
}

// parseList gives scheme to the lines that have none. A replica that is listed twice counts once.
func parseList(text, scheme string) (endpoints []Endpoint, err error) {
	switch {
	case strings.ContainsRune(text, 0):
		return nil, errors.New("it is not text; save it as UTF-8")
	case strings.TrimSpace(text) == "":
		return nil, errors.New(`it is empty, like a file that is being written; for no replica, leave a comment such as "# none"`)
	}
	seen := map[string]bool{}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(comment.ReplaceAllString(strings.Trim(line, "\ufeff\x1a"), ""))
		if line == "" {
			continue
		}
		e, err := parseLine(line, scheme)
		if err != nil {
			return nil, fmt.Errorf("line %d: %.80q %w", i+1, address.Shown(line), err)
		}
		if key := e.Key(); !seen[key] {
			seen[key], endpoints = true, append(endpoints, e)
		}
		if len(endpoints) > maxFileLines {
			return nil, fmt.Errorf("it lists more than %d replicas", maxFileLines)
		}
	}
	return endpoints, nil
}

// beforePath matches the part of a URL in which letter case does not matter, or a closing /v1.
var beforePath = regexp.MustCompile(`^(\w+://)?[^/]*|/V1/*$`)

func parseLine(line, scheme string) (Endpoint, error) {
	errForm := errors.New(`must be one URL or host:port, such as "gpu-1:8000"; a comment begins with #`)
	if address.Shown(line) != line {
		return Endpoint{}, address.ErrPrivate
	}
	url := address.Trim(beforePath.ReplaceAllStringFunc(line, strings.ToLower))
	if !strings.Contains(url, "://") {
		if _, _, err := net.SplitHostPort(url); err != nil {
			return Endpoint{}, errForm
		}
		url = scheme + "://" + url
	}
	hostPort, err := address.Of(url)
	switch host, _, _ := net.SplitHostPort(hostPort); {
	case strings.ContainsAny(url, ",; \t") || !utf8.ValidString(line) || err == nil && !address.IsHost(host):
		err = errForm
	case err == nil && scheme == "https" && !strings.HasPrefix(url, "https://"):
		err = errors.New("would not use the pool's tls; write https://")
	}
	return Endpoint{URL: url}, err
}
