package proxy_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

type object = map[string]any

// request is a POST to the client port unless it says otherwise. Its methods return changed copies.
type request struct {
	method, address, path string
	headers               []string // names and values in turn
	members               object   // the body, unless raw is set
	raw                   string
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

func streamed(path string, maxTokens int) request {
	return request{path: path, members: object{"model": vllm.Model, "max_tokens": maxTokens, "stream": true, "stream_options": object{"include_usage": true}}}
}

func chat(prompt string, maxTokens int) request {
	return streamed(vllm.ChatPath, maxTokens).with("messages", []message{{"user", prompt}})
}

func completion(prompt string, maxTokens int) request {
	return streamed(vllm.CompletionPath, maxTokens).with("prompt", prompt)
}

func rawChat(body string) request { return request{path: vllm.ChatPath, raw: body} }

// with sets a member of the body, or removes it if value is nil.
func (r request) with(key string, value any) request {
	r.members = maps.Clone(r.members)
	r.members[key] = value
	if value == nil {
		delete(r.members, key)
	}
	return r
}

func (r request) whole() request { return r.with("stream", nil).with("stream_options", nil) }

func (r request) header(name, value string) request {
	r.headers = slices.Concat(r.headers, []string{name, value})
	return r
}

func (r request) key(key string) request { return r.header("Authorization", "Bearer "+key) }

func (r request) body() string {
	if r.members == nil {
		return r.raw
	}
	text, err := json.Marshal(r.members)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// wire is the request as a client writes it.
func (r request) wire(version string) string {
	return fmt.Sprintf("POST %s %s\r\nHost: gateway\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", r.path, version, len(r.body()), r.body())
}

type tokenUsage struct {
	Prompt int `json:"prompt_tokens"`
	Output int `json:"completion_tokens"`
	Total  int `json:"total_tokens"`
}

// reply is all that a client saw.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
	took   time.Duration

	lineTimes []time.Duration // of each line of the body
	text      string
	arrivals  []time.Duration // of each event with text, since the request was sent
	ids       []string        // distinct
	finishes  []string
	usages    []tokenUsage
	roles     int
	message   string // of an error in OpenAI's shape
	dones     int
}

func (r *reply) String() string {
	return fmt.Sprintf("status %d after %v, error %v, body ending %q", r.status, r.took, r.err, r.body[max(0, len(r.body)-700):])
}

func (r *reply) ok() bool {
	return r.status == http.StatusOK && r.err == nil && r.message == "" && len(r.finishes) == 1 && (r.dones == 1 || !r.streamed())
}

func (r *reply) streamed() bool {
	return strings.HasPrefix(r.header.Get("Content-Type"), "text/event-stream")
}

func (r *reply) read(response *http.Response, sent time.Time) {
	defer response.Body.Close()
	r.status, r.header = response.StatusCode, response.Header
	var body strings.Builder
	for lines := bufio.NewReader(response.Body); r.err == nil; {
		var line string
		line, r.err = lines.ReadString('\n')
		body.WriteString(line)
		r.lineTimes = append(r.lineTimes, time.Since(sent))
		if data, ok := strings.CutPrefix(line, "data:"); ok {
			r.err = cmp.Or(r.note(strings.TrimSpace(data), time.Since(sent)), r.err)
		}
	}
	r.body = body.String()
	if errors.Is(r.err, io.EOF) {
		r.err = nil
	}
	if !r.streamed() {
		_ = r.note(r.body, time.Since(sent)) // not every page is an answer
	}
}

func (r *reply) note(data string, at time.Duration) error {
	if data == "[DONE]" {
		r.dones++
		return nil
	}
	var event struct {
		ID      string
		Usage   *tokenUsage
		Error   struct{ Message string }
		Choices []struct {
			Text           string
			Delta, Message message
			Finish         string `json:"finish_reason"`
		}
	}
	if err := json.Unmarshal([]byte(data), &event); err != nil {
		return err
	}
	r.message += event.Error.Message
	if event.ID != "" && !slices.Contains(r.ids, event.ID) {
		r.ids = append(r.ids, event.ID)
	}
	if event.Usage != nil {
		r.usages = append(r.usages, *event.Usage)
	}
	for _, c := range event.Choices {
		if text := c.Text + c.Delta.Content + c.Message.Content; text != "" {
			r.text, r.arrivals = r.text+text, append(r.arrivals, at)
		}
		if c.Delta.Role != "" {
			r.roles++
		}
		if c.Finish != "" {
			r.finishes = append(r.finishes, c.Finish)
		}
	}
	return nil
}

// exchange is a request under way.
type exchange struct {
	leave context.CancelFunc
	done  chan struct{}
	reply reply
}

func (x *exchange) wait() *reply {
	<-x.done
	return &x.reply
}

func (g *rig) send(r request) *exchange {
	ctx, leave := context.WithTimeout(g.Context(), 12*time.Minute)
	x := &exchange{leave: leave, done: make(chan struct{})}
	req, err := http.NewRequestWithContext(ctx, cmp.Or(r.method, http.MethodPost), "", strings.NewReader(r.body()))
	if err != nil {
		panic(err)
	}
	req.URL = &url.URL{Scheme: "http", Host: cmp.Or(r.address, clientAddress), Opaque: r.path} // the path goes out as it is
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(r.headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	go func() {
		defer close(x.done)
		defer leave()
		sent := time.Now()
		response, err := g.client.Do(req)
		x.reply.err = err
		if err == nil {
			x.reply.read(response, sent)
		}
		x.reply.took = time.Since(sent)
	}()
	return x
}

func (g *rig) sendAll(requests []request) (all []*exchange) {
	for _, r := range requests {
		all = append(all, g.send(r))
	}
	return all
}

func (g *rig) do(r request) *reply { return g.send(r).wait() }

// finish waits for exchanges, all of which must succeed.
func (g *rig) finish(all ...*exchange) (replies []*reply) {
	g.Helper()
	for i, x := range all {
		if !x.wait().ok() {
			g.Fatalf("request %d of %d: %v", i+1, len(all), x.wait())
		}
		replies = append(replies, x.wait())
	}
	return replies
}

func (g *rig) must(r request) *reply {
	g.Helper()
	return g.finish(g.send(r))[0]
}

// mustAll sends the requests at once.
func (g *rig) mustAll(requests []request) []*reply {
	g.Helper()
	return g.finish(g.sendAll(requests)...)
}

// refused checks for an error in OpenAI's shape whose message has all the words.
func (g *rig) refused(r *reply, status int, words ...string) {
	g.Helper()
	missing := func(word string) bool { return !strings.Contains(strings.ToLower(r.message), word) }
	if r.status != status || r.message == "" || slices.ContainsFunc(words, missing) || !strings.HasPrefix(r.header.Get("Content-Type"), "application/json") {
		g.Errorf("want a JSON %d that mentions %q: %v", status, words, r)
	}
}

// connect opens a bare connection to the client port and writes text to it.
func (g *rig) connect(text string) net.Conn {
	conn, err := g.network.Dial(g.Context(), "tcp", clientAddress)
	if err != nil {
		g.Fatal(err)
	}
	go func() { _, _ = io.WriteString(conn, text) }() // the gateway may answer without reading it all
	return conn
}

// receive reads one reply from a bare connection.
func receive(from *bufio.Reader) *reply {
	r, sent := new(reply), time.Now()
	response, err := http.ReadResponse(from, nil)
	r.err = err
	if err == nil {
		r.read(response, sent)
	}
	return r
}
