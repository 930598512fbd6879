// Package spelling finds what a mistyped key, value or flag was meant to be.
package spelling

import (
	"cmp"
	"strings"
)

const longestWord = 80

// Guess returns the choice that word misspells, else the only one that begins with it, else nothing.
func Guess(word string, choices []string) string {
	var begun []string
	for _, choice := range choices {
		if word != "" && strings.HasPrefix(fold(choice), fold(word)) {
			begun = append(begun, choice)
		}
	}
	if len(begun) != 1 {
		return Misspelt(word, choices)
	}
	return cmp.Or(Misspelt(word, choices), begun[0])
}

// Misspelt returns the choice that is the fewest edits from word, or nothing if none is near.
func Misspelt(word string, choices []string) string {
	if len(word) > longestWord {
		return ""
	}
	word = fold(word)
	best, least := "", max(1, len(word)/3)+1
	for _, choice := range choices {
		if n := edits(word, fold(choice)); n < least {
			best, least = choice, n
		}
	}
	return best
}

func fold(word string) string {
	return strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(word))
}

// edits counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func edits(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				cost[i][j] = 1 + min(cost[i-2][j-2], cost[i-1][j], cost[i][j-1])
			default:
				cost[i][j] = 1 + min(cost[i-1][j-1], cost[i-1][j], cost[i][j-1])
			}
		}
	}
	return cost[len(a)][len(b)]
}
