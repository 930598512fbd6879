package routing

import (
	"math"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// What a request is taken to be like until its model's replies say better.
const (
	tokensPerMessage = 4   // of a chat template
	tokensPerMedium  = 800 // an image, typically
	bytesPerToken    = 4
	assumedOutput    = 256 // tokens

	// The assumptions weigh as much as this many real tokens or answers. More is steadier at first, and wrong for longer.
	bytesPrior   = 250 // tokens
	outputPrior  = 4   // answers, for their mean
	lengthsPrior = 16  // answers, for their distribution

	lengthOctaves = 18   // covers answers of up to 262,144 tokens
	lengthMemory  = 2048 // answers; a distribution's tail takes more of them than a mean does
)

// traffic is what the requests for one name are like.
type traffic struct {
	bytes, tokens average // of prompts
	output        average // tokens
	lengths       lengths
}

func newTraffic() *traffic {
	return &traffic{
		bytes: average{bytesPerToken * bytesPrior, 1}, tokens: average{bytesPrior, 1},
		output: average{assumedOutput, outputPrior}, lengths: newLengths(assumedOutput),
	}
}

func (h *traffic) promptTokens(q *Request) float64 {
	if q.Tokens > 0 {
		return float64(q.Tokens)
	}
	return max(1, float64(q.Bytes)*h.tokens.value/h.bytes.value+float64(q.Messages*tokensPerMessage+q.Media*tokensPerMedium))
}

func (h *traffic) outputTokens(q *Request) float64 {
	if q.MaxTokens > 0 {
		return min(h.output.value, float64(q.MaxTokens))
	}
	return h.output.value
}

func (h *traffic) learn(q *Request, record *timing.Record) {
	// An answer that a low limit cut short says nothing of how long answers are.
	if output := float64(record.OutputTokens); output > 0 && (record.OutputTokens != q.MaxTokens || output > h.output.value) {
		h.output.add(output, 1, shareMemory)
		h.lengths.add(output)
	}
	if record.Exact && record.PromptTokens > 0 && q.Tokens == 0 && q.Media == 0 && q.Bytes > 0 {
		h.bytes.add(float64(q.Bytes), 1, shareMemory)
		h.tokens.add(float64(max(record.PromptTokens-q.Messages*tokensPerMessage, 1)), 1, shareMemory)
	}
}

// lengths is the distribution of answers' lengths, in half octaves.
type lengths struct {
	atLeast [2*lengthOctaves + 2]float64 // the share of answers that reach each bucket
	seen    float64
}

func newLengths(mean float64) lengths {
	l := lengths{seen: lengthsPrior}
	for i := range l.atLeast {
		l.atLeast[i] = math.Exp(-math.Exp2(float64(i)/2) / mean)
	}
	return l
}

// bucket is about 2·log2(tokens), read from the bits of the float.
func bucket(tokens float64) float64 {
	const one, mantissa = 1023 << 52, 1 << 52
	return float64(int64(math.Float64bits(min(max(tokens, 1), 1<<lengthOctaves)))-one) * (2.0 / mantissa)
}

func (l *lengths) add(tokens float64) {
	l.seen = min(l.seen+1, lengthMemory)
	weight, reached := 1/l.seen, int(bucket(tokens))
	for i := range l.atLeast {
		l.atLeast[i] *= 1 - weight
		if i <= reached {
			l.atLeast[i] += weight
		}
	}
}

// beyond is the share of answers that are longer than this.
func (l *lengths) beyond(tokens float64) float64 {
	x := bucket(tokens)
	i := int(x)
	return l.atLeast[i] + (x-float64(i))*(l.atLeast[i+1]-l.atLeast[i])
}
