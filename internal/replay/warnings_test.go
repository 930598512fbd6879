package replay

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOddRepliesAreFlagged(t *testing.T) {
	finish := func(c *call, reason string) { c.event(`{"choices":[{"finish_reason":"` + reason + `"}]}`) }
	two := Options{Extra: Fields{"n": marshal(2)}}
	for name, c := range map[string]struct {
		script  func(*call)
		options Options
		codes   string
	}{
		"short, without usage":    {script: func(c *call) { c.text("a"); finish(c, "stop") }, codes: "short_output no_usage"},
		"whole, without usage":    {script: func(c *call) { c.text("a"); finish(c, "length") }, codes: "no_usage"},
		"usage without output":    {script: func(c *call) { c.text("a"); c.text("b"); c.finish(0) }, codes: "short_output no_usage"},
		"two choices":             {func(c *call) { c.text("a"); finish(c, "length"); c.answer() }, two, "several_choices"},
		"one choice of two":       {func(c *call) { c.text("a"); finish(c, "length") }, two, "stream_error"},
		"reasoning to the end":    {script: func(c *call) { c.event(`{"choices":[{"delta":{"reasoning":"a"}}]}`); c.finish(c.MaxTokens) }, codes: "only_reasoning"},
		"a first turn that fails": {func(c *call) { c.WriteHeader(http.StatusBadGateway) }, Options{Turns: 2}, "request_failed turns_unsent"},
		"a warm-up that fails":    {func(c *call) { c.WriteHeader(http.StatusBadGateway) }, Options{Warmups: 1}, "warmup_failed request_failed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, _ := scripted(t, func(call *call) { time.Sleep(time.Millisecond); c.script(call) })
				wantWarnings(t, mustRun(t, prepare(t, server, file(t, `{"turns": ["a", "b"]}`), c.options), Load{}), strings.Fields(c.codes)...)
			})
		})
	}
}

func TestAReplyThatStaysOpenAfterItsEndHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, func(c *call) { c.answer(); time.Sleep(30 * time.Second) })
		r := mustRun(t, prepare(t, server, prompts(t, 1), Options{}), Load{})
		near(t, "the duration", r.Duration, afterDone.Seconds(), 0.001)
		wantWarnings(t, r)
	})
}

func TestUnusedFieldsOfEveryRowAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, (*call).answer)
		var text strings.Builder
		err := prepare(t, server, file(t, `{"prompt": "a", "id": 1} {"prompt": "b", "id": 2, "output_len": 3}`), Options{}).Describe(&text)
		if err != nil || !strings.Contains(text.String(), `["id" "output_len"]`) {
			t.Errorf("%v in\n%s", err, &text)
		}
	})
}
