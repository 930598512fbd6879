package proxy_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/certs/certstest"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/proxy"
)

// exchangeText sends one request on a connection of its own.
func (g *rig) exchangeText(text string) *reply {
	conn := g.connect(text)
	defer conn.Close()
	return receive(bufio.NewReader(conn))
}

func TestEngineHeadersNeverPass(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		tap, body := g.tap(vllm.Config{}), chat("hello", 1).body()
		start := "POST " + vllm.ChatPath + " HTTP/1.1\r\nHost: gateway\r\nX-Request-Id: r\r\n"
		for _, line := range []string{
			"X-data-parallel-rank: 7777", "x-DATA-parallel-RANK:7777", "X_data_parallel_rank: 7777", "X-Vllm-Priority: 7777", "x-vllm_priority: 7777",
			"X-data-parallel-rank : 7777", "X-data-parallel-rank\t: 7777", "X-Vllm-Priority: 1\r\nX-Vllm-Priority: 7777", "X-Vllm-Priority:\r\n 7777",
			"X-Other: a\nX-Vllm-Priority: 7777",
		} {
			r := g.exchangeText(fmt.Sprintf("%s%s\r\nContent-Length: %d\r\n\r\n%s", start, line, len(body), body))
			same(g, fmt.Sprintf("%q is answered or refused: %v", line, r), r.ok() || r.status == http.StatusBadRequest, true)
		}
		g.exchangeText(fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\nX-Vllm-Priority: 7777\r\n\r\n", start, len(body), body))
		g.must(chat("hello", 1).header("X-Team", "search").header("X-Request-Id", "r"))
		g.heard(tap, "7777", false)
		g.heard(tap, "X-Team: search", true)
	})
}

func TestEngineFieldsNeverPass(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		paths, serving := []string{vllm.ChatPath, vllm.CompletionPath, responsesPath, messagesPath, "/v1/embeddings", "/rerank"}, routes{}
		for _, path := range paths {
			serving[path] = vllm.Fixed(http.StatusOK, "{}")
		}
		tap := g.tap(vllm.Config{Routes: serving})
		for _, path := range paths {
			kept := fmt.Sprintf(`"metadata":{"priority":%q}`, path)
			g.expect(request{path: path, raw: `{"priority":-9,"pri\u006frity":-9,` + kept + `,"kv_transfer_params":{},"ec_transfer_params":{}}`}, http.StatusOK)
			g.heard(tap, "\r\n\r\n{"+kept+"}", true)
			g.expect(request{path: path, raw: `{"vllm_xargs":{"kv_transfer_p\u0061rams":1}}`}, http.StatusBadRequest, "kv_transfer_params")
		}
	})
}

func TestSlowHeaderIsCutOff(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		start, conn := time.Now(), g.connect("GET /health HTTP/1.1\r\nHost: gateway\r\nX-Slow: ")
		defer conn.Close()
		for range 4 {
			g.pass(7 * time.Second)
			_, _ = io.WriteString(conn, "a")
		}
		g.refused(receive(bufio.NewReader(conn)), http.StatusRequestTimeout, "header")
		same(g, "the time that it had", time.Since(start), 30*time.Second)
	})
}

func TestConnectionsAreLimited(t *testing.T) {
	run(t, "limits: {connections: 2}", equal(1, vllm.Config{}), func(g *rig) {
		const health = "GET /health HTTP/1.1\r\nHost: gateway\r\n\r\n"
		one, other := g.connect(""), g.connect("")
		defer other.Close()
		g.pass(ms)
		g.refused(g.exchangeText(health), http.StatusServiceUnavailable, "limits.connections")
		same(g, "the admin port", g.admin(http.MethodGet, "/readyz").status, http.StatusOK)
		one.Close()
		g.pass(ms)
		same(g, "once one has closed", g.exchangeText(health).status, http.StatusOK)
	})
}

func TestWebPagesCannotUseTheAdminPort(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		list, drain := request{method: http.MethodGet, address: adminAddress, path: "/api/replicas"}, request{address: adminAddress, path: "/api/replicas/bf16/drain"}
		r := g.expect(list.header("Origin", "https://app.example"), http.StatusOK)
		same(g, "leave to read it", r.header.Get("Access-Control-Allow-Origin"), "")
		g.expect(drain.header("Origin", "https://app.example"), http.StatusForbidden)
		g.expect(drain.header("Origin", "http://127.0.0.1:3000").header("Sec-Fetch-Site", "same-site"), http.StatusForbidden)

		// A name of the page's own that resolves to loopback.
		rebound := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return g.network.Dial(ctx, "tcp", adminAddress)
		}}
		g.client.CloseIdleConnections()
		usual := g.client.Transport
		g.client.Transport, list.address = rebound, "app.example:8081"
		g.expect(list, http.StatusForbidden, "admin.token")
		rebound.CloseIdleConnections()
		g.client.Transport = usual
		same(g, "the replica's state", g.status(g.replicas[0]).State, "healthy")
	})
}

