package metrics

import "go.opentelemetry.io/otel/attribute"

// Labels name a request's series. Each combination is kept for good, so a value must be configured
// or reported by a replica, never taken from a client. An unknown value is empty.
type Labels struct {
	Operation string // Chat, TextCompletion, or another fixed name
	Model     string
	Pool      string
	Precision string
	Length    Length

	// BaseModel is set if Model is an adapter. It takes the place of Model once adapters have too many series.
	BaseModel string
}

// The operations, as the GenAI conventions name them.
const (
	Chat           = "chat"
	TextCompletion = "text_completion"
)

// Length is a class of prompt lengths. The zero value is unknown.
type Length string

// LengthOf returns the class of a prompt. The classes are fixed, so that series stay comparable when the break-even moves.
func LengthOf(tokens int) Length {
	switch {
	case tokens < 1:
		return ""
	case tokens < 1000:
		return "0-1k"
	case tokens < 4000:
		return "1k-4k"
	case tokens < 16_000:
		return "4k-16k"
	case tokens < 64_000:
		return "16k-64k"
	}
	return "64k+"
}

func (l Length) String() string { return string(l) }

func (l Labels) with(more ...attribute.KeyValue) attribute.Set {
	return attribute.NewSet(append(more,
		attribute.String("gen_ai.provider.name", "vllm"), attribute.String("gen_ai.operation.name", l.Operation), attribute.String("gen_ai.request.model", l.Model),
		attribute.String("pool", l.Pool), attribute.String("precision", l.Precision), attribute.String("length", l.Length.String()))...)
}

func tokenType(name string) attribute.KeyValue { return attribute.String("gen_ai.token.type", name) }
