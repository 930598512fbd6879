package proxy_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kvrouter/kvrouter/internal/certs/certstest"
	"github.com/kvrouter/kvrouter/internal/discovery"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

const (
	onePool  = "pools: [{name: a, kubernetes: a}]"
	twoPools = "pools: [{name: a, kubernetes: a}, {name: b, kubernetes: b}]"
)

// service is a source that says what a test tells it to.
type service struct {
	g       *rig
	report  atomic.Pointer[func([]discovery.Endpoint, error)]
	running atomic.Int32
	runs    atomic.Int32
}

func (s *service) Run(ctx context.Context, report func([]discovery.Endpoint, error)) {
	s.report.Store(&report)
	s.runs.Add(1)
	s.running.Add(1)
	<-ctx.Done()
	s.running.Add(-1)
}

func (s *service) answer(pods []discovery.Endpoint, err error) {
	(*s.report.Load())(pods, err)
	s.g.pass(50 * ms)
}

func (s *service) list(pods ...discovery.Endpoint) { s.answer(pods, nil) }

// discover reloads with pools that follow the Services a and b.
func (g *rig) discover(settings string) (a, b *service) {
	a, b = &service{g: g}, &service{g: g}
	g.gateway.UseSources(map[string]discovery.Source{"a": a, "b": b})
	g.switchTo(settings)
	return a, b
}

func (g *rig) switchTo(settings string) {
	g.Helper()
	if err := g.gateway.Reload(g.settings(settings)); err != nil {
		g.Fatal(err)
	}
}

func (g *rig) pod(i int, uid string, standing discovery.Standing) discovery.Endpoint {
	return discovery.Endpoint{URL: g.replicas[i].URL, Instance: uid, Standing: standing}
}

func (g *rig) roster() string {
	var rows []string
	for _, s := range adminJSON[[]replicaStatus](g, "/api/replicas") {
		rows = append(rows, fmt.Sprint(s.Pool, " ", strings.TrimSuffix(strings.TrimPrefix(s.URL, "http://"), ":8000"), " ", s.State))
	}
	return strings.Join(rows, ", ")
}

func TestATerminatingPodIsDrained(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		a, _ := g.discover(onePool)
		a.list(g.pod(0, "old", discovery.Ready), g.pod(1, "new", discovery.Unready))
		same(g, "the roster", g.roster(), "a r0 healthy, a r1 down")
		stream := g.send(chat(g.text(50), 500))
		g.pass(100 * ms)
		a.list(g.pod(0, "old", discovery.Terminating), g.pod(1, "new", discovery.Ready))
		g.admin(http.MethodPost, "/api/replicas/a/resume")
		same(g, "the roster after a resume", g.roster(), "a r0 draining, a r1 healthy")
		g.mustAll(g.chats(6, 50, 2))
		a.list(g.pod(1, "new", discovery.Ready))
		same(g, "the roster while the stream runs", g.roster(), "a r1 healthy, a r0 draining")
		g.finish(stream)
		same(g, "the shares", fmt.Sprint(g.shares()), "[1 6]")
		same(g, "the roster at last", g.roster(), "a r1 healthy")
	})
}

func TestAStreamMovesWhenItsTerminatingPodIsKilled(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		a, _ := g.discover(onePool)
		a.list(g.pod(0, "old", discovery.Ready))
		stream := g.send(chat(g.text(50), 300))
		g.pass(100 * ms)
		a.list(g.pod(0, "old", discovery.Terminating), g.pod(1, "new", discovery.Ready))
		g.replicas[0].Kill()
		g.finish(stream)
		same(g, "resumes", g.metric("router_resumes_total"), 1)
	})
}

func TestANewPodAtAnOldAddressStartsAfresh(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		a, _ := g.discover(onePool)
		a.list(g.pod(0, "old", discovery.Ready))
		question := chat(g.text(4000), 2)
		expected := func() int {
			id := g.must(question).header.Get("X-Request-Id")
			g.pass(ms)
			return adminJSON[struct {
				Tokens int `json:"predicted_cached_tokens"`
			}](g, "/api/requests/"+id).Tokens
		}
		expected()
		between(g, "tokens expected in the old pod's cache", expected(), 3000, 5000)
		g.admin(http.MethodPost, "/api/replicas/r0:8000/drain")
		same(g, "the old pod", g.roster(), "a r0 draining")
		a.list(g.pod(0, "new", discovery.Ready))
		same(g, "the new pod", g.roster(), "a r0 healthy")
		same(g, "tokens expected in its cache", expected(), 0)
	})
}

