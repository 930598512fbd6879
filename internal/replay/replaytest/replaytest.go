// Package replaytest serves replay's clients in memory, so that tests run in the virtual time of testing/synctest.
package replaytest

import (
	"net"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/replicatest" //nolint:depguard // this package is for tests too
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// URL is the address of a server in memory. Nothing is sent to the real one.
const URL = "127.0.0.1:1"

// NewNetwork returns an empty network. When the test ends, it lets the timers of closed connections run out.
func NewNetwork(t *testing.T) *replicatest.Network {
	t.Cleanup(func() { time.Sleep(time.Minute) })
	return new(replicatest.Network)
}

// Replica serves a simulated replica at URL until the test ends.
func Replica(t *testing.T, options replica.Options) *replicatest.Network {
	t.Helper()
	network := NewNetwork(t)
	options.Listen = func(address string) (net.Listener, error) { return network.Listen(address), nil }
	r, err := replica.Start(URL, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return network
}
