package relay

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

var errNoTicket = errors.New("its reply has no complete kv_transfer_params")

// transfer writes the kv_transfer_params of one split request, in the words of a vLLM connector.
type transfer interface {
	// offer asks the prefiller to hold the prompt.
	offer() []byte
	// ticket lets the decoder fetch the prompt, given the prefiller's reply.
	ticket(reply []byte) ([]byte, error)
}

func newTransfer(ctx context.Context, prefiller *dispatch.Prefill) (transfer, error) {
	if prefiller.Connector != config.Mooncake {
		return nixl{}, nil
	}
	engine, err := prefiller.BootstrapPages(ctx).MooncakeEngine(prefiller.Rank())
	if err != nil {
		return nil, fmt.Errorf("the bootstrap server of Mooncake: %w", err)
	}
	return mooncake{id: "xfer-" + rand.Text(), engine: engine, bootstrap: "http://" + prefiller.Bootstrap}, nil
}

// nixl is the NixlConnector, whose prefiller writes the ticket.
type nixl struct{}

func (nixl) offer() []byte { return []byte(`{"do_remote_decode":true,"do_remote_prefill":false}`) }

// ticket takes only a complete one, since a ticket without blocks kills the decoder's engine.
func (nixl) ticket(reply []byte) ([]byte, error) {
	var found struct {
		Ticket json.RawMessage `json:"kv_transfer_params"`
	}
	var t struct {
		Prefill bool              `json:"do_remote_prefill"`
		Blocks  []json.RawMessage `json:"remote_block_ids"` // ids, or a list of them for each group of layers
		Engine  string            `json:"remote_engine_id"`
		Request string            `json:"remote_request_id"`
		Host    string            `json:"remote_host"`
		Port    int               `json:"remote_port"`
		Mode    string            `json:"transfer_mode"`
	}
	if json.Unmarshal(reply, &found) != nil || json.Unmarshal(found.Ticket, &t) != nil {
		return nil, errNoTicket
	}
	hasBlock := slices.ContainsFunc(t.Blocks, func(group json.RawMessage) bool { return bytes.ContainsAny(group, "0123456789") })
	if !t.Prefill || !hasBlock || t.Engine == "" || t.Request == "" || t.Host == "" || t.Port == 0 || t.Mode != "" && t.Mode != "pull" {
		return nil, errNoTicket
	}
	return found.Ticket, nil
}

// mooncake is the MooncakeConnector, whose two legs find each other by an id of the gateway's choice.
type mooncake struct{ id, engine, bootstrap string }

func (m mooncake) offer() []byte {
	return fmt.Appendf(nil, `{"do_remote_decode":true,"do_remote_prefill":false,"transfer_id":%q}`, m.id)
}

// ticket needs a reply that ended at its limit, since the prefiller holds the prompt of no other.
func (m mooncake) ticket(reply []byte) ([]byte, error) {
	var end struct {
		Choices []struct {
			Finish string `json:"finish_reason"`
		}
		Stop   string `json:"stop_reason"`
		Status string
	}
	_ = json.Unmarshal(reply, &end) // A reply of another shape has no such end.
	if (len(end.Choices) != 1 || end.Choices[0].Finish != "length") && end.Stop != "max_tokens" && end.Status != "incomplete" {
		return nil, errRefused
	}
	return fmt.Appendf(nil, `{"do_remote_decode":false,"do_remote_prefill":true,"transfer_id":%q,"remote_engine_id":%s,"remote_bootstrap_addr":%s}`,
		m.id, jsonscan.Quote(m.engine), jsonscan.Quote(m.bootstrap)), nil
}
