// Package jsonscan validates and walks JSON in one pass, without copying or building values.
//
// It accepts what Python's json module does, since that is how vLLM reads a body:
// RFC 8259, and NaN, Infinity and -Infinity.
package jsonscan

import (
	"bytes"
	"fmt"
)

// MaxDepth is the deepest nesting accepted.
const MaxDepth = 256

// Kind is the type of a value.
type Kind uint8

// The kinds.
const (
	Invalid Kind = iota
	Null
	Bool
	Number
	String
	Array
	Object
)

// SyntaxError says where and why the text was refused. It quotes none of the text.
type SyntaxError struct {
	Offset int
	Reason string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("%s at byte %d", e.Reason, e.Offset) }

// Scanner is a cursor over one JSON text. After an error it yields nothing more, and Finish returns that error.
type Scanner struct {
	data      []byte
	pos       int
	keyStart  int
	depth     int
	liberties int // counts the white space and the strings that are not canonical
	err       *SyntaxError
}

// New returns a Scanner at the start of data.
func New(data []byte) Scanner { return Scanner{data: data} }

// Offset is the cursor's position: after Peek, a value's start; after a value, its end.
func (s *Scanner) Offset() int { return s.pos }

// KeyOffset is where the key that Members has just yielded starts.
func (s *Scanner) KeyOffset() int { return s.keyStart }

// Finish checks that only white space is left, and returns the first error.
func (s *Scanner) Finish() error {
	s.next()
	if s.pos < len(s.data) {
		s.fail("unexpected text after the value")
	}
	if s.err != nil {
		return s.err
	}
	return nil
}

func (s *Scanner) fail(reason string) {
	if s.err == nil {
		if s.pos >= len(s.data) {
			reason = "unexpected end"
		}
		s.err = &SyntaxError{s.pos, reason}
	}
	s.pos = len(s.data)
}

// next skips white space and returns the byte at the cursor, or 0 at the end.
func (s *Scanner) next() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
		s.liberties++
	}
	return 0
}

func (s *Scanner) accept(c byte) bool {
	if s.next() != c {
		return false
	}
	s.pos++
	return true
}

// Peek returns the kind of the next value.
func (s *Scanner) Peek() Kind {
	switch c := s.next(); c {
	case '"':
		return String
	case '{':
		return Object
	case '[':
		return Array
	case 'n':
		return Null
	case 't', 'f':
		return Bool
	case '-', 'N', 'I', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
		return Number
	}
	return Invalid
}

// PeekElement returns the kind of the first element of the array that comes next.
func (s *Scanner) PeekElement() Kind {
	ahead := *s
	if !ahead.accept('[') {
		return Invalid
	}
	return ahead.Peek()
}

// Skip consumes the next value and returns its text, or nil if it is not valid.
func (s *Scanner) Skip() []byte {
	kind := s.Peek()
	start := s.pos
	switch kind {
	case String:
		s.quoted()
	case Object:
		s.Members(func([]byte) bool { return true })
	case Array:
		s.Elements(func(int) bool { return true })
	case Number:
		s.number()
	default:
		if !s.word("null") && !s.word("true") && !s.word("false") {
			s.fail("expected a value")
		}
	}
	if s.err != nil {
		return nil
	}
	return s.data[start:s.pos]
}

// Members consumes the next value and, if it is an object, yields its keys, unescaped.
// The loop may consume each value; one that it leaves is skipped. It must not break.
func (s *Scanner) Members(yield func(key []byte) bool) {
	for more := s.open('{', '}'); more; more = s.more('}') {
		if s.next() != '"' {
			s.fail("expected a key in double quotes")
			return
		}
		s.keyStart = s.pos
		key, _ := s.quoted()
		if !s.accept(':') {
			s.fail("expected a colon")
			return
		}
		if bytes.IndexByte(key, '\\') >= 0 {
			key = AppendUnescaped(nil, key)
		}
		s.next()
		start := s.pos
		yield(key)
		if s.pos == start {
			s.Skip()
		}
	}
}

// Elements is Members for an array; it yields indexes.
func (s *Scanner) Elements(yield func(index int) bool) {
	for i, more := 0, s.open('[', ']'); more; i, more = i+1, s.more(']') {
		s.next()
		start := s.pos
		yield(i)
		if s.pos == start {
			s.Skip()
		}
	}
}

// open enters a container and reports whether it holds anything. Another kind of value is skipped.
func (s *Scanner) open(opener, closer byte) bool {
	switch {
	case !s.accept(opener):
		s.Skip()
		return false
	case s.depth == MaxDepth:
		s.pos--
		s.fail(fmt.Sprint("nested more than ", MaxDepth, " levels deep"))
		return false
	case s.accept(closer):
		return false
	}
	s.depth++
	return true
}

func (s *Scanner) more(closer byte) bool {
	if s.accept(',') {
		return true
	}
	s.depth--
	if !s.accept(closer) {
		s.fail("expected a comma or " + string(closer))
	}
	return false
}

func (s *Scanner) word(w string) bool {
	if len(s.data)-s.pos < len(w) || string(s.data[s.pos:s.pos+len(w)]) != w {
		return false
	}
	s.pos += len(w)
	return true
}

func (s *Scanner) number() {
	if s.word("NaN") {
		return
	}
	s.word("-")
	if s.word("Infinity") {
		return
	}
	ok := s.word("0") || s.digits()
	if ok && s.word(".") {
		ok = s.digits()
	}
	if ok && (s.word("e") || s.word("E")) {
		_ = s.word("+") || s.word("-")
		ok = s.digits()
	}
	if !ok {
		s.fail("malformed number")
	}
}

func (s *Scanner) digits() bool {
	start := s.pos
	for s.pos < len(s.data) && s.data[s.pos]-'0' <= 9 {
		s.pos++
	}
	return s.pos > start
}
