package replicatest

import (
	"math/rand/v2"
	"strings"
	"sync"
	"unicode/utf8"
)

// The tokenizer: a token is up to three letters or digits with the space before them, or else one character.
// Its bytes, read as a number, are its id.

const digits = "0123456789abcdefghijklmnopqrstuvwxyz"

func firstToken(text string) string {
	start := 0
	if text[0] == ' ' {
		start = 1
	}
	end := start
	for end < len(text) && end < start+3 && ('0' <= text[end] && text[end] <= '9' || 'a' <= text[end]|0x20 && text[end]|0x20 <= 'z') {
		end++
	}
	if end == start {
		_, end = utf8.DecodeRuneInString(text)
	}
	return text[:end]
}

func tokenize(text string) []uint32 {
	ids := make([]uint32, 0, len(text)/4+8)
	for text != "" {
		token, id := firstToken(text), uint32(0)
		for i := range len(token) {
			id = id<<8 | uint32(token[i])
		}
		ids, text = append(ids, id), text[len(token):]
	}
	return ids
}

func detokenize(ids []uint32) string {
	var text []byte
	for _, id := range ids {
		for shift := 24; shift >= 0; shift -= 8 {
			if id>>shift != 0 {
				text = append(text, byte(id>>shift))
			}
		}
	}
	return string(text)
}

// Text returns a prompt of so many tokens, four bytes each. Different seeds give unrelated prompts.
func Text(seed, tokens int) string {
	random, text := rand.New(rand.NewPCG(uint64(seed), 1)), make([]byte, 0, 4*tokens)
	for range tokens {
		n := random.IntN(36 * 36 * 36)
		text = append(text, ' ', digits[n%36], digits[n/36%36], digits[n/36/36])
	}
	return string(text)
}

// Dense is like Text with one byte a token, so that it is far longer than its size suggests.
func Dense(seed, tokens int) string {
	random, text := rand.New(rand.NewPCG(uint64(seed), 2)), make([]byte, tokens)
	for i := range text {
		text[i] = "!#%()*+,"[random.IntN(8)]
	}
	return string(text)
}

// Words returns the first n tokens of the default answer: " A00 A01" and so on, each one different.
func Words(n int) string { return words()[:4*n] }

var words = sync.OnceValue(func() string {
	var text strings.Builder
	for i := range 26 * 36 * 36 {
		text.Write([]byte{' ', 'A' + byte(i/36/36), digits[i/36%36], digits[i%36]})
	}
	return text.String()
})

// remainder is the model: it goes on with its answer from where the prompt leaves off.
// After a prompt that does not end with the answer's exact beginning, it starts over.
func remainder(answer, prompt string) string {
	if i := strings.LastIndex(prompt, firstToken(answer)); i >= 0 {
		if rest, ok := strings.CutPrefix(answer, prompt[i:]); ok {
			return rest
		}
	}
	return answer
}
