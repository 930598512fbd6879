package dataset

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/zeebo/xxh3"
)

// maxTokens bounds a length, so that one wrong cell cannot fill the memory with text.
const maxTokens = 10_000_000

// The names that traces give their columns, as fieldName spells them.
var (
	arrivalNames = []string{"timestamp", "arrivedat", "arrival"}
	inputNames   = []string{"inputlength", "contexttokens", "requesttokens", "inputtokens", "prompttokens", "numprefilltokens"}
	outputNames  = []string{"outputlength", "generatedtokens", "responsetokens", "outputtokens", "completiontokens", "numdecodetokens"}

	textNames         = []string{"prompt", "text", "textinput"}
	conversationNames = []string{"conversations", "conversation"}
)

// record is one row of a file. A field leaves fields when it is read, so those that remain were not used.
type record struct {
	Place
	fields map[string][]byte          // by fieldName; JSON values or cells, nil for null or an empty cell
	raw    map[string]json.RawMessage // a JSON row as it was written
}

// fieldName drops case, spaces and punctuation: "Context Tokens" and "context_tokens" are one name.
func fieldName(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, name)
}

// names reports whether the row has one of the fields, even an empty one.
func (r record) names(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, ok := r.fields[name]; return ok })
}

// has reports whether one of the fields has a value.
func (r record) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return r.fields[name] != nil })
}

func (r record) take(names ...string) []byte {
	for _, name := range names {
		if value, ok := r.fields[name]; ok {
			delete(r.fields, name)
			return value
		}
	}
	return nil
}

// unused lists the fields that were not read; those of JSON as they were spelled.
func (r record) unused() []string {
	names := maps.Keys(r.fields)
	if r.raw != nil {
		names = maps.Keys(r.raw)
	}
	return slices.DeleteFunc(slices.Sorted(names), func(name string) bool { return name == "" || !r.names(fieldName(name)) })
}

// unusedInside lists the keys of a list's objects, but for those that are read.
func unusedInside(name string, list []byte, read ...string) (unused []string) {
	var objects []map[string]json.RawMessage
	_ = json.Unmarshal(list, &objects) // the list's reader reports what is wrong with it
	keys := map[string]bool{}
	for _, object := range objects {
		for key := range object {
			keys[key] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !slices.Contains(read, strings.ToLower(key)) {
			unused = append(unused, name+"."+key)
		}
	}
	return unused
}

// text reads the first of the fields that the row has. A JSON value that is no string is given as it was written.
func (r record) text(names ...string) (text string) {
	if value := r.take(names...); r.raw == nil || json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// decode reads a JSON field. The error says what it should have been.
func decode[T any](r record, name, shape string) (value T, err error) {
	if json.Unmarshal(r.take(fieldName(name)), &value) != nil {
		err = fmt.Errorf("%q must be %s", name, shape)
	}
	return value, err
}

func unquote(value []byte) string { return string(bytes.Trim(value, `" `)) }

// tokens reads a length.
func (r record) tokens(what string, names ...string) (int, error) {
	value := unquote(r.take(names...))
	if value == "" {
		return 0, fmt.Errorf("the %s is missing", what)
	}
	if dot := strings.IndexByte(value, '.'); dot > 0 && dot <= 3 && len(value) == dot+4 && !strings.ContainsAny(value, "eE") {
		return 0, fmt.Errorf("the %s %q is ambiguous: write it with no thousands separator or decimals", what, value)
	}
	n, err := strconv.ParseFloat(value, 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > maxTokens {
		return 0, fmt.Errorf("the %s is %.40q: want a whole number from 0 to %d, in plain digits", what, value, maxTokens)
	}
	return int(n), nil
}

// afterDelay is the arrival of a row that says only how long it comes after its session's last answer.
const afterDelay = time.Duration(math.MinInt64)

func (r record) schedule(unit time.Duration) (time.Duration, error) {
	if !r.has(arrivalNames...) && r.has("sessionid") {
		r.take(arrivalNames...)
		return afterDelay, nil
	}
	return r.arrival(unit)
}

// milliseconds reads a span of time, which is 0 if the row does not give it.
func (r record) milliseconds(name string) (time.Duration, error) {
	value := cmp.Or(unquote(r.take(fieldName(name))), "0")
	n, err := strconv.ParseFloat(value, 64)
	if err != nil || !(n >= 0 && n < 1e11) {
		return 0, fmt.Errorf("%s is %.40q: want a number of milliseconds", name, value)
	}
	return time.Duration(n * float64(time.Millisecond)), nil
}

// arrival reads a date and time, or a number of units, as the time since the Unix epoch.
func (r record) arrival(unit time.Duration) (time.Duration, error) {
	value := unquote(r.take(arrivalNames...))
	if n, err := strconv.ParseFloat(value, 64); err == nil && n >= 0 && n*float64(unit) < math.MaxInt64 {
		whole, part := math.Modf(n)
		return time.Duration(whole)*unit + time.Duration(math.Round(part*float64(unit))), nil
	}
	stamp := strings.Replace(strings.Replace(value, "T", " ", 1), "/", "-", 2)
	for _, layout := range []string{time.DateTime, time.DateTime + "Z07:00", "2 Jan 2006 15:04:05"} {
		if at, err := time.Parse(layout, stamp); err == nil {
			return time.Duration(at.UnixNano()), nil
		}
	}
	return 0, fmt.Errorf("the timestamp is %.40q: want a number, or a year-first date such as 2024-01-31 18:15:46.68", value)
}

// ids reads a list of block ids, which may be numbers or strings.
func (r record) ids(name string) ([]uint64, error) {
	list := r.take(name)
	if list == nil {
		return nil, nil
	}
	inner, ok := bytes.CutPrefix(list, []byte("["))
	if !ok || bytes.ContainsAny(inner, "[{") {
		return nil, fmt.Errorf("hash_ids is %.40q: want a list of ids", list)
	}
	ids := make([]uint64, 0, bytes.Count(inner, []byte(","))+1)
	parent := uint64(0)
	for id := range bytes.FieldsFuncSeq(inner, func(c rune) bool { return c == ',' || c == ']' || c == '"' || c <= ' ' }) {
		// Chained, since some traces name a block by its own content alone.
		parent = xxh3.HashSeed(bytes.TrimSuffix(id, []byte(".0")), parent)
		ids = append(ids, parent)
	}
	return ids, nil
}
