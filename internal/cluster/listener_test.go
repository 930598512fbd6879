package cluster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kvrouter/kvrouter/routing"
)

// recorder is a gateway with one replica, "a".
type recorder struct {
	router   *routing.Router
	requests map[string]int
	tokens   float64
	arrivals int
	spent    []Spend
	owners   chan Owner
	marks    chan Mark
}

func newRecorder(t testing.TB) *recorder {
	router, err := routing.New(routing.Options{})
	if err != nil {
		t.Fatal(err)
	}
	router.Upsert(0, routing.Replica{ID: "a", Models: []routing.Model{{Name: "llama"}}})
	return &recorder{router: router, requests: map[string]int{}, owners: make(chan Owner, 1000), marks: make(chan Mark, 1000)}
}

func (r *recorder) Route(use func(time.Duration, *routing.Router))  { use(time.Second, r.router) }
func (r *recorder) Inherit(_ string, owed float64, _ time.Duration) { r.tokens = owed }
func (r *recorder) Own(o Owner)                                     { r.owners <- o }
func (r *recorder) Mark(m Mark)                                     { r.marks <- m }
func (r *recorder) replica() routing.ReplicaStatus                  { return r.router.Status(time.Second)[0] }

func (r *recorder) Spend(counts []Spend) { r.spent = append(r.spent, counts...) }
func (r *recorder) Spending() []Spend    { return nil }

func (r *recorder) Charge(tenant string, u Usage) {
	r.requests[tenant], r.tokens = u.Requests, r.tokens+u.Tokens
	r.arrivals += u.Arrivals
}

func listenerOf(r *recorder) *listener {
	return newListener(New(r, Options{Logger: slog.New(slog.DiscardHandler)}), position{millis: 1})
}

func sample(t testing.TB, name string) entry {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return entry{data: string(data)}
}

// The samples are what a released gateway leaves in Valkey. Never change them.
func TestFormat1IsRead(t *testing.T) {
	r := newRecorder(t)
	l := listenerOf(r)
	l.applyNews(new(decode[news](l, traffic, sample(t, "traffic-v1.json"))))
	l.deliverMarks()
	if s := r.replica(); s.InFlight != 1 || s.Backlog != 0 || s.ShadowTokens != 1000 || r.requests["search"] != 1 || r.tokens != 1100 {
		t.Errorf("the replica has %+v, and the tenant %v requests and %v tokens", s, r.requests, r.tokens)
	}
	if drain, contain := <-r.marks, <-r.marks; drain.Kind != Drain || !drain.On || !contain.On || contain.Entry.Hash != 1<<64-1 || contain.Entry.Depth != 2 {
		t.Errorf("the marks are %+v and %+v", drain, contain)
	}
	if got := decode[[]Owner](l, owners, sample(t, "owners-v1.json")); !slices.Equal(got, []Owner{{1<<64 - 1, "a", "search", 7}}) {
		t.Errorf("the owners are %+v", got)
	}
}

func TestANewSessionVoidsWhatTheLastLeftOpen(t *testing.T) {
	r := newRecorder(t)
	l := listenerOf(r)
	n := decode[news](l, traffic, sample(t, "traffic-v1.json"))
	l.applyNews(&n)
	l.applyNews(&news{From: n.From, Session: n.Session + 1})
	if s := r.replica(); s.InFlight != 0 || r.requests["search"] != 0 {
		t.Errorf("the replica has %+v, and the tenant %v", s, r.requests)
	}
}

func TestMarksConvergeInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		heardAt := rapid.SliceOf(rapid.Custom(func(t *rapid.T) Mark {
			return Mark{Name: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "name"), On: rapid.Bool().Draw(t, "on"), At: time.Unix(rapid.Int64Range(1, 3).Draw(t, "at"), 0)}
		})).Draw(t, "marks")
		one, other := marks{all: map[markKey]Mark{}}, marks{all: map[markKey]Mark{}}
		for i, m := range rapid.Permutation(heardAt).Draw(t, "order") {
			one.merge(heardAt[i])
			other.merge(m)
		}
		for key, m := range one.all {
			if other.all[key] != m {
				t.Fatalf("%+v and %+v", m, other.all[key])
			}
		}
		one.set(time.Unix(0, 0), Mark{Name: "a", On: true})
		if !other.merge(one.all[markKey{name: "a"}]) {
			t.Fatal("a mark from a slow clock is ignored")
		}
	})
}

func FuzzNews(f *testing.F) {
	f.Add(sample(f, "traffic-v1.json").data)
	f.Add(`{"from":"x","placed":[{"replica":"a","blocks":"AQAAAAAAAAAAAAAAAQAAAAAAAAAAAAAA","tokens":-1}],"progress":[[0,18446744073709551615]]}`)
	f.Fuzz(func(t *testing.T, data string) {
		r := newRecorder(t)
		l := listenerOf(r)
		n := decode[news](l, traffic, entry{data: data})
		l.applyHistory(&n, 0)
		l.applyNews(&n)
		l.dropSilent(0)
		if r.replica().InFlight != 0 {
			t.Errorf("a peer that is gone has left %+v", r.replica())
		}
	})
}

func TestOnlyHistorysLastDebtIsInherited(t *testing.T) {
	r := newRecorder(t)
	l := listenerOf(r)
	for _, data := range []string{`{"from":"x","tenants":{"a":{"tokens":4000,"owed":4000}}}`, `{"from":"x","tenants":{"a":{"tokens":-3900,"owed":100}}}`} {
		if err := l.take(entry{data: data}); err != nil || r.tokens != 0 {
			t.Fatalf("%v tokens are inherited before history is over: %v", r.tokens, err)
		}
	}
	if err := l.take(entry{l.firstNews, "null"}); err != nil || r.tokens != 100 {
		t.Errorf("%v tokens are inherited: %v", r.tokens, err)
	}
}

func TestAGatewayThatFallsBehindTakesNoOldNewsForLoad(t *testing.T) {
	r := newRecorder(t)
	l := listenerOf(r)
	e := sample(t, "traffic-v1.json")
	e.millis, l.written.millis = 1000, 5001
	if err := l.take(e); !errors.Is(err, errBehind) || r.replica().InFlight != 0 || !l.cursors[traffic].before(e.position) {
		t.Errorf("news that is over 4 s old gives %v and %+v", err, r.replica())
	}
	e.millis = 1001
	if err := l.take(e); err != nil || r.replica().InFlight != 1 {
		t.Errorf("news that is 4 s old gives %v and %+v", err, r.replica())
	}
}

func TestErrorsAreExplainedWithoutSecrets(t *testing.T) {
	for _, c := range []struct {
		front string // of the URL
		err   error
		want  string
	}{
		{"valkey://:hunter2", errors.New("unknown command AUTH hunter2"), "unknown command AUTH <hidden>"},
		{"redis://hunter2", errors.New("unknown command AUTH hunter2"), "unknown command AUTH <hidden>"},
		{"redis://hunter2", errors.New("WRONGPASS"), "the server wants a password, which follows a colon: valkey://:PASSWORD@host"},
		{"valkey://:hunter2", context.DeadlineExceeded, "no answer in 2s"},
		{"valkeys://:hunter2", context.DeadlineExceeded, "no answer in 2s; a server without TLS needs valkey://"},
		{"valkey://", errors.New("received unknown message type: 72"), "what answers is not Valkey or Redis; check the port"},
	} {
		if got := (&Options{URL: c.front + "@host"}).explain(c.err); got.Error() != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
