//go:build servers

// Package helm_test tests the chart with helm, and the chart and the router together against a real API server.
package helm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/config"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/proxy"
)

const (
	ready       = `{ready: true, serving: true, terminating: false}`
	terminating = `{ready: false, serving: true, terminating: true}`
)

func TestOnARealAPIServer(t *testing.T) {
	c, objects := startCluster(t), render(example)
	c.install(objects)
	token := c.accountToken()
	t.Setenv("KUBERNETES_SERVICE_HOST", "") // or a test that runs in a pod would ask that pod's cluster
	t.Setenv("KUBECONFIG", c.kubeconfig("router", token))
	r := startRouter(t, objects.settings())
	r.await("", 3)

	t.Log("endpoints are added")
	c.publish("a", map[int]string{1: ready})
	r.await("1 healthy", 3)
	stopTraffic := r.sendTraffic()
	c.publish("a", map[int]string{1: ready, 2: ready})
	c.publish("b", map[int]string{3: ready})
	r.await("1 healthy, 2 healthy, 3 healthy", 3)
	r.awaitTraffic(1, 2, 3)

	t.Log("one terminates and is removed, in the middle of an answer")
	release := r.holdAnAnswer(1)
	c.publish("a", map[int]string{1: terminating, 2: ready})
	r.await("1 draining, 2 healthy, 3 healthy", 3)
	r.awaitInFlight(1, 1)
	r.pods[1].Forget()
	r.awaitTraffic(2, 3)
	c.publish("a", map[int]string{2: ready})
	r.awaitTraffic(2, 3)
	release()
	r.await("2 healthy, 3 healthy", 3)
	if late := len(r.pods[1].Calls()); late > 0 {
		t.Errorf("the terminating pod got %d new requests", late)
	}
	r.pods[1].Kill()

	t.Log("the API server dies, and the endpoints change unseen, through one on another port")
	known := c.address
	c.kill()
	r.await("2 healthy, 3 healthy", 0)
	r.awaitTraffic(2, 3)
	c.startAPIServer(freeAddress())
	c.publish("a", map[int]string{2: ready, 4: ready})
	must(c.call(c.adminToken, http.MethodDelete, "/apis/discovery.k8s.io/v1/namespaces/"+namespace+"/endpointslices/b", ""))
	c.kill()
	r.await("2 healthy, 3 healthy", 0)

	t.Log("it comes back")
	c.startAPIServer(known)
	r.await("2 healthy, 4 healthy", 3)
	r.pods[3].Kill()
	c.publish("a", map[int]string{2: ready, 4: ready, 5: ready})
	r.await("2 healthy, 4 healthy, 5 healthy", 3)
	r.awaitTraffic(2, 4, 5)
	stopTraffic()
	if outages := r.outages.Load(); outages != 3 {
		t.Errorf("one outage of three sources was logged %d times", outages)
	}
}

// install dry-runs every object on the server, and then has helm install them.
func (c *cluster) install(objects chart) {
	for _, name := range []string{namespace, "search"} {
		c.apply("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}", name)
	}
	c.define("monitoring.coreos.com", "v1", "ServiceMonitor")
	c.define("monitoring.coreos.com", "v1", "PrometheusRule")
	c.define("keda.sh", "v1alpha1", "ScaledObject")
	all := slices.Concat(objects, render())
	for _, o := range all {
		if err := c.try(o, true); err != nil {
			c.Error(err)
		}
	}
	c.Logf("%d objects were dry-run", len(all))
	must(helm("install", example, "--kubeconfig="+c.kubeconfig("admin", c.adminToken)))

	// Pod security judges pods, not Deployments.
	pod := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "router", "namespace": %q}, "spec": %s}`,
		namespace, objects.find("Deployment", routerName).podSpec())
	eventually(c.T, func() error { return c.try(parseObjects(pod)[0], true) })
}

// accountToken returns a token of the chart's service account, having seen that it may do no more than it must.
func (c *cluster) accountToken() string {
	var issued struct{ Status struct{ Token string } }
	must(0, json.Unmarshal(must(c.call(c.adminToken, http.MethodPost, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+routerName+"/token", "{}")), &issued))
	const group = "/apis/discovery.k8s.io/v1"
	for _, own := range []string{namespace, "search"} {
		eventually(c.T, func() error {
			_, err := c.call(issued.Status.Token, http.MethodGet, group+"/namespaces/"+own+"/endpointslices", "")
			return err
		})
	}
	for _, call := range [][2]string{
		{http.MethodGet, group + "/endpointslices"},
		{http.MethodGet, group + "/namespaces/default/endpointslices"},
		{http.MethodDelete, group + "/namespaces/" + namespace + "/endpointslices/a"},
		{http.MethodGet, "/api/v1/namespaces/" + namespace + "/pods"},
		{http.MethodGet, "/api/v1/namespaces/" + namespace + "/secrets"},
	} {
		if _, err := c.call(issued.Status.Token, call[0], call[1], ""); err == nil || !strings.Contains(err.Error(), "403") {
			c.Errorf("%s was not forbidden: %v", call, err)
		}
	}
	return issued.Status.Token
}

// publish writes a slice of the BF16 pool's Service, given each pod's conditions.
// The API server refuses loopback addresses, so pods have documentation addresses, on a network in memory.
func (c *cluster) publish(name string, pods map[int]string) {
	var endpoints []string
	for n, conditions := range pods {
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [192.0.2.%d], conditions: %s, targetRef: {kind: Pod, name: p%[1]d, uid: u%[1]d}}", n, conditions))
	}
	c.apply(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %s, namespace: %s, labels: {kubernetes.io/service-name: %s-bf16}}
addressType: IPv4
ports: [{name: http, port: 8000}]
endpoints: [%s]
`, name, namespace, routerName, strings.Join(endpoints, ", "))
}