func TestAnAddressBelongsToOnePool(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		a, b := g.discover(twoPools)
		a.list(g.pod(0, "x", discovery.Ready))
		b.list(g.pod(0, "x", discovery.Ready))
		b.list(g.pod(0, "x", discovery.Ready), g.pod(1, "y", discovery.Ready))
		same(g, "the roster", g.roster(), "a r0 healthy, b r1 healthy")
		same(g, "warnings", strings.Count(g.log.String(), "two pools list"), 1)
		a.list()
		same(g, "once the first pool lets go", g.roster(), "b r0 healthy, b r1 healthy")
		a.list(g.pod(1, "before y", discovery.Terminating))
		same(g, "with a predecessor in the first pool", g.roster(), "b r1 healthy, b r0 healthy")
		g.mustAll(g.chats(4, 50, 2))
	})
}

func TestOutagesAndReloadsKeepTheList(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		a, b := g.discover(onePool)
		a.list(g.pod(0, "x", discovery.Ready))
		same(g, "the gauge", g.metric("router_discovery_ok", `pool="a"`), 1)
		a.answer(nil, errors.New("refused"))
		a.answer(nil, errors.New("timed out"))
		g.switchTo(onePool + "\nlimits: {queue: 9}")
		same(g, "the gauge in an outage", g.metric("router_discovery_ok", `pool="a"`), 0)
		same(g, "warnings", strings.Count(g.log.String(), "discovery fails"), 1)
		same(g, "starts of the source", a.runs.Load(), 1)
		g.must(chat("hello", 2))

		g.switchTo("pools: [{name: a, kubernetes: b}]")
		same(g, "before the new source answers", g.roster(), "a r0 healthy")
		same(g, "old sources that run", a.running.Load(), 0)
		b.list(g.pod(1, "y", discovery.Ready))
		same(g, "after it has", g.roster(), "a r1 healthy")
	})
}

func TestASharedDrainWaitsForItsReplica(t *testing.T) {
	runCluster(t, `pools: [{name: a, backends: ["http://r0:8000", "http://r1:8000"]}]`, equal(2, vllm.Config{}), func(c *crew, other *mate) {
		a, _ := c.discover(clustered + onePool)
		a.list(c.pod(0, "", discovery.Ready))
		other.operate(http.MethodPost, "/api/replicas/r1:8000/drain")
		c.pass(50 * ms)
		a.list(c.pod(0, "", discovery.Ready), c.pod(1, "", discovery.Ready))
		same(c.rig, "the roster", c.roster(), "a r0 healthy, a r1 draining")
	})
}

func TestAPoolWakesFromZero(t *testing.T) {
	for name, label := range map[string]string{"long": "long", `""`: "default"} {
		path := filepath.Join(t.TempDir(), "replicas.txt") // not there at first
		run(t, fmt.Sprintf("pools: [{name: %s, file: %q}]", name, path), equal(1, vllm.Config{}), func(g *rig) {
			g.expect(chat("hello", 2), http.StatusServiceUnavailable)
			same(g, "demand", g.metric("router_pool_demand", `pool="`+label+`"`), 1)
			if err := os.WriteFile(path, []byte("r0:8000\n"), 0o600); err != nil {
				g.Fatal(err)
			}
			g.pass(1100 * ms)
			g.must(chat("hello", 2))
		})
	}
}

func TestACertificateIsHeldAgainstTheName(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		file := filepath.Join(g.TempDir(), "replica.pem")
		certstest.Write(g.T, file, "llama.test")
		pair, err := tls.LoadX509KeyPair(file, file)
		if err != nil {
			g.Fatal(err)
		}
		g.rehost(0, vllm.Config{}, func(l net.Listener) net.Listener {
			return tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{pair}})
		})
		a, _ := g.discover(fmt.Sprintf("pools: [{name: a, kubernetes: a, tls: {ca_file: %q}}]", file))
		a.list(discovery.Endpoint{URL: "https://r0:8000", Name: "llama.test"})
		g.must(chat("hello", 2))
		a.list(discovery.Endpoint{URL: "https://r0:8000", Name: "other.test"})
		same(g, "under another name", g.roster(), "a https://r0 down")
	})
}
