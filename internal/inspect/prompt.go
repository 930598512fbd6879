package inspect

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	blockBytes = 512

	// The seed is fixed, because gateways share these hashes, even across releases.
	seed = 0x6b76726f75746572
)

// piece is the hash of one block's own text. Pieces are chained at the end, because the tools come first in the prompt
// but may come last in the body.
type piece struct {
	hash uint64
	size int
}

// promptReader cuts a prompt into pieces as the scanner passes over it.
type promptReader struct {
	scanner jsonscan.Scanner
	pieces  []piece
	format  Format
	message message // the one that is being read

	scratch, tools, system []byte

	Prompt
	prompts, textEnd int
	opening          int // pieces up to the end of the first user message
}

var promptReaders = sync.Pool{New: func() any { return new(promptReader) }}

func newPromptReader(body []byte, format Format) *promptReader {
	p := promptReaders.Get().(*promptReader)
	p.scanner, p.format = jsonscan.New(body), format
	return p
}

func (p *promptReader) release() {
	p.restart()
	p.scanner, p.message = jsonscan.Scanner{}, message{}
	promptReaders.Put(p)
}

// restart forgets what was read, as when a key comes again.
func (p *promptReader) restart() {
	p.pieces, p.Prompt, p.prompts, p.textEnd, p.opening = p.pieces[:0], Prompt{}, 0, 0, 0
}

func mix(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a^0xa0761d6478bd642f, b^0xe7037ed1a0b428db)
	return hi ^ lo
}

func (p *promptReader) add(data []byte) {
	for block := range slices.Chunk(data, blockBytes) {
		p.pieces = append(p.pieces, piece{xxh3.Hash(block), len(block)})
	}
}

// readString returns a string's content in canonical form. It is valid until scratch is used again.
func (p *promptReader) readString() []byte {
	raw, canonical := p.scanner.String()
	if canonical {
		return raw
	}
	p.scratch = jsonscan.AppendCanonical(p.scratch[:0], raw)
	return p.scratch
}

// readPrompts reads text, token ids, or a list of either.
func (p *promptReader) readPrompts() {
	p.restart()
	s := &p.scanner
	if s.Peek() != jsonscan.Array || s.PeekElement() == jsonscan.Number {
		p.Tokens = p.readPrompt()
		return
	}
	longest := -1
	for range s.Elements {
		first, start := len(p.pieces), s.Offset()
		tokens := p.readPrompt()
		if size := s.Offset() - start; size > longest {
			longest, p.Tokens, p.pieces = size, tokens, slices.Delete(p.pieces, 0, first)
		} else {
			p.pieces = p.pieces[:first]
		}
	}
}

// readPrompt reads one prompt and returns the number of its token ids, if it has any.
func (p *promptReader) readPrompt() (tokens int) {
	s := &p.scanner
	p.prompts++
	if s.Peek() == jsonscan.String {
		p.add(p.readString())
		p.textEnd = s.Offset() - 1
		return 0
	}
	p.scratch = p.scratch[:0]
	for range s.Elements {
		var id uint32
		for _, digit := range s.Skip() {
			id = 10*id + uint32(digit-'0')
		}
		p.scratch = binary.LittleEndian.AppendUint32(p.scratch, id)
		if len(p.scratch) == blockBytes {
			p.add(p.scratch)
			p.scratch = p.scratch[:0]
		}
		tokens++
	}
	p.add(p.scratch)
	return tokens
}

// finish chains the hashes into blocks: first the template settings, then the leading text, then the messages.
func (p *promptReader) finish(r *Request) Prompt {
	chain, body := p.hashTemplateSettings(r), len(p.pieces)
	p.message = message{}
	for _, field := range leadingText {
		if value := r.Value(field); value != nil && r.Format != Opaque {
			p.addLeading(field, value)
		}
	}
	if list := r.Value(images); list != nil && r.Format == Pooling {
		p.addImages(list)
	}
	blocks, size := make([]routing.Block, 0, len(p.pieces)), 0
	for _, part := range [][]piece{p.pieces[body:], p.pieces[:body]} {
		for _, piece := range part {
			chain, size = mix(chain, piece.hash), size+piece.size
			blocks = append(blocks, routing.Block{Hash: chain, End: int32(size)})
		}
	}
	p.Blocks, p.Bytes = blocks, size
	if len(p.Blocks) > 0 {
		p.Conversation = p.Blocks[min(len(p.pieces)-body+max(p.opening, 1), len(p.Blocks))-1].Hash
	}
	return p.Prompt
}

// Scope makes the blocks those of one model and one cache_salt, which may be nil. Call it once.
// It returns a fingerprint of the request that is the same under any salt, seed or length.
func (r *Request) Scope(model string, salt []byte) (fingerprint uint64) {
	if len(r.Blocks) == 0 {
		return 0
	}
	name := xxh3.HashString(model)
	fingerprint, key := mix(name+r.settings, r.Blocks[len(r.Blocks)-1].Hash), mix(name, xxh3.Hash(salt))
	for i := range r.Blocks {
		r.Blocks[i].Hash ^= key
	}
	return fingerprint
}
