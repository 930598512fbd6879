package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"
)

// The inference routes.
const (
	Chat        = "/v1/chat/completions"
	Completions = "/v1/completions"
	Messages    = "/v1/messages"
	Responses   = "/v1/responses"
)

// NewClient returns a client that keeps every connection for reuse.
func NewClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: math.MaxInt32, IdleConnTimeout: 4 * time.Second, DisableCompression: true}}
}

// Reply is an answer, streamed or not, that ended properly.
type Reply struct {
	Text, FinishReason string
	Usage              *Tokens
	IDs                int // how often the id changed, counting the first
}

// Tokens is a reply's usage.
type Tokens struct {
	Prompt int `json:"prompt_tokens"`
	Output int `json:"completion_tokens"`
}

// StatusError is a status other than 200.
type StatusError struct {
	Code int
	body string
}

func (e StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.body) }

// Post sends a request and reads its whole answer. It gives each piece of text to onText, with the time it came.
// It stands apart from the product's own parsers, which it is used to judge.
func Post(ctx context.Context, client *http.Client, url string, body []byte, onText func(text string, at time.Time)) (Reply, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	res, err := client.Do(req)
	if err != nil {
		return Reply{}, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(res.Body, 300))
		return Reply{}, StatusError{res.StatusCode, strings.Join(strings.Fields(string(text)), " ")}
	}
	r := reader{onText: onText}
	if strings.HasPrefix(res.Header.Get("Content-Type"), "text/event-stream") {
		err = r.stream(res.Body)
	} else if body, err = io.ReadAll(res.Body); err == nil {
		err = r.add(body)
	}
	r.reply.Text = r.text.String()
	return r.reply, err
}

type reader struct {
	onText func(string, time.Time)
	reply  Reply
	text   strings.Builder
	id     string
	final  bool // The last event of Messages or Responses has come.
}

func (r *reader) stream(body io.Reader) error {
	lines, done := bufio.NewScanner(body), false
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		data = bytes.TrimSpace(data)
		switch {
		case !isData:
		case done:
			return errors.New("an event follows [DONE]")
		case string(data) == "[DONE]":
			done = true
		default:
			if err := r.add(data); err != nil {
				return cmp.Or(lines.Err(), err)
			}
		}
	}
	if !done && !r.final {
		return cmp.Or(lines.Err(), errors.New("the stream ends without [DONE]"))
	}
	return lines.Err()
}

func (r *reader) add(data []byte) error {
	at := time.Now()
	var chunk struct {
		ID      string
		Choices []struct {
			Text           string
			Delta, Message struct{ Content string }
			FinishReason   string `json:"finish_reason"`
		}
		Type  string
		Delta json.RawMessage
		Usage *Tokens
		Error json.RawMessage
	}
	if err := json.Unmarshal(data, &chunk); err != nil {
		return err
	} else if chunk.Error != nil {
		return fmt.Errorf("error event: %.300s", chunk.Error)
	}
	if chunk.Type != "" {
		r.addTyped(chunk.Type, chunk.Delta, at)
		return nil
	}
	if chunk.ID != r.id {
		r.id = chunk.ID
		r.reply.IDs++
	}
	r.reply.Usage = cmp.Or(chunk.Usage, r.reply.Usage)
	for _, choice := range chunk.Choices {
		r.reply.FinishReason += choice.FinishReason
		if text := choice.Text + choice.Delta.Content + choice.Message.Content; text != "" {
			r.text.WriteString(text)
			r.onText(text, at)
		}
	}
	return nil
}

// addTyped takes the text of a Messages or Responses stream.
func (r *reader) addTyped(kind string, data []byte, at time.Time) {
	var delta struct{ Text string }
	if json.Unmarshal(data, &delta) != nil {
		_ = json.Unmarshal(data, &delta.Text) // Most other events have no delta.
	}
	if delta.Text != "" {
		r.text.WriteString(delta.Text)
		r.onText(delta.Text, at)
	}
	r.final = kind == "message_stop" || kind == "response.completed"
}

// Wait sleeps until an instant, and reports false if ctx ends first.
func Wait(ctx context.Context, until time.Time) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(until)):
	}
	return ctx.Err() == nil
}
