package replica

import (
	"math/bits"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// Token ids. Those of text are hashes, from firstText up.
const (
	beginToken = iota + 1
	endToken
	headerToken // ends a message's role
	stopToken   // "."
	firstText

	vocabularySize = 128_000
	blockSize      = 16
)

// tokenize appends the ids of text. A token is an optional space followed by up to eight letters, up to three digits,
// or one other character. Appending what the model writes therefore never changes the tokens before it.
func tokenize(ids []int32, text string) []int32 {
	for text != "" {
		n := 0
		if len(text) > 1 && text[0] == ' ' && text[1] != ' ' {
			n = 1
		}
		if letters := span(text[n:], 8, isLetter); letters > 0 {
			n += letters
		} else if digits := span(text[n:], 3, isDigit); digits > 0 {
			n += digits
		} else {
			_, size := utf8.DecodeRuneInString(text[n:])
			n += size
		}
		ids, text = append(ids, tokenID(text[:n])), text[n:]
	}
	return ids
}

func span(text string, most int, in func(byte) bool) int {
	n := 0
	for n < min(most, len(text)) && in(text[n]) {
		n++
	}
	return n
}

func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }
func isDigit(c byte) bool  { return c-'0' < 10 }

func tokenID(text string) int32 {
	if text == "." {
		return stopToken
	}
	return firstText + int32(xxh3.HashString(text)%(vocabularySize-firstText))
}

// digest stands for all the tokens so far.
type digest uint64

func (d digest) add(id int32) digest {
	high, low := bits.Mul64(uint64(d)+uint64(id)+0x2545f4914f6cdd1d, 0x9e3779b97f4a7c15)
	return digest(high ^ low)
}

// blockIDs names the full blocks of the parts, laid end to end. The salt separates caches and changes no answer.
func blockIDs(salt string, parts ...[]int32) []uint64 {
	var blocks []uint64
	d, n := digest(xxh3.HashString(salt)), 0
	for _, ids := range parts {
		for _, id := range ids {
			if d, n = d.add(id), n+1; n%blockSize == 0 {
				blocks = append(blocks, uint64(d))
			}
		}
	}
	return blocks
}

// answer is all that the model will say. Its text is letters, spaces and full stops, so JSON needs no escapes.
type answer struct {
	ids    []int32
	ends   []int // where each token's text ends
	text   string
	finish string
	stop   string // the stop string that ended it
}

func (a *answer) textOf(from, to int) string {
	if from == 0 {
		return a.text[:a.ends[to-1]]
	}
	return a.text[a.ends[from-1]:a.ends[to-1]]
}

// compose writes up to most tokens. Each depends only on the tokens before it, wherever the prompt ended,
// so that any replica continues a partial answer exactly. With mayEnd, it ends after some sentences.
func compose(prompt []int32, most int, mayEnd bool, stops []string) answer {
	const meanWords, meanSentences = 12, 10
	var d digest
	for _, id := range prompt {
		d = d.add(id)
	}
	var a answer
	var text strings.Builder
	for last := prompt[len(prompt)-1]; len(a.ids) < most; d = d.add(last) {
		var piece string
		switch word, chance := workload.Word(uint64(d)), d>>32; {
		case last == stopToken && mayEnd && chance%meanSentences == 0:
		case last == stopToken:
			piece = " " + strings.ToUpper(word[:1]) + word[1:]
		case last < firstText:
			piece = strings.ToUpper(word[:1]) + word[1:]
		case chance%meanWords == 0:
			piece = "."
		default:
			piece = " " + word
		}
		if last = tokenID(piece); piece == "" {
			last = endToken
		}
		text.WriteString(piece)
		a.ids, a.ends, a.text = append(a.ids, last), append(a.ends, text.Len()), text.String()
		if last == endToken || a.cutAtStop(stops, len(piece)) {
			a.finish = "stop"
			return a
		}
	}
	a.finish = "length"
	return a
}

// cutAtStop removes a stop string that ends in the last fresh bytes. The text of the tokens that it touches is held
// back until the last.
func (a *answer) cutAtStop(stops []string, fresh int) bool {
	for _, stop := range stops {
		from := max(0, len(a.text)-fresh-len(stop)+1)
		if at := strings.Index(a.text[from:], stop); at >= 0 {
			a.text, a.stop = a.text[:from+at], stop
			whole := 0
			for i, end := range a.ends {
				if end <= len(a.text) {
					whole = end
				}
				a.ends[i] = whole
			}
			a.ends[len(a.ends)-1] = len(a.text)
			return true
		}
	}
	return false
}
