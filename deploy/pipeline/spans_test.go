package pipeline

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"go.opentelemetry.io/collector/pdata/ptrace"
)

// spanSink stands where a tracing backend would, behind the collector.
type spanSink struct {
	raw transcript

	mu    sync.Mutex
	spans []ptrace.Span
}

func (s *spanSink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := s.take(r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (s *spanSink) take(compressed io.Reader) error {
	reader, err := gzip.NewReader(compressed)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(io.TeeReader(reader, &s.raw))
	if err != nil {
		return err
	}
	traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, span := range scope.Spans().All() {
				s.spans = append(s.spans, span)
			}
		}
	}
	return nil
}

func (s *spanSink) where(wanted func(ptrace.Span) bool) []ptrace.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.spans), func(span ptrace.Span) bool { return !wanted(span) })
}

func (s *spanSink) ofTrace(id string) []ptrace.Span {
	return s.where(func(span ptrace.Span) bool { return span.TraceID().String() == id })
}

// checkParents demands that the client's span has the gateway's as its child, and that one every wait and attempt.
func (s *spanSink) checkParents() error {
	var problems []error
	for _, child := range s.where(func(span ptrace.Span) bool { return span.Kind() != ptrace.SpanKindServer }) {
		if !slices.ContainsFunc(s.ofTrace(child.TraceID().String()), func(parent ptrace.Span) bool {
			return parent.Kind() == ptrace.SpanKindServer && parent.SpanID() == child.ParentSpanID()
		}) {
			problems = append(problems, fmt.Errorf("the span %s of trace %s is no child of a request's", child.Name(), child.TraceID()))
		}
	}
	for what, wanted := range map[string]func(ptrace.Span) bool{
		"child of the client's span": func(span ptrace.Span) bool {
			return span.TraceID().String() == clientTrace && span.ParentSpanID().String() == clientSpan && span.Name() == "chat "+model
		},
		"attempt with a first token in the client's trace": func(span ptrace.Span) bool {
			_, placed := span.Attributes().Get("router.replica")
			return span.TraceID().String() == clientTrace && placed && span.Events().Len() == 1 && span.Events().At(0).Name() == "first_token"
		},
		"wait": func(span ptrace.Span) bool { return span.Name() == "queue" },
		"failed attempt": func(span ptrace.Span) bool {
			return span.Name() == "attempt" && span.Status().Code() == ptrace.StatusCodeError
		},
	} {
		if len(s.where(wanted)) == 0 {
			problems = append(problems, errors.New("no span is a "+what))
		}
	}
	return errors.Join(problems...)
}
