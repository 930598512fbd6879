package replica

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/workload"
)

const ms = time.Millisecond

func TestChunksKeepTheEnginesTime(t *testing.T) {
	withReplica(t, Options{TokensPerChunk: 4, Speed: 2}, func(t *testing.T, r *rig) {
		got := r.generate(completion("one two three", `,"max_tokens":10`+streamed))
		if want := []time.Duration{7 * ms, 27 * ms, 47 * ms, 52 * ms}; !slices.Equal(got.times, want) {
			t.Errorf("chunks at %v, want %v", got.times, want)
		}
		if got.prompt != 4 || got.output != 10 || got.finish != "length" || !got.done {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAnswersContinueFromAnyToken(t *testing.T) {
	withReplica(t, Options{}, func(t *testing.T, r *rig) {
		const question = "Why 42? "
		whole := r.generate(chat(question, streamed))
		if whole.finish != "stop" || whole.text() != r.generate(chat(question, `,"cache_salt":"x"`)).text() {
			t.Fatalf("got %+v", whole)
		}
		if got, err := r.Answer([]byte(chat(question, ""))); got != (Answer{whole.text(), whole.finish, whole.prompt, whole.output}) {
			t.Fatalf("foretold %+v, %v", got, err)
		}
		plain := r.generate(completion(question, `,"max_tokens":30`+streamed))
		for n := range min(30, len(whole.pieces)) {
			partial := strings.Join(whole.pieces[:n], "")
			rest := r.generate(continuation(question, partial, ""))
			if partial+rest.text() != whole.text() || rest.prompt != whole.prompt+n || rest.output != whole.output-n {
				t.Fatalf("chat after %d tokens: %+v", n, rest)
			}
			if _, body := r.call("/tokenize", continuation(question, partial, "")); !strings.Contains(body, fmt.Sprintf(`"count":%d,`, rest.prompt)) {
				t.Fatalf("usage has %d tokens, /tokenize says %s", rest.prompt, body)
			}
			partial = strings.Join(plain.pieces[:n], "")
			if rest := r.generate(completion(question+partial, fmt.Sprintf(`,"max_tokens":%d`, 30-n))); partial+rest.text() != plain.text() {
				t.Fatalf("completion after %d tokens: %+v", n, rest)
			}
		}
	})
}

func TestStopString(t *testing.T) {
	withReplica(t, Options{}, func(t *testing.T, r *rig) {
		whole := r.generate(completion("go", `,"max_tokens":40`)).text()
		stop := whole[50:62]
		if got := r.generate(completion("go", fmt.Sprintf(`,"max_tokens":40,"stop":%q`, stop)+streamed)); got.text() != whole[:50] || got.finish != "stop" {
			t.Errorf("stopping %q at %q: %+v", whole, stop, got)
		}
	})
}

func TestCacheHitsFollowSaltAndRestart(t *testing.T) {
	withReplica(t, Options{}, func(t *testing.T, r *rig) {
		cached := func(more string) int { return r.generate(completion(strings.Repeat(" word", 99), more)).cached }
		got := []int{cached(""), cached(""), cached(`,"cache_salt":"a"`), cached(`,"cache_salt":"a"`)}
		if err := r.Restart(); err != nil {
			t.Fatal(err)
		}
		if got, want := append(got, cached("")), []int{0, 96, 0, 96, 0}; !slices.Equal(got, want) {
			t.Errorf("cached %v, want %v", got, want)
		}
	})
}

func TestRefusals(t *testing.T) {
	withReplica(t, Options{APIKey: "k"}, func(t *testing.T, r *rig) {
		if status, _ := r.call("/v1/models", ""); status != http.StatusUnauthorized {
			t.Errorf("without the key: %d", status)
		}
		r.key = "k"
		for _, c := range []struct {
			body   string
			status int
			text   string
		}{
			{completion(strings.Repeat(" a", 2000), ""), 400, "maximum context length is 2000 tokens"},
			{completion("a", `,"max_tokens":2001`), 400, "cannot be greater than max_model_len=2000"},
			{completion(strings.Repeat(" a", 1989), `,"max_tokens":500`), 200, `"completion_tokens":10,`},
			{"\ufeff" + completion("a", `,"max_tokens":9,"max_tokens":"1","stream":1`), 200, "[DONE]"},
			{`{"prompt":[[7,8]],"max_tokens":1.0}`, 200, `"prompt_tokens":2,`},
			{completion("a", `,"model":"other"`), 404, "does not exist"},
			{completion("a", `,"max_tokens":0`), 400, "at least 1"},
			{completion("a", `,"n":2`), 400, "n must be 1"},
			{`{"prompt":["a","b"]}`, 400, "one prompt"},
			{`{"prompt":[]}`, 400, "non-empty"},
			{`{"prompt":`, 400, "BadRequestError"},
		} {
			if status, text := r.call("/v1/completions", c.body); status != c.status || !strings.Contains(text, c.text) {
				t.Errorf("%.60s: %d %.300s", c.body, status, text)
			}
		}
	})
}

func TestMetricsAndAbort(t *testing.T) {
	withReplica(t, Options{FP8: true}, func(t *testing.T, r *rig) {
		expect := func(lines ...string) {
			t.Helper()
			synctest.Wait()
			_, page := r.call("/metrics", "")
			for _, line := range lines {
				if !strings.Contains(page, line) {
					t.Errorf("/metrics lacks %s", line)
				}
			}
		}
		res, err := r.send("/v1/completions", completion(strings.Repeat(" a", 999), streamed))
		if err != nil {
			t.Fatal(err)
		}
		const labels = `{engine="0",model_name="m"} `
		expect(`cache_dtype="fp8"`, `kv_cache_size_tokens="4000"`, "vllm:num_requests_running"+labels+"1\n", "vllm:kv_cache_usage_perc"+labels+"0.25\n")
		res.Body.Close()
		expect("vllm:num_requests_running"+labels+"0\n", "vllm:kv_cache_usage_perc"+labels+"0\n", "process_start_time_seconds 9.466848e+08")
	})
}

func TestFaultsMidStream(t *testing.T) {
	for _, c := range []struct {
		fault   func(*Replica)
		health  int
		tokens  int
		last    time.Duration // the last token's time; the fault lasts from 35 ms to 1,035 ms
		failure bool
		broken  bool
	}{
		{fault: (*Replica).Crash, tokens: 3, last: 32 * ms, broken: true},
		{fault: (*Replica).Fail, health: 503, tokens: 3, last: 32 * ms, failure: true},
		{fault: (*Replica).Hang, health: 200, tokens: 6, last: 1062 * ms},
		{fault: (*Replica).Pause, health: 200, tokens: 6, last: 1062 * ms},
		{fault: (*Replica).Sleep, health: 200, tokens: 6, last: 1062 * ms},
		{fault: (*Replica).Freeze, tokens: 6, last: 1062 * ms},
		{fault: func(r *Replica) { r.Slow(3) }, health: 200, tokens: 6, last: 102 * ms},
	} {
		withReplica(t, Options{}, func(t *testing.T, r *rig) {
			health := make(chan int)
			time.AfterFunc(35*ms, func() {
				c.fault(r.Replica)
				probe := *r
				probe.client = &http.Client{Transport: r.client.Transport, Timeout: 500 * ms}
				status, _ := probe.call("/health", "")
				health <- status
			})
			defer time.AfterFunc(1035*ms, r.Heal).Stop()
			got := r.generate(completion("a", `,"max_tokens":6`+streamed))
			if status := <-health; status != c.health || len(got.times) != c.tokens || got.times[c.tokens-1] != c.last ||
				(got.failure != "") != c.failure || (got.err != nil) != c.broken {
				t.Errorf("%+v: health %d, %+v", c, status, got)
			}
		})
	}
}

func TestPoisonKillsTheEngineUntilItRestarts(t *testing.T) {
	withReplica(t, Options{CrashOnPrompt: "poison", CrashOnHit: "brittle", RestartAfter: 8 * time.Second}, func(t *testing.T, r *rig) {
		brittle := strings.Repeat("brittle ", 40)
		for i, step := range []struct {
			body  string
			fatal bool
		}{
			{chat("some poison", streamed), true},
			{chat(brittle, ""), false},
			{chat(brittle, `,"cache_salt":"fresh"`), false},
			{chat(brittle, ""), true},
		} {
			if got := r.generate(step.body); (got.failure != "") != step.fatal || (got.text() == "") != step.fatal {
				t.Fatalf("step %d: %+v", i, got)
			}
			if !step.fatal {
				continue
			}
			for _, want := range []State{Failed, Crashed, Up} {
				if <-time.After(3 * time.Second); r.Status().State != want {
					t.Fatalf("step %d: %s, want %s", i, r.Status().State, want)
				}
			}
		}
		if crashes := r.Status().Crashes; crashes != 2 {
			t.Errorf("%d crashes", crashes)
		}
	})
}

func TestControlRoutes(t *testing.T) {
	withReplica(t, Options{}, func(t *testing.T, r *rig) {
		for _, c := range [][3]string{
			{"POST", "/replicas/0/hang", `"state":"hung"`},
			{"POST", "/replicas/0/crash", `"state":"crashed"`},
			{"POST", "/replicas/0/heal", `"state":"crashed"`},
			{"POST", "/replicas/0/restart", `"state":"up"`},
			{"POST", "/replicas/0/slow?factor=NaN", "needs a factor"},
			{"POST", "/replicas/1/crash", "numbered 0 to 0"},
			{"POST", "/replicas/0/burn", "the actions are"},
			{"GET", "/replicas", `"crashes":1}]`},
		} {
			w := httptest.NewRecorder()
			if (Fleet{r.Replica}).Control().ServeHTTP(w, httptest.NewRequest(c[0], c[1], nil)); !strings.Contains(w.Body.String(), c[2]) {
				t.Errorf("%s: %s", c[1], w.Body)
			}
		}
	})
}

func TestRenderedRowsHaveTheirLength(t *testing.T) {
	if got := len(tokenize(nil, workload.Prose{}.Text(workload.Row{Prompt: 20_000}, 0))); got != 20_000 {
		t.Errorf("%d tokens", got)
	}
}

func FuzzAnswerTokenizesAsGenerated(f *testing.F) {
	for _, prompt := range []string{"", "abcdefghij", "two  spaces  ", "1234.", "é\xff"} {
		f.Add(prompt)
	}
	f.Fuzz(func(t *testing.T, prompt string) {
		ids := tokenize([]int32{beginToken}, prompt)
		a := compose(ids, 20, false, nil)
		if got := tokenize([]int32{beginToken}, prompt+a.text); !slices.Equal(got, append(ids, a.ids...)) {
			t.Errorf("%q + %q", prompt, a.text)
		}
	})
}
