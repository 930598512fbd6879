package dataset

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

var errUnclosed = errors.New("broken JSON: the row that starts here is never closed")

// objects reads JSON objects one at a time, from JSON Lines or from one array, and knows the line of each.
type objects struct {
	r       *bufio.Reader
	line    int // lines ended so far
	inArray bool
	buffer  []byte
}

func (o *objects) next() (record, error) {
	err := o.seek()
	rec := record{Place: Place{Line: o.line + 1}}
	if err == nil {
		err = o.cut()
	}
	if err != nil {
		return rec, err
	}
	return rec.parse(o.buffer)
}

// parse returns the record with the fields of a JSON object.
func (r record) parse(object []byte) (record, error) {
	if !utf8.Valid(object) {
		return r, errEncoding
	}
	if err := json.Unmarshal(object, &r.raw); err != nil {
		return r, fmt.Errorf("broken JSON: %w", err)
	}
	r.fields = make(map[string][]byte, len(r.raw))
	for key, value := range r.raw {
		if string(value) == "null" {
			value = nil
		}
		r.fields[fieldName(key)] = value
	}
	return r, nil
}

// seek passes all that may stand between objects, and the next one's opening brace.
func (o *objects) seek() error {
	for comment := false; ; {
		c, err := o.r.ReadByte()
		switch {
		case errors.Is(err, io.EOF) && o.inArray:
			return errors.New("the file ends inside its array: it was cut short")
		case err != nil:
			return err
		case c == '\n':
			o.line++
			comment = false
		case comment, c == ' ', c == '\t', c == ',':
		case c == '#', c == '/', c == '`':
			comment = true
		case c == '[' && !o.inArray, c == ']' && o.inArray:
			o.inArray = !o.inArray
		case c == '{':
			return nil
		default:
			return errors.New(`a row must be a JSON object, such as {"prompt": "…"}`)
		}
	}
}

// cut reads the rest of an object into the buffer.
func (o *objects) cut() error {
	o.buffer = append(o.buffer[:0], '{')
	for depth, quoted, escaped := 1, false, false; depth > 0; {
		c, err := o.r.ReadByte()
		switch {
		case errors.Is(err, io.EOF):
			return errUnclosed
		case err != nil:
			return err
		case len(o.buffer) >= maxRowBytes:
			return fmt.Errorf("the row that starts here is over %d MiB, or is never closed", maxRowBytes>>20)
		case c == '\n' && quoted:
			return errors.New("broken JSON: a string is not closed by the end of its line")
		case c == '\n':
			o.line++
		case escaped:
			escaped = false
		case c == '"':
			quoted = !quoted
		case quoted:
			escaped = c == '\\'
		case c == '{':
			depth++
		case c == '}':
			depth--
		}
		o.buffer = append(o.buffer, c)
	}
	return nil
}