// router is a gateway, with a replica at each of the addresses 192.0.2.0 to 192.0.2.5.
type router struct {
	*testing.T
	pods    []*vllm.Replica
	client  *http.Client
	outages atomic.Int32
}

// Write takes the gateway's log.
func (r *router) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "discovery fails") {
		r.outages.Add(1)
	}
	return r.Output().Write(line)
}

func startRouter(t *testing.T, cfg config.Config) *router {
	network := new(vllm.Network)
	r := &router{T: t, client: &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DialContext: network.Dial}}}
	for n := range 6 {
		r.pods = append(r.pods, network.Start(fmt.Sprintf("192.0.2.%d:8000", n), vllm.Config{}))
		t.Cleanup(r.pods[n].Kill)
	}
	cfg.Cluster = config.Default().Cluster
	cfg.Failover.Attempts = 1          // so that no retry hides a request that was cut
	cfg.Routing.Policy = "round-robin" // so that every pod gets some
	gateway := must(proxy.New(cfg, proxy.Options{Dial: network.Dial, Logger: slog.New(slog.NewTextHandler(r, nil))}))
	clients, admin := network.Listen("router:8080"), network.Listen("router:8081")
	go func() { _ = gateway.Serve(clients, admin) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = gateway.Shutdown(ctx) // a test that failed may have left streams open
	})
	return r
}

func (r *router) call(method, url, token, body string) (string, error) {
	request := must(http.NewRequestWithContext(r.Context(), method, url, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := r.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	return string(reply), err
}

type replica struct {
	URL, State string
	InFlight   int `json:"in_flight"`
}

func (r *router) replicas() (all []replica) {
	must(0, json.Unmarshal([]byte(must(r.call(http.MethodGet, "http://router:8081/api/replicas", adminToken, ""))), &all))
	return all
}

// await waits for a roster, and for so many of the pools' sources to work.
func (r *router) await(roster string, sources int) {
	r.Helper()
	eventually(r.T, func() error {
		var rows []string
		for _, p := range r.replicas() {
			rows = append(rows, strings.TrimSuffix(strings.TrimPrefix(p.URL, "http://192.0.2."), ":8000")+" "+p.State)
		}
		slices.Sort(rows)
		working := 0
		for line := range strings.Lines(must(r.call(http.MethodGet, "http://router:8081/metrics", "", ""))) {
			if strings.HasPrefix(line, "router_discovery_ok{") && strings.HasSuffix(line, " 1\n") {
				working++
			}
		}
		if got := strings.Join(rows, ", "); got != roster || working != sources {
			return fmt.Errorf("the roster is %q with %d sources, not %q with %d", got, working, roster, sources)
		}
		return nil
	})
}

func (r *router) awaitInFlight(n, requests int) {
	r.Helper()
	eventually(r.T, func() error {
		if all := r.replicas(); !slices.ContainsFunc(all, func(p replica) bool { return p.URL == r.pods[n].URL && p.InFlight == requests }) {
			return fmt.Errorf("pod %d does not have %d requests: %v", n, requests, all)
		}
		return nil
	})
}

// awaitTraffic waits until each of these pods has had new requests.
func (r *router) awaitTraffic(pods ...int) {
	r.Helper()
	for _, n := range pods {
		r.pods[n].Forget()
		eventually(r.T, func() error {
			if len(r.pods[n].Calls()) < 3 {
				return fmt.Errorf("pod %d gets no requests", n)
			}
			return nil
		})
	}
}

// holdAnAnswer returns once a pod has begun a stream, which it finishes only after release.
func (r *router) holdAnAnswer(n int) (release func()) {
	held, hold := make(chan struct{}), make(chan struct{})
	var used atomic.Bool
	r.pods[n].Update(func(c *vllm.Config) {
		c.Script = func(call *vllm.Call) {
			if !used.Swap(true) {
				call.Emit(5)
				close(held)
				<-hold
			}
			call.Answer()
		}
	})
	<-held
	return func() { close(hold) }
}

// sendTraffic keeps some streams running until stop. Each must be whole.
func (r *router) sendTraffic() (stop func()) {
	const tokens = 20
	var clients sync.WaitGroup
	var stopped atomic.Bool
	var sent, failed atomic.Int32
	for range 8 {
		clients.Go(func() {
			for !stopped.Load() && failed.Load() < 10 {
				reply, err := r.call(http.MethodPost, "http://router:8080"+vllm.ChatPath, tenantKey, fmt.Sprintf(
					`{"model":%q,"messages":[{"role":"user","content":"question %d"}],"max_tokens":%d,"stream":true,"stream_options":{"include_usage":true}}`,
					vllm.Model, sent.Add(1), tokens))
				if err != nil || !strings.Contains(reply, fmt.Sprintf(`"completion_tokens":%d`, tokens)) || !strings.HasSuffix(reply, "data: [DONE]\n\n") {
					failed.Add(1)
					r.Errorf("a request failed: %v: %s", err, reply[max(0, len(reply)-400):])
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		stopped.Store(true)
		clients.Wait()
		r.Logf("%d of %d streams failed", failed.Load(), sent.Load())
	})
	r.Cleanup(stop)
	return stop
}
