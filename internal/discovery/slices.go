package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/address"
)

// endpointSlice holds the fields that are used of a discovery.k8s.io/v1 EndpointSlice.
type endpointSlice struct {
	Metadata    struct{ Name string }
	AddressType string
	Ports       []slicePort
	Endpoints   []struct {
		Addresses  []string // only the first has a meaning
		Conditions conditions
		TargetRef  struct{ UID string }
	}
}

type slicePort struct {
	Name, Protocol string
	Port           int
}

// conditions that are absent count as ready, serving and not terminating.
type conditions struct {
	Ready, Serving *bool
	Terminating    bool
}

// standing reads Serving too, since a Service with publishNotReadyAddresses calls every pod ready.
func (c conditions) standing() Standing {
	switch {
	case c.Terminating:
		return Terminating
	case c.Ready != nil && !*c.Ready, c.Serving != nil && !*c.Serving:
		return Unready
	}
	return Ready
}

// endpointsOf merges a Service's slices into one endpoint for each pod and address.
func endpointsOf(byName map[string]endpointSlice, service config.Kubernetes) ([]Endpoint, error) {
	// "IPv4" sorts before "IPv6", so a pod that has both is reached by the first.
	all := slices.SortedFunc(maps.Values(byName), func(a, b endpointSlice) int {
		return cmp.Or(strings.Compare(a.AddressType, b.AddressType), strings.Compare(a.Metadata.Name, b.Metadata.Name))
	})
	var portless error
	pods := map[string]Endpoint{}
	for _, slice := range all {
		port, err := slice.port(service)
		for _, found := range slice.Endpoints {
			if err != nil || len(found.Addresses) == 0 || !address.IsHost(found.Addresses[0]) {
				portless = cmp.Or(portless, err)
				continue
			}
			e := endpointAt(service.Scheme, found.Addresses[0], port, service.Service+"."+service.Namespace+".svc")
			e.Instance, e.Standing = found.TargetRef.UID, found.Conditions.standing()
			pod := cmp.Or(e.Instance, e.URL)
			if first, twice := pods[pod]; twice { // slices may disagree for a moment
				if e.Standing.rank() > first.Standing.rank() {
					first.Standing = e.Standing
				}
				e = first
			}
			pods[pod] = e
		}
	}
	if len(pods) == 0 && portless != nil { // in a rollout, only some pods may lack the port
		return nil, setupError{portless}
	}
	// A new pod may have the address of one that is still listed as terminating.
	endpoints := slices.SortedFunc(maps.Values(pods), func(a, b Endpoint) int {
		return cmp.Or(strings.Compare(a.URL, b.URL), cmp.Compare(a.Standing.rank(), b.Standing.rank()), strings.Compare(a.Instance, b.Instance))
	})
	return slices.CompactFunc(endpoints, func(a, b Endpoint) bool { return a.URL == b.URL }), nil
}

// port returns the number of the port that is asked for, else of the only one, else of the one that is named after the scheme.
func (s endpointSlice) port(service config.Kubernetes) (string, error) {
	ports := slices.DeleteFunc(slices.Clone(s.Ports), func(p slicePort) bool {
		return p.Port < 1 || p.Port > 65535 || cmp.Or(p.Protocol, "TCP") != "TCP"
	})
	if _, err := strconv.Atoi(service.Port); err == nil && len(ports) == 0 { // a headless Service need not list any
		return service.Port, nil
	}
	var offered []string
	for _, p := range ports {
		number := strconv.Itoa(p.Port)
		if wanted := cmp.Or(service.Port, service.Scheme); wanted == p.Name || wanted == number || service.Port == "" && len(ports) == 1 {
			return number, nil
		}
		offered = append(offered, strings.TrimSpace(p.Name+" "+number))
	}
	return "", fmt.Errorf("the Service's ports on its pods are [%s]; set kubernetes.port to the name or number of the replicas' port", strings.Join(offered, ", "))
}
