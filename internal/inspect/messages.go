package inspect

import (
	"bytes"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// BillingPrefix begins a system block that Claude Code varies, and that vLLM leaves out of the prompt.
const BillingPrefix = "x-anthropic-billing-header"

// message is what was read of one message, beside the pieces of its content.
type message struct {
	rest    piece // its other members, in any order
	role    []byte
	billing bool // A text of it has the billing prefix.
	noBills bool // Such texts are left out.
}

func (p *promptReader) readMessages() {
	p.restart()
	var carried piece // of messages that had no piece of their own
	for range p.scanner.Elements {
		first := len(p.pieces)
		if !p.readRendered() {
			continue
		}
		p.Messages++
		rest := p.message.rest
		carried = piece{mix(carried.hash, rest.hash), carried.size + rest.size}
		if first == len(p.pieces) {
			if carried.size < blockBytes/8 {
				continue
			}
			p.pieces = append(p.pieces, piece{})
		}
		p.pieces[first].hash = mix(p.pieces[first].hash, carried.hash)
		p.pieces[len(p.pieces)-1].size += carried.size
		carried = piece{}
		if p.opening == 0 && string(p.message.role) == `"user"` {
			p.opening = len(p.pieces)
		}
	}
}

// readRendered reads a message, and reports whether any of it reaches the prompt.
// A system message with a billing block is read twice, since its role may come after its content.
func (p *promptReader) readRendered() bool {
	start, first, media := p.scanner, len(p.pieces), p.Media
	p.message = message{}
	p.readMessage()
	if p.format != Anthropic || !p.message.billing || string(p.message.role) != `"system"` {
		return true
	}
	p.scanner, p.pieces, p.Media, p.message = start, p.pieces[:first], media, message{noBills: true}
	p.readMessage()
	return len(p.pieces) > first
}

func (p *promptReader) readMessage() {
	s, m, first, media := &p.scanner, &p.message, len(p.pieces), p.Media
	p.textEnd = 0
	for key := range s.Members {
		switch {
		case string(key) == "content", string(key) == "output" && p.format == Responses:
			p.pieces, p.Media, p.textEnd = p.pieces[:first], media, 0
			isText := s.Peek() == jsonscan.String
			p.readContent()
			if isText {
				p.textEnd = s.Offset() - 1
			}
		case s.Peek() == jsonscan.Null, p.unrendered(key):
		case string(key) == "role":
			m.role = s.Skip()
			if !unset(m.role) {
				m.rest.hash += mix(xxh3.Hash(key), xxh3.Hash(m.role))
			}
		default:
			if value := s.Compact(&p.scratch); !unset(value) {
				m.rest = piece{m.rest.hash + mix(xxh3.Hash(key), xxh3.Hash(value)), m.rest.size + len(value)}
			}
		}
	}
}

// unrendered reports whether a member of a message is bookkeeping, which clients add and drop between turns.
func (p *promptReader) unrendered(key []byte) bool {
	switch string(key) {
	case "cache_control":
		return true
	case "type", "id", "status", "phase":
		return p.format == Responses
	}
	return false
}

// readContent reads a text, or a list of parts.
func (p *promptReader) readContent() {
	if p.scanner.Peek() == jsonscan.String {
		p.addText()
		return
	}
	for range p.scanner.Elements {
		p.readPart()
	}
}

func (p *promptReader) readPart() {
	s := &p.scanner
	if s.Peek() == jsonscan.String {
		p.addText()
		return
	}
	for key := range s.Members {
		switch string(key) {
		case "text", "refusal", "thinking":
			p.addText()
		case "content": // of Anthropic's tool results
			p.readContent()
		case "input": // of its tool calls
			p.add(s.Compact(&p.scratch))
		case "source", "image_url", "audio_url", "input_audio", "video_url", "file", "file_data", "file_url",
			"image_embeds", "audio_embeds", "video_embeds":
			if s.Peek() != jsonscan.Null {
				p.addMedium(s.Compact(&p.scratch))
			}
		}
	}
}

func (p *promptReader) addText() {
	text := p.readString()
	if bytes.HasPrefix(text, []byte(BillingPrefix)) {
		p.message.billing = true
		if p.message.noBills {
			return
		}
	}
	p.add(text)
}

// addMedium adds a piece that has no size, since a medium's tokens have nothing to do with its bytes.
func (p *promptReader) addMedium(value []byte) {
	p.pieces = append(p.pieces, piece{hash: xxh3.Hash(value)})
	p.Media++
}