// everyInterface is a listener in memory that claims to be off loopback.
type everyInterface struct{ net.Listener }

func (everyInterface) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 1} }

// beside runs a second gateway, with clients at second:8080 and its admin port off loopback at localhost:8081.
func (g *rig) beside(settings string, test func(*proxy.Gateway)) {
	second, err := proxy.New(g.settings(settings), proxy.Options{Logger: slog.New(slog.NewTextHandler(&g.log, nil)), Dial: g.network.Dial})
	if err != nil {
		g.Fatal(err)
	}
	client, admin := g.network.Listen("second:8080"), everyInterface{g.network.Listen("localhost:8081")}
	go func() { _ = second.Serve(client, admin) }()
	defer func() { _ = second.Shutdown(context.Background()) }()
	g.pass(1500 * ms)
	test(second)
}

func TestAdminPortOffLoopback(t *testing.T) {
	each(t, map[string]string{"no token": "", "a token": "admin: {token: t}"}, func(t *testing.T, settings string) {
		refusal := http.StatusForbidden
		if settings != "" {
			refusal = http.StatusUnauthorized
		}
		run(t, "", equal(1, vllm.Config{}), func(g *rig) {
			g.beside(settings, func(*proxy.Gateway) {
				at := func(path string) request {
					return request{method: http.MethodGet, address: "localhost:8081", path: path}
				}
				for _, path := range []string{"/metrics", "/healthz", "/readyz"} {
					g.expect(at(path), http.StatusOK)
				}
				for _, path := range []string{"/api/replicas", "/api/status", "/api/requests", "/debug/pprof/heap"} {
					g.expect(at(path).key("wrong"), refusal)
				}
				same(g, "the token opens it", g.do(at("/api/replicas").key("t")).status == http.StatusOK, settings != "")
			})
		})
	})
}

func trusting(g *rig, file string) *x509.CertPool {
	text, err := os.ReadFile(file)
	pool := x509.NewCertPool()
	if err != nil || !pool.AppendCertsFromPEM(text) {
		g.Fatal(file, err)
	}
	return pool
}

func TestListenersServeTLSAndReloadCertificates(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		file := g.TempDir() + "/pair.pem"
		certstest.Write(g.T, file, "gateway")
		ask := func(address, text string) *reply {
			plain, err := g.network.Dial(g.Context(), "tcp", address)
			if err != nil {
				g.Fatal(err)
			}
			conn := tls.Client(plain, &tls.Config{ServerName: "gateway", RootCAs: trusting(g, file)})
			defer conn.Close()
			if _, err := io.WriteString(conn, text); err != nil {
				g.Fatal(err)
			}
			return receive(bufio.NewReader(conn))
		}
		g.beside(fmt.Sprintf("tls: &pair {cert_file: %q, key_file: %[1]q}\nadmin: {tls: *pair}", file), func(second *proxy.Gateway) {
			for range 2 {
				same(g, "the answer", ask("second:8080", chat("hello", 3).wire("HTTP/1.1")).text, vllm.Words(3))
				same(g, "/readyz", ask("localhost:8081", "GET /readyz HTTP/1.0\r\n\r\n").status, http.StatusOK)
				certstest.Write(g.T, file, "gateway")
				g.pass(time.Second)
			}
			same(g, "a reload turns TLS off", second.Reload(g.settings("")) == nil, false)

			silent, _ := g.network.Dial(g.Context(), "tcp", "second:8080")
			defer silent.Close()
			start := time.Now()
			_, _ = io.Copy(io.Discard, silent)
			same(g, "how long a client may put off its handshake", time.Since(start), 30*time.Second)
		})
	})
}

func TestReplicasBehindAPrivateCAAndClientCertificates(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		defer log.SetOutput(log.Writer())
		log.SetOutput(&g.log) // the replica logs each handshake that fails
		dir := g.TempDir()
		for _, name := range []string{"gpu", "router", "stranger"} {
			certstest.Write(g.T, dir+"/"+name, name)
		}
		pair, err := tls.LoadX509KeyPair(dir+"/gpu", dir+"/gpu")
		if err != nil {
			g.Fatal(err)
		}
		server := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trusting(g, dir+"/router")}
		g.rehost(0, vllm.Config{}, func(l net.Listener) net.Listener { return tls.NewListener(l, server) })
		const right = "ca_file: DIR/gpu, cert_file: DIR/router, key_file: DIR/router, server_name: gpu"
		for _, files := range []string{
			right, strings.Replace(right, "DIR/gpu", "DIR/stranger", 1), strings.ReplaceAll(right, "router", "stranger"), strings.TrimSuffix(right, ", server_name: gpu"), right,
		} {
			if err := g.gateway.Reload(g.settings(strings.ReplaceAll("pools: [{backends: ['https://r0:8000'], tls: {"+files+"}}]", "DIR", dir))); err != nil {
				g.Fatal(err)
			}
			g.pass(15 * time.Second)
			same(g, "served with "+files, g.do(chat("hello", 2)).ok(), files == right)
		}
	})
}
