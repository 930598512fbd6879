package kvevents

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

// sourcesPath is where vLLM lists its publishers.
const sourcesPath = "/kv_event_sources"

// Source is the publisher of one data-parallel rank.
type Source struct {
	Address, Replay string // host:port; Replay is empty if the engine keeps no batches to send again
}

// Find returns a replica's publishers, in the order of their ranks. With a port it asks nothing: vLLM adds each rank to that.
// Otherwise it takes only the ports from the replica's list, so that a replica cannot send the gateway to another host.
func Find(get func(path string) ([]byte, error), host string, port, engines int) (sources []Source, err error) {
	if port != 0 {
		for rank := range max(engines, 1) {
			sources = append(sources, Source{Address: net.JoinHostPort(host, strconv.Itoa(port+rank))})
		}
		return sources, nil
	}
	page, err := get(sourcesPath)
	if err != nil {
		return nil, err
	}
	var ranks map[int]struct {
		Endpoint string `json:"endpoint"`
		Replay   string `json:"replay_endpoint"`
	}
	if json.Unmarshal(page, &ranks) != nil {
		ranks = nil // It is an older vLLM, or another server.
	}
	for _, rank := range slices.Sorted(maps.Keys(ranks)) {
		settings := ranks[rank]
		s := Source{addressOf(settings.Endpoint, host), addressOf(settings.Replay, host)}
		if s.Address == "" {
			return nil, fmt.Errorf("it publishes at %.80q, which is no TCP port; use an endpoint such as tcp://*:5557", settings.Endpoint)
		}
		sources = append(sources, s)
	}
	return sources, nil
}

// addressOf returns the endpoint's port at host, or nothing.
func addressOf(endpoint, host string) string {
	port, err := strconv.ParseUint(strings.TrimSuffix(endpoint[strings.LastIndexByte(endpoint, ':')+1:], "*"), 10, 16)
	if err != nil || port == 0 || !strings.HasPrefix(endpoint, "tcp://") {
		return ""
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10))
}
