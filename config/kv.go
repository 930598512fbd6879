package config

import (
	"errors"
	"math"
	"strings"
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
	port, err := parseCount(text)
	if err != nil || port < 1 || port > math.MaxUint16 {
		return KVEvents{}, errors.New("must be auto, off or a port, such as 5557")
	}
	return KVEvents{Port: port}, nil
}
