package replica

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/sim"
)

type rig struct {
	*Replica
	t      *testing.T
	client *http.Client
	key    string
}

// withReplica runs a test in virtual time, on a replica that takes 10 ms a step and 1 ms a prompt token.
func withReplica(t *testing.T, options Options, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var network replicatest.Network
		profile := sim.Profile{Step: 10, Prefill: 1, KVTokens: 4000, MaxModelLen: 2000}
		options.Model = cmp.Or(options.Model, sim.Model{Name: "m", BF16: profile, FP8: profile})
		options.Listen = func(address string) (net.Listener, error) { return network.Listen(address), nil }
		replica, err := Start("127.0.0.1:1", options)
		if err != nil {
			t.Fatal(err)
		}
		defer replica.Close()
		transport := &http.Transport{
			DisableKeepAlives: true,
			DialContext:       network.Dial,
		}
		test(t, &rig{Replica: replica, t: t, client: &http.Client{Transport: transport, Timeout: time.Minute}})
	})
}

func (r *rig) send(path, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.URL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+r.key)
	return r.client.Do(req)
}

// call returns a reply's status, or 0 if none came, and its body.
func (r *rig) call(path, body string) (int, string) {
	res, err := r.send(path, body)
	if err != nil {
		return 0, err.Error()
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return res.StatusCode, string(text)
}

// result is a reply, streamed or not, as a client sees it.
type result struct {
	pieces                 []string
	times                  []time.Duration
	finish, failure        string
	prompt, output, cached int
	done                   bool
	err                    error
}

func (r result) text() string { return strings.Join(r.pieces, "") }

func (r *rig) generate(body string) (out result) {
	path, start := "/v1/completions", time.Now()
	if strings.Contains(body, `"messages"`) {
		path = "/v1/chat/completions"
	}
	res, err := r.send(path, body)
	if err != nil {
		return result{err: err}
	}
	defer res.Body.Close()
	lines := bufio.NewScanner(res.Body)
	for lines.Scan() {
		data := strings.TrimPrefix(lines.Text(), "data: ")
		out.done = out.done || data == "[DONE]"
		if out.done || data == "" {
			continue
		}
		var chunk struct {
			Choices []struct {
				Text           string
				Delta, Message struct{ Content string }
				Finish         string `json:"finish_reason"`
			}
			Error struct{ Message string }
			Usage struct {
				Prompt  int `json:"prompt_tokens"`
				Output  int `json:"completion_tokens"`
				Details struct {
					Cached int `json:"cached_tokens"`
				} `json:"prompt_tokens_details"`
			}
		}
		if err := json.Unmarshal([]byte(data), &chunk); err != nil {
			r.t.Errorf("%v in %s", err, data)
		}
		out.failure, out.prompt, out.output, out.cached = chunk.Error.Message, chunk.Usage.Prompt, chunk.Usage.Output, chunk.Usage.Details.Cached
		for _, c := range chunk.Choices {
			out.finish = c.Finish
			if c.Text+c.Delta.Content+c.Message.Content != "" {
				out.pieces, out.times = append(out.pieces, c.Text+c.Delta.Content+c.Message.Content), append(out.times, time.Since(start))
			}
		}
	}
	out.err = lines.Err()
	return out
}

const streamed = `,"stream":true,"stream_options":{"include_usage":true}`

func completion(prompt, more string) string { return fmt.Sprintf(`{"prompt":%q%s}`, prompt, more) }

func chat(question, more string) string {
	return fmt.Sprintf(`{"messages":[{"role":"user","content":%q}]%s}`, question, more)
}

func continuation(question, partial, more string) string {
	return fmt.Sprintf(`{"messages":[{"role":"user","content":%q},{"role":"assistant","content":%q}],`+
		`"continue_final_message":true,"add_generation_prompt":false%s}`, question, partial, more)
}
