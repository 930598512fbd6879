package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
)

const httpPort = `{"name":"http","port":8000,"protocol":"TCP"}`

func slice(name, family, ports string, endpoints ...string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q},"addressType":%q,"ports":[%s],"endpoints":[%s]}`, name, family, ports, strings.Join(endpoints, ","))
}

func pod(uid, ip, conditions string) string {
	return fmt.Sprintf(`{"addresses":[%q],"conditions":{%s},"targetRef":{"uid":%q}}`, ip, conditions, uid)
}

func TestSlicesBecomeEndpoints(t *testing.T) {
	const twoPorts = `{"name":"metrics","port":9000},{"name":"api","port":8000}`
	x := pod("x", "192.0.2.1", "")
	for name, c := range map[string]struct {
		slices       []string
		port, scheme string
		want         string
	}{
		"no slice":      {},
		"a placeholder": {slices: []string{`{"metadata":{"name":"a"},"addressType":"IPv4","ports":null,"endpoints":null}`}},
		"conditions": {
			slices: []string{slice("a", "IPv4", httpPort, x, pod("y", "192.0.2.2", `"ready":false`), pod("z", "192.0.2.3", `"ready":true,"serving":false`),
				pod("t", "192.0.2.4", `"ready":false,"serving":true,"terminating":true`))},
			want: "http://192.0.2.1:8000 x, http://192.0.2.2:8000 y unready, http://192.0.2.3:8000 z unready, http://192.0.2.4:8000 t terminating",
		},
		"a pod in two slices": {
			slices: []string{slice("a", "IPv4", httpPort, x), slice("b", "IPv4", httpPort, pod("x", "192.0.2.1", `"terminating":true`))},
			want:   "http://192.0.2.1:8000 x terminating",
		},
		"an address taken over": {
			slices: []string{slice("a", "IPv4", httpPort, pod("old", "192.0.2.1", `"terminating":true`), x)}, want: "http://192.0.2.1:8000 x",
		},
		"dual stack": {
			slices: []string{slice("a", "IPv6", httpPort, pod("x", "2001:db8::1", ""), pod("y", "2001:db8::2", "")), slice("b", "IPv4", httpPort, x)},
			want:   "http://192.0.2.1:8000 x, http://[2001:db8::2]:8000 y",
		},
		"no pods":          {slices: []string{slice("a", "IPv4", httpPort, `{"addresses":["192.0.2.1"]}`, `{"addresses":["192.0.2.2"]}`, `{}`)}, want: "http://192.0.2.1:8000, http://192.0.2.2:8000"},
		"https":            {slices: []string{slice("a", "IPv4", httpPort, x)}, scheme: "https", want: "https://192.0.2.1:8000 llama.prod.svc x"},
		"a port by name":   {slices: []string{slice("a", "IPv4", twoPorts, x)}, port: "api", want: "http://192.0.2.1:8000 x"},
		"a port by number": {slices: []string{slice("a", "IPv4", twoPorts, x)}, port: "8000", want: "http://192.0.2.1:8000 x"},
		"the http port":    {slices: []string{slice("a", "IPv4", `{"name":"metrics","port":9000},`+httpPort, x)}, want: "http://192.0.2.1:8000 x"},
		"no ports":         {slices: []string{slice("a", "IPv4", "", x)}, port: "81", want: "http://192.0.2.1:81 x"},
		"which port?":      {slices: []string{slice("a", "IPv4", twoPorts, x)}, want: "error: the Service's ports on its pods are [metrics 9000, api 8000]"},
		"the outer port":   {slices: []string{slice("a", "IPv4", httpPort, x)}, port: "80", want: "error: the Service's ports on its pods are [http 8000]"},
		"a port in a rollout": {
			slices: []string{slice("a", "IPv4", httpPort, pod("y", "192.0.2.2", "")), slice("b", "IPv4", twoPorts, x)}, port: "api", want: "http://192.0.2.1:8000 x",
		},
	} {
		byName := map[string]endpointSlice{}
		for _, text := range c.slices {
			var s endpointSlice
			must(t, json.Unmarshal([]byte(text), &s))
			byName[s.Metadata.Name] = s
		}
		service := config.Kubernetes{Service: "llama", Namespace: "prod", Port: c.port, Scheme: cmp.Or(c.scheme, "http")}
		expect(t, name, show(endpointsOf(byName, service)), c.want)
	}
}

func writeKubeconfig(t *testing.T, path, server string) {
	must(t, os.WriteFile(path, fmt.Appendf(nil, `{"current-context": "c", "clusters": [{"name": "c", "cluster": {"server": %q}}],
		"contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "prod"}}]}`, server), 0o600))
}

