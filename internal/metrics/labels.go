package metrics

import (
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
)

// Labels name a request's series. Each combination is kept for good, so a value must be configured
// or reported by a replica, never taken from a client. An unknown value is empty.
type Labels struct {
	Operation string // Chat, TextCompletion, or another fixed name
	Model     string
	Pool      string
	Precision string
	Length    Length
}

// The operations, as the GenAI conventions name them.
const (
	Chat           = "chat"
	TextCompletion = "text_completion"
)

// Length is a class of prompt lengths. The zero value is unknown.
type Length uint8

// LengthOf returns the class of a prompt. The classes are fixed, so that series stay comparable when the break-even moves.
func LengthOf(tokens int) Length {
	class := Length(0)
	for _, from := range [...]int{1, 1000, 4000, 16_000, 64_000} {
		if tokens >= from {
			class++
		}
	}
	return class
}

func (l Length) String() string {
	return [...]string{"", "0-1k", "1k-4k", "4k-16k", "16k-64k", "64k+"}[l]
}

func (l Labels) with(more ...attribute.KeyValue) attribute.Set {
	return attribute.NewSet(append(more,
		attribute.String("gen_ai.provider.name", "vllm"), attribute.String("gen_ai.operation.name", l.Operation), attribute.String("gen_ai.request.model", l.Model),
		attribute.String("pool", l.Pool), attribute.String("precision", l.Precision), attribute.String("length", l.Length.String()))...)
}

func tokenType(name string) attribute.KeyValue { return attribute.String("gen_ai.token.type", name) }

// table holds one value for each key that it has been asked for.
type table[Key comparable, Value any] struct {
	mu     sync.Mutex
	values map[Key]*Value
}

func (t *table[Key, Value]) get(key Key, create func(Key) *Value) *Value {
	t.mu.Lock()
	defer t.mu.Unlock()
	value := t.values[key]
	if value == nil {
		if value = create(key); t.values == nil {
			t.values = map[Key]*Value{}
		}
		t.values[key] = value
	}
	return value
}

func (t *table[Key, Value]) all() []*Value {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.values))
}
