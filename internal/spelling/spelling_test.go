package spelling

import (
	"strings"
	"testing"
)

func TestMistypedWordsAreGuessed(t *testing.T) {
	choices := []string{"aliases", "cost", "max_concurrency", "max-context", "watch"}
	for word, want := range map[string]string{
		"cots":                   "cost",
		"MaxConcurrency":         "max_concurrency",
		"max_contxt":             "max-context",
		"alias":                  "aliases",
		"w":                      "watch",
		"max":                    "",
		"zebra":                  "",
		"":                       "",
		strings.Repeat("a", 1e6): "",
	} {
		if got := Guess(word, choices); got != want {
			t.Errorf("%.20q: got %q, want %q", word, got, want)
		}
	}
	if got := Misspelt("alias", choices); got != "" {
		t.Errorf("a beginning was taken for a misspelling of %q", got)
	}
}
