package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/routing"
)

// KVEvents says where a pool's replicas publish KV events. The zero value, auto, asks each replica.
type KVEvents struct {
	Off  bool
	Port int // of rank 0, for engines that do not list their publishers
}

func parseKVEvents(text string) (KVEvents, error) {
	if strings.EqualFold(text, "auto") {
		return KVEvents{}, nil
	}
	if on, err := parseBool(text); err == nil {
		return KVEvents{Off: !on}, nil
	}
	port, err := parsePort(text)
	if err != nil {
		return KVEvents{}, errors.New("must be auto, off or a port, such as 5557")
	}
	return KVEvents{Port: port}, nil
}

// Role says which legs of a split request a pool's replicas take. The empty value means both.
type Role = routing.Role

// Connector is how a pool's replicas exchange KV. The empty value, auto, uses NIXL where a replica has it.
type Connector string

// The other choices.
const (
	Mooncake    Connector = "mooncake"
	NoConnector Connector = "off"
)

// DefaultMooncakePort is that of vLLM's bootstrap server.
const DefaultMooncakePort = 8998

// parseChoice returns a parser of one of the words, of which the first stands for the zero value.
func parseChoice[T ~string](words ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		i := slices.Index(words, T(strings.ToLower(text)))
		if i < 0 {
			return "", fmt.Errorf("must be %s, %s or %s", words[0], words[1], words[2])
		}
		if i == 0 {
			return "", nil
		}
		return words[i], nil
	}
}

func parsePort(text string) (int, error) {
	port, err := parseCount(text)
	if err != nil || port < 1 || port > math.MaxUint16 {
		return 0, errors.New("must be a port, from 1 to 65535")
	}
	return port, nil
}

func checkTransfers(r *report, key string, pool Pool) {
	switch {
	case pool.Role != "" && pool.Connector == NoConnector:
		r.add(key+".role", "needs a connector, and kv_connector is off")
	case pool.Role == "" && pool.Connector == Mooncake:
		r.add(key+".role", "must be prefill or decode with Mooncake, as the replicas' kv_role is")
	case pool.MooncakePort != 0 && pool.Connector != Mooncake:
		r.add(key+".mooncake_port", "needs kv_connector: mooncake")
	}
}
