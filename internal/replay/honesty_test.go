package replay

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

func TestKnownTimingIsMeasuredExactly(t *testing.T) {
	for perChunk, itl := range map[int]float64{1: 10, 4: 40} {
		synctest.Test(t, func(t *testing.T) {
			source, _ := dataset.Shape{Input: 1000, Output: 21}.Generate("random", 3, 0)
			bench := prepare(t, simulated(t, replica.Options{TokensPerChunk: perChunk}), source, Options{IgnoreEOS: true})
			r := mustRun(t, bench, Load{Concurrency: 1})
			near(t, "TTFT", r.Latency["ttft"].Mean, 110, 0.01)
			near(t, "ITL", r.Latency["itl"].Mean, itl, 0.01)
			near(t, "TPOT", r.Latency["tpot"].Mean, 10, 0.01)
			near(t, "output tokens/s", r.OutputThroughput, 21/0.31, 0.01)
			near(t, "input tokens", float64(r.InputTokens), 3000, 0)
			var table strings.Builder
			if err := r.Print(&table, Metrics()); err != nil || strings.Contains(table.String(), "Tokens per chunk") != (perChunk > 1) {
				t.Errorf("%v in\n%s", err, &table)
			}
			wantWarnings(t, r)
		})
	}
}

func TestBrokenStreamsFailAndStayOutOfTheLatencies(t *testing.T) {
	for name, end := range map[string]func(*call){
		"error event": func(c *call) { c.event(`{"error": {"message": "engine died"}}`); c.event("[DONE]") },
		"abort":       func(c *call) { c.event(`{"choices":[{"finish_reason":"abort"}]}`); c.event("[DONE]") },
		"bare [DONE]": func(c *call) { c.event("[DONE]") },
		"named error": func(c *call) { fmt.Fprint(c, "event: error\n"); c.event(`{"message": "engine died"}`); c.finish(2) },
		"running usage, then [DONE]": func(c *call) {
			c.event(`{"choices":[{"text":"c"}],"usage":{"prompt_tokens":5,"completion_tokens":3}}`)
			c.event("[DONE]")
		},
		"usage, and no finish reason": func(c *call) {
			c.event(`{"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":2}}`)
			c.event("[DONE]")
		},
		"not JSON": func(c *call) { c.event("{"); c.finish(2) },
		"cut":      func(*call) {},
		"reset":    func(*call) { panic(http.ErrAbortHandler) },
	} {
		synctest.Test(t, func(t *testing.T) {
			server, _ := scripted(t, func(c *call) {
				if c.Messages[0].Content[0] != '1' {
					slow(time.Millisecond)(c)
					return
				}
				time.Sleep(2 * time.Second)
				c.text("a")
				c.text("b")
				end(c)
			})
			r := mustRun(t, prepare(t, server, prompts(t, 4), Options{Goodput: Objectives{TTFT: time.Minute}}), Load{})
			if r.Completed != 3 || r.Failed != 1 || r.Latency["ttft"].Mean != 1 || *r.Attainment != 0.75 || len(r.Warnings) != 1 {
				t.Errorf("%s: %+v", name, r)
			}
		})
	}
}

func TestEachRunAndEachRepeatIsCold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := simulated(t, replica.Options{})
		cold := prepare(t, server, prompts(t, 2), Options{Rows: 4, Warmups: 2, OutputTokens: 2})
		warm := prepare(t, server, prompts(t, 2), Options{WarmCache: true, OutputTokens: 2})
		for run := range 2 {
			r := mustRun(t, cold, Load{Concurrency: 1})
			near(t, "the cold hit rate", *r.CacheHitRate, 0, 0)
			near(t, "repeats", float64(r.Repeated), 2, 0)
			wantWarnings(t, r, "prompts_repeated")
			r = mustRun(t, warm, Load{Concurrency: 1})
			near(t, "the warm hit rate", *r.CacheHitRate, float64(run), 0.15)
			wantWarnings(t, r, "warm_cache")
		}
	})
}

// Virtual time cannot starve a goroutine, so the stall is one that the run cannot tell from starvation: its data comes late.
func TestLagIsFlaggedAndCountsAsLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, (*call).answer)
		source := prompts(t, 2*lookahead)
		items := source.Items
		source.Items = func(yield func(dataset.Item, error) bool) {
			for item, err := range items {
				if item.Line == 2*lookahead {
					time.Sleep(2 * time.Second)
				}
				if !yield(item, err) {
					return
				}
			}
		}
		r := mustRun(t, prepare(t, server, source, Options{}), Load{Rate: 1000})
		wantWarnings(t, r, "client_lag")
		near(t, "the worst lag", r.MaxLag, 1900, 100)
		near(t, "the worst TTFT", r.Quantiles["ttft"][100], r.MaxLag, 0)
	})
}

