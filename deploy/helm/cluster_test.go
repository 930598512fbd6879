//go:build servers

package helm_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// cluster is etcd and an API server with RBAC, on loopback. It has no controllers and no nodes.
type cluster struct {
	*testing.T
	dir, etcd  string
	adminToken string
	address    string // of the API server that runs
	kill       func() // ends it
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

// eventually waits until check has no complaint.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline, ticker := time.After(time.Minute), time.NewTicker(50*time.Millisecond)
	defer ticker.Stop()
	for err := check(); err != nil; err = check() {
		select {
		case <-ticker.C:
		case <-deadline:
			t.Fatal(err)
		}
	}
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{T: t, dir: t.TempDir(), etcd: "http://" + freeAddress(), adminToken: rand.Text()}
	peer := "http://" + freeAddress()
	c.start("etcd", "--data-dir="+c.path("etcd"), "--listen-client-urls="+c.etcd, "--advertise-client-urls="+c.etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	key := must(x509.MarshalECPrivateKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	c.write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key})))
	c.write("tokens.csv", c.adminToken+",admin,admin,system:masters\n")
	c.startAPIServer(freeAddress())
	return c
}

func (c *cluster) startAPIServer(address string) {
	host, port, _ := net.SplitHostPort(address)
	c.address = address
	c.kill = c.start("kube-apiserver", "--etcd-servers="+c.etcd, "--cert-dir="+c.dir, "--bind-address="+host, "--secure-port="+port,
		"--advertise-address="+host, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=198.51.100.0/24",
		"--authorization-mode=RBAC", "--token-auth-file="+c.path("tokens.csv"), "--service-account-issuer=https://issuer.test",
		"--service-account-key-file="+c.path("accounts.key"), "--service-account-signing-key-file="+c.path("accounts.key"))
	eventually(c.T, func() error {
		_, err := c.call(c.adminToken, http.MethodGet, "/readyz", "")
		return err
	})
}

// start runs a server until kill is called or the test ends.
func (c *cluster) start(program string, args ...string) (kill func()) {
	var log bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := cmd.Start(); err != nil {
		c.Fatal(err)
	}
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if c.Failed() {
			c.Logf("the log of %s ends:\n%s", program, log.Bytes()[max(0, log.Len()-1500):])
		}
	})
	c.Cleanup(kill)
	return kill
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) write(name, text string) string {
	if err := os.WriteFile(c.path(name), []byte(text), 0o600); err != nil {
		c.Fatal(err)
	}
	return c.path(name)
}

func (c *cluster) kubeconfig(user, token string) string {
	return c.write(user+".kubeconfig", fmt.Sprintf(`
current-context: test
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: apiserver.crt}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %s}}]
`, c.address, token, namespace))
}

// call sends YAML or JSON. A status other than 2xx is an error.
func (c *cluster) call(token, method, path, body string) ([]byte, error) {
	authority, err := os.ReadFile(c.path("apiserver.crt"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	request := must(http.NewRequestWithContext(c.Context(), method, "https://"+c.address+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, reply)
	}
	return reply, err
}

// try applies an object as the administrator, and refuses fields that the server does not know.
func (c *cluster) try(o object, dryRun bool) error {
	query := "?fieldManager=test&fieldValidation=Strict"
	if dryRun {
		query += "&dryRun=All"
	}
	_, err := c.call(c.adminToken, http.MethodPatch, o.path()+query, o.text)
	return err
}

func (c *cluster) apply(format string, args ...any) {
	c.Helper()
	if err := c.try(parseObjects(fmt.Sprintf(format, args...))[0], false); err != nil {
		c.Fatal(err)
	}
}

// define adds a kind whose contents the server does not check.
func (c *cluster) define(group, version, kind string) {
	plural := strings.ToLower(kind) + "s"
	c.apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[4]s.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[3]s, plural: %[4]s}
  versions: [{name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, group, version, kind, plural)
	eventually(c.T, func() error {
		_, err := c.call(c.adminToken, http.MethodGet, "/apis/"+group+"/"+version+"/"+plural, "")
		return err
	})
}
