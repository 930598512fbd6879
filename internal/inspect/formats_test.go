package inspect

import (
	"bytes"
	"strings"
	"testing"
)

func TestEveryFormatIsSized(t *testing.T) {
	type size struct{ bytes, tokens, media, sequences, maxTokens int }
	image := strings.Repeat("A", 10_000)
	for _, c := range []struct {
		format Format
		body   string
		want   size
	}{
		{Chat, `{"n":3,"messages":[{"role":"user","content":[{"text":"four"},{"image_url":{"url":"` + image + `"}}]}]}`, size{4, 0, 1, 3, 0}},
		{Completion, `{"prompt":[[1,2],[1,2,3]],"n":2}`, size{12, 3, 0, 4, 16}},
		{Responses, `{"input":"four","instructions":"be","max_output_tokens":9}`, size{8, 0, 0, 1, 9}},
		{Responses, `{"input":[{"role":"user","content":[{"type":"input_image","image_url":"` + image + `"},{"text":"four"}]}]}`, size{4, 0, 1, 1, 0}},
		{Anthropic, `{"system":"be","max_tokens":9,"messages":[{"content":[{"source":{"data":"` + image + `"}},{"content":"four"}]}]}`, size{8, 0, 1, 1, 9}},
		{Pooling, `{"input":["a","four"]}`, size{4, 0, 0, 2, 1}},
		{Pooling, `{"query":"be","documents":["four"]}`, size{12, 0, 0, 1, 1}},
		{Opaque, `{"prompt":"four","tools":[{}]}`, size{0, 0, 0, 1, 1}},
	} {
		r, err := Parse([]byte(c.body), c.format)
		if got := (size{r.Bytes, r.Tokens, r.Media, r.Sequences, r.MaxTokens}); err != nil || got != c.want {
			t.Errorf("%.90s: got %+v, %v; want %+v", c.body, got, err, c.want)
		}
	}
}

const formType = "multipart/form-data; boundary=b"

func formPart(disposition, value string) string {
	return "--b\r\nContent-Disposition: " + disposition + "\r\n\r\n" + value + "\r\n"
}

func formField(name, value string) string { return formPart(`form-data; name="`+name+`"`, value) }

func TestFormIsReadAndItsModelReplaced(t *testing.T) {
	form := func(model, audio string) []byte {
		return []byte(formPart(`form-data; name="file"; filename*=utf-8''a.wav`, audio) + formField("model", model) + formField("stream", "True") + "--b--\r\n")
	}
	r, err := ParseForm(form("alias", "RIFF\r\n--\x00"), formType+"; charset=UTF-8")
	if err != nil || r.Model != "alias" || !r.Stream || r.Media != 1 {
		t.Fatalf("got %+v, %v", r, err)
	}
	if got := bytes.Join(r.Splice(nil, []Edit{Set(Model, []byte(`"whisper"`))}), nil); !bytes.Equal(got, form("whisper", "RIFF\r\n--\x00")) {
		t.Errorf("got %q", got)
	}
	if other, _ := ParseForm(form("alias", "other"), formType); other.Conversation == r.Conversation {
		t.Error("two recordings are one conversation, so a split would not part them")
	}
}

func TestAmbiguousFormIsRefused(t *testing.T) {
	const end = "--b--\r\n"
	for _, c := range []struct{ contentType, body, want string }{
		{"application/json", "{}", "multipart/form-data"},
		{formType + "; charset=utf-7", end, "charset"},
		{formType, formField("file", "cut"), "cut short"},
		{formType, strings.Repeat(formField("x", ""), maxParts) + end, "parts"},
		{formType, formField("model", "a") + formField("model", "b") + end, "two models"},
		{formType, formPart(`attachment; name="model"`, "b") + end, "Content-Disposition"},
		{formType, formPart(`form-data; name="x"; name="model"`, "b") + end, "Content-Disposition"},
		{formType, formPart(`form-data; name="model"; name*=utf-8''x`, "b") + end, "Content-Disposition"},
		{formType, formPart("form-data; name=x\r\nContent-Disposition: form-data; name=model", "b") + end, "Content-Disposition"},
		{formType, formField("vllm_xargs", `{"kv_transfer_p\u0061rams":1}`) + end, "kv_transfer_params"},
		{formType, formField("vllm_xargs", `{"a":NaN,"kv_transfer_params":1}`) + end, "JSON"},
	} {
		if _, err := ParseForm([]byte(c.body), c.contentType); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.120q: got %v, want %q", c.body, err, c.want)
		}
	}
}

func FuzzFormKeepsItsReadingWhenRewritten(f *testing.F) {
	f.Add([]byte(formField("file", "RIFF") + formField("model", "a") + formField("stream", "1") + "--b--\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		before, err := ParseForm(body, formType)
		if err != nil || before.Model == "" {
			return
		}
		after, err := ParseForm(before.formWith("other"), formType)
		if err == nil && (after.Model != "other" || after.Stream != before.Stream) {
			t.Errorf("%+v became %+v", before, after)
		}
	})
}