func TestShortOutputIsFlagged(t *testing.T) {
	for tokens, codes := range map[int][]string{300: {"short_output"}, 1024: nil} {
		synctest.Test(t, func(t *testing.T) {
			server, _ := scripted(t, func(c *call) { c.text("a"); c.finish(tokens) })
			r := mustRun(t, prepare(t, server, prompts(t, 2), Options{OutputTokens: 1024}), Load{})
			near(t, "output tokens", float64(r.OutputTokens), float64(2*tokens), 0)
			wantWarnings(t, r, codes...)
		})
	}
}

func TestTheFileIsWhatRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, calls := scripted(t, (*call).answer)
		source := file(t, `{"prompt": "a", "output_tokens": 7}
			{"prompt": ""}
			{"turns": ["b", "c", "d"]}
			{"body": {"model": "adapter", "prompt": "e", "max_tokens": 3, "cache_salt": "own"}}
			{"model": "gpt", "messages": [{"role": "user", "content": "f"}]}`)
		r := mustRun(t, prepare(t, server, source, Options{Turns: 2, Detailed: true}), Load{Concurrency: 1})
		got := collect(calls(), func(c *call) string { return fmt.Sprint(c.Model, " ", c.Prompt, c.Messages, c.MaxTokens) })
		want := `[m [{user a}] 7 m [{user b}] 256 m [{user b} {assistant an "answer"} {user c}] 256 adapter e[] 3 m [{user f}] 0]`
		if fmt.Sprint(got) != want {
			t.Errorf("got %v", got)
		}
		if c := calls(); c[1].Salt == "" || c[1].Salt != c[2].Salt || c[3].Salt == "own" || c[3].Salt == c[1].Salt {
			t.Errorf("the salts are %q", collect(c, func(c *call) string { return c.Salt }))
		}
		if got := fmt.Sprint(collect(r.Requests, func(q Request) [2]int { return [2]int{q.Conversation, q.Turn} })); got != "[[0 1] [1 1] [1 2] [2 1] [3 1]]" {
			t.Errorf("the turns are %s", got)
		}
		wantWarnings(t, r, "rows_skipped", "model_replaced")
	})
}

func TestWholeRequestsAreReadAsVLLMReadsThem(t *testing.T) {
	for item, err := range file(t, `{"max_tokens": 5.0, "prompt": "\u00e9a"}
		{"max_tokens": "5", "messages": [{"content": "é"}, {"content": [{"text": "a"}, {"image_url": {}}]}]}
		{"max_tokens": 9, "max_completion_tokens": 5, "messages": [{"content": "éa"}, {"content": null}]}`).Items {
		if length := (row{Item: item}).outputLength(0, Options{}); err != nil || length != 5 || item.Text() != "éa" {
			t.Errorf("line %d: %d tokens for %q; %v", item.Line, length, item.Text(), err)
		}
	}
}

func TestRefusalsStopTheRunAndSayWhy(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{400, `{"error":{"message":"Unrecognized request argument supplied: cache_salt"}}`, "--warm-cache"},
		{401, `{"error":"Unauthorized"}`, "API key"},
		{404, `{"detail":"Not Found"}`, "--endpoint"},
		{400, `{"error":{"message":"bad role in {'cache_salt': 'x'}"}}`, "<nil>"},
	} {
		synctest.Test(t, func(t *testing.T) {
			server, calls := scripted(t, func(call *call) {
				call.WriteHeader(c.status)
				_, _ = io.WriteString(call, c.body)
			})
			_, err := prepare(t, server, prompts(t, 5), Options{}).Run(t.Context(), Load{Concurrency: 1}, nil)
			if !strings.Contains(fmt.Sprint(err), c.want) || err != nil && len(calls()) != 1 {
				t.Errorf("%s: %v after %d calls", c.body, err, len(calls()))
			}
		})
	}
}

func TestConnectSaysWhatIsWrong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := simulated(t, replica.Options{APIKey: "right"})
		for _, c := range [][3]string{{"wrong", "", "API key"}, {"right", "x", `unknown model "x"`}, {"right", "m", "<nil>"}} {
			server.APIKey, server.Model = c[0], c[1]
			client, err := Connect(t.Context(), server)
			if !strings.Contains(fmt.Sprint(err), c[2]) {
				t.Errorf("%q: %v", c, err)
			}
			if err == nil {
				client.Close()
			}
		}
	})
}

func TestAnInterruptKeepsTheResultsSoFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, slow(time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		r, err := prepare(t, server, prompts(t, 200), Options{}).Run(ctx, Load{Concurrency: 2}, nil)
		if err != nil || r.Completed != 4 || r.Cancelled != 2 || r.Failed != 0 {
			t.Fatalf("%+v, %v", r, err)
		}
		wantWarnings(t, r, "interrupted")
	})
}

func TestGeneratedPromptsFitATokenizerKnownOnlyByItsUsage(t *testing.T) {
	tokens := func(c *call) int {
		n := 30 + strings.Count(c.Messages[0].Content, "\n")
		for word := range strings.FieldsSeq(c.Messages[0].Content) {
			n += (len(word) + 3) / 4
		}
		return n
	}
	for _, corpus := range [][]string{nil, {"A first line of the user's own text,", "a second,", "and a third, which is the longest of them all by far."}} {
		synctest.Test(t, func(t *testing.T) {
			server, calls := scripted(t, func(c *call) {
				if c.Stream {
					c.answer()
				} else {
					fmt.Fprintf(c, `{"usage":{"prompt_tokens":%d}}`, tokens(c))
				}
			})
			source, _ := dataset.Shape{Prefixes: 1, Prefix: 1000, Input: 3000, Output: 1}.Generate("sonnet", 2, 0)
			source.Corpus = corpus
			bench := prepare(t, server, source, Options{Path: ChatPath})
			before := len(calls())
			mustRun(t, bench, Load{})
			a, b := calls()[before], calls()[before+1]
			near(t, "prompt tokens", float64(tokens(a)), 4000, 80)
			if a, b := a.Messages[0].Content, b.Messages[0].Content; a[:2500] != b[:2500] || a[4000:5000] == b[4000:5000] {
				t.Error("the prompts should share their prefix, and only that")
			}
		})
	}
}

func TestTheResultHasTheKeysOfVLLM(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, func(c *call) {
			c.Header().Set("X-Router-Pool", "long")
			slow(time.Second)(c)
		})
		r := mustRun(t, prepare(t, server, prompts(t, 2), Options{Detailed: true, Percentiles: []float64{99.9}}), Load{})
		r.Metadata = map[string]string{"gpu": "h100", "completed": "overruled"}
		data, _ := json.Marshal(r)
		for _, want := range []string{
			`"completed":2`, `"request_rate":"inf"`, `"max_concurrency":null`, `"request_goodput":null`, `"p99.9_ttft_ms":1000`, `"ttfts":[1,1]`,
			`"gpu":"h100"`, `"warnings":[]`, `"pools":[{"name":"long","completed":2`, `"max_concurrent_requests":2`, `"cache_hit_rate":null`,
		} {
			if !strings.Contains(string(data), want) {
				t.Errorf("no %s in %s", want, data)
			}
		}
	})
}

func TestTLSAndHeaders(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"data":[{"id":"%s %s %s"}]}`, r.URL.Path, r.Header.Get("Authorization"), r.Header.Get("X-Team"))
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	target := Server{URL: server.URL + "/llm/v1/", APIKey: "k", Header: http.Header{"X-Team": {"a"}}}
	if _, err := Connect(t.Context(), target); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("an unknown certificate: %v", err)
	}
	target.TLS = &tls.Config{InsecureSkipVerify: true}
	client, err := Connect(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	if client.Close(); client.Model != "/llm/v1/models Bearer k a" {
		t.Errorf("the server saw %q", client.Model)
	}
	target.Header.Set("X-Team", "a\r\nX-Other: b")
	if _, err := Connect(t.Context(), target); !strings.Contains(fmt.Sprint(err), "X-Team") {
		t.Errorf("a line break in a header: %v", err)
	}
}

func TestTokensWithoutTextTakeTimeToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, func(c *call) {
			for _, text := range []string{"Yes", ".", ""} {
				c.text(text)
				time.Sleep(10 * time.Millisecond)
			}
			c.finish(4) // the end-of-sequence token
		})
		r := mustRun(t, prepare(t, server, prompts(t, 1), Options{}), Load{})
		near(t, "TPOT", r.Latency["tpot"].Mean, 10, 0)
		near(t, "tokens per chunk", r.TokensPerChunk, 1, 0)
	})
}

func TestALateEmptyAnswerMissesTheObjective(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, func(c *call) {
			time.Sleep(time.Minute)
			c.finish(1)
		})
		r := mustRun(t, prepare(t, server, prompts(t, 1), Options{Goodput: Objectives{TTFT: time.Second}}), Load{})
		near(t, "attainment", *r.Attainment, 0, 0)
	})
}
