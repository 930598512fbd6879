// Package valkeytest gives tests and benchmarks a Valkey: the real server on loopback, or a fake on any listener.
package valkeytest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
)

// Password is what a Server demands.
const Password = "open-sesame"

// Server is a running valkey-server that keeps nothing on disk.
type Server struct {
	URL string

	port, pemFile string
	cmd           *exec.Cmd
}

// Start runs the valkey-server on PATH, and returns once it accepts connections.
func Start() (*Server, error) { return start("valkey", "") }

// StartTLS is Start for a server that speaks only TLS, with the certificate and the key in pemFile.
func StartTLS(pemFile string) (*Server, error) { return start("valkeys", pemFile) }

func start(scheme, pemFile string) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{URL: scheme + "://:" + Password + "@" + listener.Addr().String(), pemFile: pemFile}
	_, s.port, _ = net.SplitHostPort(listener.Addr().String())
	listener.Close()
	if err := s.Restart(); err != nil {
		return nil, err
	}
	return s, nil
}

// Restart follows Kill. The server has the same address, and no data.
func (s *Server) Restart() error {
	s.cmd = exec.Command("valkey-server", "--bind", "127.0.0.1", "--port", s.port, "--save", "", "--dir", os.TempDir(), "--requirepass", Password)
	if s.pemFile != "" {
		s.cmd.Args = append(s.cmd.Args, "--port", "0", "--tls-port", s.port, "--tls-cert-file", s.pemFile, "--tls-key-file", s.pemFile, "--tls-auth-clients", "no")
	}
	log, err := s.cmd.StdoutPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return err
	}
	last := ""
	for lines := bufio.NewScanner(log); lines.Scan(); {
		last = lines.Text()
		if strings.Contains(last, "Ready to accept connections") {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return nil
		}
	}
	s.Kill()
	return fmt.Errorf("valkey-server did not start: %s", last)
}

// Kill ends the server at once. It may be called again.
func (s *Server) Kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}