func TestListAndWatch(t *testing.T) {
	var mayWatch atomic.Bool
	events := make(chan string, 4)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/apis/discovery.k8s.io/v1/namespaces/prod/endpointslices" || r.FormValue("labelSelector") != "kubernetes.io/service-name=llama":
			t.Errorf("it asked for %s", r.URL)
		case r.FormValue("watch") == "":
			fmt.Fprintf(w, `{"metadata":{"resourceVersion":"7"},"items":[%s]}`, slice("a", "IPv4", httpPort, pod("x", "192.0.2.1", "")))
		case !mayWatch.Load() || r.FormValue("resourceVersion") != "7":
			http.Error(w, `{"message":"cannot watch"}`, http.StatusForbidden)
		default:
			for len(events) > 0 {
				fmt.Fprintln(w, <-events)
			}
		}
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	quiet := slog.New(slog.DiscardHandler)
	source := New(config.Pool{Kubernetes: config.Kubernetes{Service: "llama", Kubeconfig: kubeconfig}}, quiet).(kubernetes)
	session := func() string {
		var answers []string
		if err := source.follow(t.Context(), func(e []Endpoint, err error) { answers = append(answers, show(e, err)) }); err != nil {
			answers = append(answers, show(nil, err))
		}
		return strings.Join(answers, "; ")
	}
	expect(t, "without the file", session(), "error: cannot use the kubeconfig")
	writeKubeconfig(t, kubeconfig, server.URL)
	expect(t, "without the right to watch", session(), "error: the API server answers 403: cannot watch")

	mayWatch.Store(true)
	events <- `{"type":"ADDED","object":` + slice("b", "IPv4", httpPort, pod("y", "192.0.2.2", "")) + `}`
	events <- `{"type":"DELETED","object":` + slice("a", "IPv4", "") + `}`
	events <- `{"type":"MODIFIED","object":` + slice("b", "IPv4", "") + `}`
	events <- `{"type":"ERROR","object":{"kind":"Status","code":410}}`
	expect(t, "a watch", session(), "http://192.0.2.1:8000 x; http://192.0.2.1:8000 x, http://192.0.2.2:8000 y; http://192.0.2.2:8000 y; ")
	server.Close()
	expect(t, "without the server", session(), "error: cannot reach the API server at 127.0.0.1")
}

func TestShortWatchesAreRepeatedSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		lengths := []time.Duration{0, 0, apiTimeout, 0, watchDuration, 0}
		least := []time.Duration{0, time.Second, 2 * time.Second, longestPause, longestPause, shortestPause}
		i, ended := 0, time.Now()
		repeat(ctx, func() error {
			if paused := time.Since(ended); paused < least[i] || paused > 2*least[i] {
				t.Errorf("session %d began after %v, want %v to twice that", i, paused, least[i])
			}
			time.Sleep(lengths[i])
			i, ended = i+1, time.Now()
			if i == len(lengths) {
				stop()
			}
			return nil
		})
	})
}

func TestRetryAfterIsReadWhereverTheServerPutsIt(t *testing.T) {
	const list = `{"metadata":{"resourceVersion":"7"}}`
	for name, c := range map[string]struct {
		status       int
		header, body string
		want         time.Duration
	}{
		"in seconds":       {429, "30", "", 30 * time.Second},
		"in the status":    {503, "", `{"details":{"retryAfterSeconds":20}}`, 20 * time.Second},
		"in a watch event": {200, "", `{"type":"ERROR","object":{"metadata":{},"code":429,"details":{"retryAfterSeconds":10}}}`, 10 * time.Second},
		"as a far date":    {429, "Fri, 31 Dec 9999 23:59:59 GMT", "", longestRetryAfter},
		"as a past date":   {429, "Thu, 01 Jan 1970 00:00:00 GMT", "", 0},
		"beyond reason":    {429, "99999999999999999999", "", longestRetryAfter},
		"as nonsense":      {429, "soon", "", 0},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("watch") == "" {
				fmt.Fprint(w, list)
				return
			}
			w.Header().Set("Retry-After", c.header)
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))
		source := kubernetes{Kubernetes: config.Kubernetes{Service: "llama", Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}}
		writeKubeconfig(t, source.Kubeconfig, server.URL)
		err := source.follow(t.Context(), func([]Endpoint, error) {})
		if refusal, ok := errors.AsType[apiError](err); !ok || refusal.retryAfter != c.want {
			t.Errorf("%s: got %v and a wait of %v, want %v", name, err, refusal.retryAfter, c.want)
		}
		server.Close()
	}
}

func TestTheNextListWaitsForRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), 100*time.Second)
		defer stop()
		lists := 0
		repeat(ctx, func() error {
			lists++
			return apiStatus{Code: http.StatusTooManyRequests}.asError("40")
		})
		if lists != 3 {
			t.Errorf("%d lists in 100 s, want 3", lists)
		}
	})
}
