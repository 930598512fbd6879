package discovery

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvrouter/kvrouter/internal/address"
)

const (
	dnsInterval = 5 * time.Second
	dnsTimeout  = 15 * time.Second // for one round, enough to try a second server
	dnsParallel = 16

	// A name without records is a pool at zero, but a server that has just started may say the same.
	emptyAnswers = 3
)

// dns finds a replica at each address of a name, or of the targets of its SRV records.
type dns struct {
	address.Query
	resolver resolver
}

// resolver is the part of a net.Resolver that dns uses.
type resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

func (d dns) Run(ctx context.Context, report func([]Endpoint, error)) {
	emptyToIgnore := 0
	for {
		switch endpoints, err := d.lookUp(ctx); {
		case err != nil:
			report(nil, err)
		case len(endpoints) > 0:
			emptyToIgnore = emptyAnswers - 1
			report(endpoints, nil)
		case emptyToIgnore > 0:
			emptyToIgnore--
		default:
			report(nil, nil)
		}
		if !pause(ctx, dnsInterval) {
			return
		}
	}
}

// lookUp sorts what it finds, since servers shuffle their records.
func (d dns) lookUp(ctx context.Context) (endpoints []Endpoint, err error) {
	ctx, cancel := context.WithTimeout(ctx, dnsTimeout)
	defer cancel()
	if d.Port != "" {
		endpoints, err = d.addresses(ctx, d.Name, d.Port)
	} else {
		endpoints, err = d.services(ctx)
	}
	slices.SortFunc(endpoints, func(a, b Endpoint) int { return strings.Compare(a.URL+" "+a.Name, b.URL+" "+b.Name) })
	return slices.CompactFunc(endpoints, func(a, b Endpoint) bool { return a.URL == b.URL }), err
}

// services resolves the targets too, so that reaching a replica does not depend on DNS.
func (d dns) services(ctx context.Context) ([]Endpoint, error) {
	_, records, err := d.resolver.LookupSRV(ctx, "", "", d.Name)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	found := make([][]Endpoint, len(records))
	var lookUps errgroup.Group
	lookUps.SetLimit(dnsParallel)
	for i, record := range records {
		if record.Target == "." || record.Port == 0 { // the service is not offered
			continue
		}
		lookUps.Go(func() (err error) {
			found[i], err = d.addresses(ctx, record.Target, strconv.Itoa(int(record.Port)))
			return err
		})
	}
	err = lookUps.Wait()
	return slices.Concat(found...), err
}

// addresses ignores IPv6 if there is IPv4, or a replica that has both would count twice.
func (d dns) addresses(ctx context.Context, name, port string) (endpoints []Endpoint, err error) {
	ips, err := d.resolver.LookupNetIP(ctx, "ip", name)
	hasV4 := slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() })
	for _, ip := range ips {
		ip = ip.Unmap()
		if ip.Is4() == hasV4 {
			endpoints = append(endpoints, endpointAt(d.Scheme, ip.String(), port, strings.TrimSuffix(name, ".")))
		}
	}
	return endpoints, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil
	}
	return err
}
