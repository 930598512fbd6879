package proxy_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/proxy"
)

func Example() {
	replica := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"id": "llama"}]}`) // enough of vLLM to be found healthy
	}))
	defer replica.Close()

	settings := config.Default()
	settings.Pools = []config.Pool{{Name: "main", Backends: []string{replica.URL}}}
	gateway, err := proxy.New(settings, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	must(err)
	clients, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	admin, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go func() { must(gateway.Serve(clients, admin)) }()

	reply, err := http.Post("http://"+clients.Addr().String()+"/v1/completions", "application/json", strings.NewReader(`{"model": "llama", "prompt": "Hello"}`))
	must(err)
	must(reply.Body.Close())
	fmt.Println(reply.Status, "from the pool", reply.Header.Get("X-Router-Pool"))

	must(gateway.Shutdown(context.Background()))
	// Output: 200 OK from the pool main
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
