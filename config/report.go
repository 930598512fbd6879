package config

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/spelling"
)

const (
	maxProblems   = 20
	maxQuoteRunes = 80
)

// report collects problems, and describes each with the place where its key was set.
type report struct {
	file     string
	origins  map[string]origin
	problems []string
	faulty   []string // the key of each problem
}

// origin is where a key got its value.
type origin struct {
	line     int
	written  string // the text before variables were expanded; shown in place of the value, which may be secret
	override string // the flag or variable
}

func member(section, name string) string {
	if quoted := quote(name); quoted != `"`+name+`"` || name == "" {
		name = quoted
	}
	if section == "" {
		return name
	}
	return section + "." + name
}

func index(key string, i int) string { return key + "[" + strconv.Itoa(i) + "]" }

func quote(text string) string {
	if runes := []rune(text); len(runes) > maxQuoteRunes {
		text = string(runes[:maxQuoteRunes]) + "…"
	}
	return strconv.Quote(text)
}

func (r *report) add(key, problem string) {
	r.problems = append(r.problems, r.place(key)+": "+problem)
	r.faulty = append(r.faulty, key)
}

// has reports whether the file sets a key.
func (r *report) has(key string) bool { return r.origins[key].line > 0 }

// addValue reports a problem whose message begins with the wrong value.
func (r *report) addValue(key, value, problem string) {
	r.add(key, quote(cmp.Or(r.origins[key].written, value))+" "+problem)
}

// place names a key, with the line of the nearest thing around it that the file has.
func (r *report) place(key string) string {
	if override := r.origins[key].override; override != "" {
		return override
	}
	name := cmp.Or(key, "the top level")
	for outer := key; outer != ""; outer = outer[:max(0, strings.LastIndexAny(outer, ".["))] {
		if line := r.origins[outer].line; line > 0 {
			return fmt.Sprintf("%s:%d: %s", r.file, line, name)
		}
	}
	if r.file != "" {
		return r.file + ": " + name
	}
	return name
}

func (r *report) err() error {
	lines := r.problems
	if len(lines) == 0 {
		return nil
	}
	if more := len(lines) - maxProblems; more > 0 {
		lines = append(lines[:maxProblems], fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// suggest names the choice that word was likely meant to be, or else all of them.
func suggest(word string, choices []string) string {
	if choice := spelling.Guess(word, choices); choice != "" {
		return fmt.Sprintf("did you mean %q?", choice)
	}
	return "use one of: " + strings.Join(choices, ", ")
}
