package jsonscan

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"
)

func FuzzCompactKeepsTheValueInOneSpelling(f *testing.F) {
	f.Add([]byte(` { "a\u003c" : [1, "b c\/\\u0041 \ud83d\ude00\u000a", null ] , "d":{ } }`))
	f.Add([]byte(`"` + string(bytes.Repeat([]byte(`some \"text\" \\\u00e9\n`), 20)) + `"`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var want, got any
		s := New(data)
		compact := s.Compact(new([]byte))
		if s.Finish() != nil || !utf8.Valid(data) || json.Unmarshal(data, &want) != nil {
			return
		}
		var tight bytes.Buffer
		if json.Unmarshal(compact, &got) != nil || !reflect.DeepEqual(got, want) || json.Compact(&tight, compact) != nil || tight.Len() != len(compact) {
			t.Fatalf("%q became %q", data, compact)
		}
		var escaped bytes.Buffer
		json.HTMLEscape(&escaped, data)
		if s = New(escaped.Bytes()); !bytes.Equal(s.Compact(new([]byte)), compact) {
			t.Fatalf("%q and %q differ", data, escaped.Bytes())
		}
	})
}
