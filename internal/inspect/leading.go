package inspect

import (
	"bytes"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// readTools keeps the tools as compact JSON, without their cache_control.
func (p *promptReader) readTools() {
	s := &p.scanner
	if s.Peek() != jsonscan.Array {
		p.tools = append(p.tools[:0], s.Compact(&p.scratch)...)
		return
	}
	out := p.tools[:0]
	out = append(out, '[')
	for range s.Elements {
		out = append(out, '{')
		for key := range s.Members {
			if string(key) != "cache_control" {
				out = append(jsonscan.AppendEscaped(append(out, '"'), key), `":`...)
				out = append(append(out, s.Compact(&p.scratch)...), ',')
			}
		}
		out = append(bytes.TrimSuffix(out, []byte(",")), "},"...)
	}
	p.tools = append(bytes.TrimSuffix(out, []byte(",")), ']')
}

// joinSystem returns the blocks of a Messages system prompt as the one string that vLLM makes of them.
func (p *promptReader) joinSystem() []byte {
	s := &p.scanner
	p.system = append(p.system[:0], '"')
	for range s.Elements {
		for key := range s.Members {
			if string(key) != "text" {
				continue
			}
			if text := p.readString(); !bytes.HasPrefix(text, []byte(BillingPrefix)) {
				p.system = append(p.system, text...)
			}
		}
	}
	p.system = append(p.system, '"')
	return p.system
}

// addLeading adds one of the fields of leadingText, which has been scanned before.
func (p *promptReader) addLeading(field Field, value []byte) {
	p.scanner = jsonscan.New(value)
	switch {
	case field == tools:
		value = p.tools
	case field == system && p.format == Anthropic && value[0] == '[':
		value = p.joinSystem()
	case p.format == Pooling && (bytes.Contains(value, []byte(`_url"`)) || bytes.Contains(value, []byte(`_embeds"`))) && p.addWithMedia():
		return
	default:
		value = p.scanner.Compact(&p.scratch)
	}
	if !unset(value) {
		p.add(value)
	}
}

// addWithMedia reads a query or documents as parts, if there is a medium among them.
func (p *promptReader) addWithMedia() bool {
	start, first, media := p.scanner, len(p.pieces), p.Media
	if p.scanner.Peek() == jsonscan.Array {
		p.readContent()
	} else {
		p.readPart()
	}
	if p.Media == media {
		p.scanner, p.pieces = start, p.pieces[:first]
	}
	return p.Media > media
}

// addImages adds the images that a request for embeddings lists by themselves.
func (p *promptReader) addImages(list []byte) {
	p.scanner = jsonscan.New(list)
	for range p.scanner.Elements {
		p.addMedium(p.scanner.Compact(&p.scratch))
	}
}

// hashTemplateSettings returns the start of the chain of hashes.
func (p *promptReader) hashTemplateSettings(r *Request) uint64 {
	chain := uint64(seed)
	for _, s := range templateSettings {
		value := r.Value(s.field)
		if value != nil && s.member != "" {
			value = memberOf(value, s.member)
		}
		if value == nil || s.formats != nil && !slices.Contains(s.formats, r.Format) {
			continue
		}
		scanner := jsonscan.New(value)
		if value = scanner.Compact(&p.scratch); string(value) != "null" && string(value) != "{}" {
			chain = mix(chain+s.tag, xxh3.Hash(value))
		}
	}
	return chain
}
