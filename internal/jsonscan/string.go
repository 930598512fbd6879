package jsonscan

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The characters that have a short escape, and the letter that stands for each.
const (
	escapable     = "\"\\\b\f\n\r\t"
	escapeLetters = `"\bfnrt`
)

// String consumes the next value and, if it is a string, returns what stands between its quotes, still escaped.
// Canonical reports that it has no \u or \/ escape, so that AppendCanonical would not change it.
func (s *Scanner) String() (raw []byte, canonical bool) {
	if s.next() != '"' {
		s.Skip()
		return nil, true
	}
	return s.quoted()
}

func (s *Scanner) quoted() (raw []byte, canonical bool) {
	start := s.pos + 1
	length, canonical, reason := stringLength(s.data[start:])
	s.pos = start + length
	if reason != "" {
		s.fail(reason)
		return nil, true
	}
	s.pos++
	if !canonical {
		s.liberties++
	}
	return s.data[start : start+length], canonical
}

// IsStringBody reports whether data is a valid string's content followed by its closing quote, and no more.
func IsStringBody(data []byte) bool {
	length, _, reason := stringLength(data)
	return reason == "" && length == len(data)-1
}

// stringLength returns the offset of the quote that closes a string, or that of its first fault with a reason.
func stringLength(data []byte) (length int, canonical bool, reason string) {
	canonical = true
	const short = 24 // Keys and tokens end too soon to gain from vector instructions.
	for i := skipWords(data[:min(len(data), short)]); ; {
		switch rest := data[i:]; {
		case len(rest) > 0 && rest[0] == '"':
			return i, canonical, ""
		case len(rest) < 2:
			return len(data), false, "unterminated string"
		case rest[0] < ' ':
			return i, false, "unescaped control character in a string"
		case rest[0] != '\\':
			i += skipText(rest)
		case rest[1] == 'u' && hex4(rest[2:]) >= 0:
			i, canonical = i+6, false
		case rest[1] == '/':
			i, canonical = i+2, false
		case strings.IndexByte(escapeLetters, rest[1]) >= 0:
			i += 2
		default:
			return i, false, "invalid escape in a string"
		}
	}
}

// skipWords returns the offset of the first quote, backslash or control character, eight bytes at a time.
func skipWords(data []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i+8 <= len(data); i += 8 {
		w := binary.LittleEndian.Uint64(data[i:])
		if stops := ((w ^ ones*'"' - ones) | (w ^ ones*'\\' - ones) | (w - ones*' ')) &^ w & highs; stops != 0 {
			return i + bits.TrailingZeros64(stops)/8
		}
	}
	for i < len(data) && data[i] >= ' ' && data[i] != '"' && data[i] != '\\' {
		i++
	}
	return i
}

// hex4 reads four hexadecimal digits, or returns -1.
func hex4(data []byte) (r rune) {
	if len(data) < 4 {
		return -1
	}
	for _, c := range data[:4] {
		switch {
		case c-'0' <= 9:
			r = r<<4 | rune(c-'0')
		case c|0x20-'a' <= 5:
			r = r<<4 | rune(c|0x20-'a'+10)
		default:
			return -1
		}
	}
	return r
}

// AppendUnescaped appends the text of a valid string's content. A lone surrogate becomes U+FFFD.
func AppendUnescaped(dst, raw []byte) []byte {
	for {
		at := bytes.IndexByte(raw, '\\')
		if at < 0 {
			return append(dst, raw...)
		}
		r, size := decodeEscape(raw[at:])
		dst, raw = utf8.AppendRune(append(dst, raw[:at]...), r), raw[at+size:]
	}
}

// AppendCanonical appends a valid string's content with only the escapes that JSON requires,
// so that equal texts give equal bytes whichever encoder wrote them.
func AppendCanonical(dst, raw []byte) []byte {
	for len(raw) > 0 {
		if raw[0] != '\\' {
			n := max(skipText(raw), 1)
			dst, raw = append(dst, raw[:n]...), raw[n:]
			continue
		}
		r, size := decodeEscape(raw)
		dst, raw = appendEscapedRune(dst, r), raw[size:]
	}
	return dst
}

// AppendEscaped appends text as a string's content.
func AppendEscaped(dst, text []byte) []byte {
	for _, r := range string(text) {
		dst = appendEscapedRune(dst, r)
	}
	return dst
}

// Quote returns text as a JSON string.
func Quote(text string) []byte { return append(AppendEscaped([]byte{'"'}, []byte(text)), '"') }

func appendEscapedRune(dst []byte, r rune) []byte {
	const digits = "0123456789abcdef"
	if r >= ' ' && r != '"' && r != '\\' {
		return utf8.AppendRune(dst, r)
	}
	if i := strings.IndexRune(escapable, r); i >= 0 {
		return append(dst, '\\', escapeLetters[i])
	}
	return append(dst, '\\', 'u', '0', '0', digits[r>>4], digits[r&15])
}

func decodeEscape(raw []byte) (r rune, size int) {
	switch raw[1] {
	case '/':
		return '/', 2
	case 'u':
		r = hex4(raw[2:])
		if utf16.IsSurrogate(r) && bytes.HasPrefix(raw[6:], []byte(`\u`)) {
			if pair := utf16.DecodeRune(r, hex4(raw[8:])); pair != utf8.RuneError {
				return pair, 12
			}
		}
		return r, 6
	}
	return rune(escapable[strings.IndexByte(escapeLetters, raw[1])]), 2
}
