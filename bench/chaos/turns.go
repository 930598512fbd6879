package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/kvrouter/kvrouter/internal/agenttest"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// recite answers an agent's turn on a simulated replica.
func recite(path string, body []byte) (replica.Scripted, error) {
	reply, err := agenttest.Engine{}.Answer(path, body)
	return replica.Scripted(reply), err
}

// turn is an agent's request.
type turn struct {
	path string
	body []byte
}

// newTurn draws an API, and an answer that may have a thought, and has text, calls, both, or JSON.
func newTurn(random *rand.Rand) turn {
	words := func() string {
		all := []string{" sun", " Zürich", " 東京", " 🌦", ",\n", ` "so"`, " and", "."}
		var text strings.Builder
		for range 1 + random.IntN(4) {
			text.WriteString(all[random.IntN(len(all))])
		}
		return strings.TrimSpace(text.String())
	}
	value := func() string { return fmt.Sprintf(`{"a":%q}`, words()) }
	thought, more := "", map[string]any{}
	if random.IntN(3) > 0 {
		thought = words()
	}
	var script string
	switch random.IntN(5) {
	case 0:
		script = agenttest.Script(thought, words())
	case 1:
		script, more["stop"] = agenttest.Script(thought, words()+" END"+words()), []string{" END"}
	case 2:
		script = agenttest.Script(thought, words(), value(), value())
	case 3:
		script = agenttest.Script(thought, "", value())
	default:
		script, more["response_format"] = agenttest.Script(thought, value()), map[string]string{"type": "json_schema"}
	}
	path := []string{agenttest.Chat, agenttest.Messages, agenttest.Responses}[random.IntN(3)]
	body, _ := json.Marshal(agenttest.Request(path, script, 200, more)) // It is only text and numbers.
	return turn{path, body}
}

func (t turn) try(ctx context.Context, client *http.Client, url string, _ *replica.Replica) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+t.path, bytes.NewReader(t.body))
	if err != nil {
		return failed, err
	}
	req.Header.Set(replica.ScriptHeader, "1")
	res, err := client.Do(req)
	if err != nil {
		return failed, err
	}
	defer res.Body.Close()
	stream, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		return failed, errors.Join(err, fmt.Errorf("status %d: %.300s", res.StatusCode, stream))
	}
	return t.check(string(stream))
}

func (t turn) check(stream string) (verdict, error) {
	got, err := agenttest.Read(t.path, stream)
	if got.Error != "" {
		return failed, errors.New(got.Error)
	} else if err != nil {
		return corrupted, err
	}
	whole, err := recite(t.path, t.body)
	if err != nil {
		return failed, err
	}
	want, err := agenttest.Read(t.path, strings.Join(whole.Parts, ""))
	if err = errors.Join(err, got.Check(want, false)); err != nil {
		return corrupted, fmt.Errorf("%s: %w", t.path, err)
	}
	return correct, nil
}
