package jsonscan

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func validate(data []byte) error {
	s := New(data)
	s.Skip()
	return s.Finish()
}

func agreeWithStandardLibrary(t *testing.T, data []byte) {
	t.Helper()
	err := validate(data)
	pythonOnly := bytes.Contains(data, []byte("NaN")) || bytes.Contains(data, []byte("Infinity"))
	tooDeep := err != nil && strings.Contains(err.Error(), "nested")
	if (err == nil) != json.Valid(data) && !pythonOnly && !tooDeep {
		t.Fatalf("%q: got %v, but json.Valid says %t", data, err, json.Valid(data))
	}
	var want, again string
	s := New(data)
	if s.Peek() != String || !utf8.Valid(data) || json.Unmarshal(data, &want) != nil {
		return
	}
	raw, canonical := s.String()
	if got := string(AppendUnescaped(nil, raw)); got != want {
		t.Fatalf("%q reads as %q, want %q", data, got, want)
	}
	quoted := Quote(want)
	if err := json.Unmarshal(quoted, &again); err != nil || again != want {
		t.Fatalf("%q is quoted as %q", want, quoted)
	}
	if got := AppendCanonical(nil, raw); !bytes.Equal(got, quoted[1:len(quoted)-1]) || canonical && !bytes.Equal(got, raw) {
		t.Fatalf("%q has the canonical form %q", data, got)
	}
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		``, `{}`, ` [ ] `, `{"a":[1,-2.5e+3,true,null],"b":{"c":"\u00e9\ud83d\ude00\/"}}`, `{"a":1,}`, `[1,]`, `[01]`, `-`, `1.`, `1e`,
		`{"a" 1}`, `{a:1}`, `"\ud800x"`, `"\x"`, "\"a\tb\"", `"abc`, `"\`, `nul`, `{} x`, "[\x00]", `"` + strings.Repeat(`word \"q\"\n\\`, 30) + `"`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(agreeWithStandardLibrary)
}

// Escapes and faults must be seen at every position of a vector block, and across blocks.
func TestLongStrings(t *testing.T) {
	pieces := []string{"a", "words ", "é", `\\`, `\\\\`, `\"`, `\n`, `\r`, `\t`, `\b`, `\f`, `\/`, `\u00e9`}
	faults := []string{`"`, `\`, `\x`, `\u12`, "\n", "\x00", "\x1f", `\é`, `\R`}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		text := []byte(`"` + strings.Repeat("x", rng.IntN(90)))
		for range rng.IntN(80) {
			text = append(text, pieces[rng.IntN(len(pieces)-2+rng.IntN(3))]...)
			if rng.IntN(100) == 0 {
				text = append(text, faults[rng.IntN(len(faults))]...)
			}
		}
		agreeWithStandardLibrary(t, append(text, `"`+strings.Repeat(" ", rng.IntN(70))...))
	}
}

func TestPythonsNumbersPass(t *testing.T) {
	if err := validate([]byte(`[NaN, Infinity, -Infinity]`)); err != nil {
		t.Error(err)
	}
	if validate([]byte(`-NaN`)) == nil {
		t.Error("-NaN passed")
	}
}

func TestErrorsNameCauseAndPlace(t *testing.T) {
	for text, want := range map[string]string{
		`{"a":1 "b":2}`:                 "expected a comma or } at byte 7",
		`{"a":`:                         "unexpected end at byte 5",
		`{'a':1}`:                       "expected a key in double quotes at byte 1",
		strings.Repeat("[", MaxDepth+9): "nested more than 256 levels deep at byte 256",
	} {
		if err := validate([]byte(text)); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestRewrite(t *testing.T) {
	got := Rewrite([]byte(`{ "drop": 1, "\u006beep" : [1, 2], "set": null }`), func(key string, value []byte) []byte {
		return map[string][]byte{"keep": RewriteElements(value, bytes.Clone), "set": []byte("3")}[key]
	})
	if want := `{"keep":[1,2],"set":3}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func BenchmarkProse(b *testing.B) {
	data := []byte(`"` + strings.Repeat(`The cache returns \"name\" for each request, because memory is done.\n\n`, 5000) + `"`)
	for name, valid := range map[string]func([]byte) bool{"jsonscan": func(d []byte) bool { return validate(d) == nil }, "encoding-json": json.Valid} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				valid(data)
			}
		})
	}
}
