package replicatest

import (
	"net"
	"net/netip"
	"sync/atomic"
)

// Ports returns a function that listens on IP addresses as TCP does: port 0 takes a free one, which the listener reports.
// Simulated replicas need that.
func (n *Network) Ports() func(address string) (net.Listener, error) {
	const firstFree = 40_000
	var taken atomic.Int32
	return func(address string) (net.Listener, error) {
		at, err := netip.ParseAddrPort(address)
		if err != nil {
			return nil, err
		}
		if at.Port() == 0 {
			at = netip.AddrPortFrom(at.Addr(), uint16(firstFree+taken.Add(1)))
		}
		return addressed{n.Listen(at.String()), net.TCPAddrFromAddrPort(at)}, nil
	}
}

type addressed struct {
	net.Listener
	address net.Addr
}

func (a addressed) Addr() net.Addr { return a.address }
