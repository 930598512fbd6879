package main

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

func TestCalibrateFindsItsReplicasInAConfiguration(t *testing.T) {
	bf16 := benchFolder(t)
	// The FP8 replica speaks TLS, under an authority that only the configuration names.
	front := httptest.NewTLSServer(nil)
	defer front.Close()
	fp8, err := replica.Start("127.0.0.1:0", replica.Options{FP8: true, Speed: 1000, APIKey: "key", Listen: func(address string) (net.Listener, error) {
		return tls.Listen("tcp", address, front.TLS)
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer fp8.Close()
	other, err := replica.Start("127.0.0.1:0", replica.Options{FP8: true, Model: sim.GPTOSS()})
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	first := fmt.Sprintf("pools:\n- {name: a, backends: [%q]}\n- {name: other, backends: [%q]}\n", bf16, other.URL())
	for name, content := range map[string]string{
		"one.yaml": first,
		"two.yaml": first + fmt.Sprintf("- {name: b, api_key: key, tls: {ca_file: ca.pem}, backends: [%q]}\n", strings.Replace(fp8.URL(), "http", "https", 1)),
		"ca.pem":   string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})),
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expectRun(t, "calibrate --config one.yaml", exitUsage, "has no BF16 and FP8 replica")
	expectRun(t, "calibrate --bf16 "+bf16, exitUsage, "give both")
	expectRun(t, "calibrate --bf16 "+bf16+" --fp8 "+bf16+"/v1", exitUsage, "two replicas")
	expectRun(t, "calibrate --config two.yaml --html a --save-profile ./a", exitUsage, "two outputs")
	expectRun(t, "calibrate --config two.yaml --html -", exitUsage, "only --result-json")
	expectRun(t, "calibrate --config two.yaml --html nowhere/page.html", exitUsage, "cannot write")
	expectRun(t, "calibrate --config two.yaml --max-context 1000 --output-len 8 --repeats 2 --result-json c.json --save-profile p.json", 0, "Break-even: ")
	expectRun(t, "report c.json", 0, "880000")
	if model, err := sim.LoadModel("p.json"); err != nil || model.FP8.KVTokens != 2*model.BF16.KVTokens {
		t.Errorf("got %+v, %v", model, err)
	}
}
