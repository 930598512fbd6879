package inspect_test

import (
	"testing"

	"github.com/kvrouter/kvrouter/internal/inspect"
)

func TestOnlyAPromptThatIsReadOnceCanBeSplit(t *testing.T) {
	for _, c := range []struct {
		format inspect.Format
		body   string
		want   bool
	}{
		{inspect.Completion, `{"prompt":"a","echo":false}`, true},
		{inspect.Completion, `{"prompt":"a","echo":true}`, false},
		{inspect.Completion, `{"prompt":["a","b"]}`, false},
		{inspect.Completion, `{"prompt":"a","n":2}`, false},
		{inspect.Completion, `{"prompt":"a","prompt_logprobs":0}`, false},
		{inspect.Completion, `{"prompt":"a","max_tokens":0}`, false},
		{inspect.Chat, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]}]}`, false},
		{inspect.Responses, `{"input":"a","tools":[{"type":"function","name":"f"}]}`, true},
		{inspect.Responses, `{"input":"a","tools":[{"type":"code_interpreter"}]}`, false},
		{inspect.Responses, `{"input":"a","background":true}`, false},
		{inspect.Responses, `{"input":"a","previous_response_id":"resp_1"}`, false},
		{inspect.Pooling, `{"input":"a"}`, false},
	} {
		if r, err := inspect.Parse([]byte(c.body), c.format); err != nil || r.Splittable() != c.want {
			t.Errorf("%s: splittable is %v, with the error %v", c.body, !c.want, err)
		}
	}
}
