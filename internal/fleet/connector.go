package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"strconv"

	"github.com/kvrouter/kvrouter/config"
)

// NIXL names the connector that shows in a replica's metrics.
const NIXL config.Connector = "nixl"

// Connector returns how a replica of the pool exchanges KV, or nothing if it does not.
func (c Cache) Connector(pool config.Pool) config.Connector {
	switch {
	case pool.Connector == config.Mooncake:
		return config.Mooncake
	case pool.Connector == "" && c.NIXL:
		return NIXL
	}
	return ""
}

// Version reads the engine's version. It is empty if the replica gives none.
func (pages Pages) Version() (string, error) {
	page, err := pages("/version")
	var found struct{ Version string }
	_ = json.Unmarshal(page, &found) // Another server's page has no version.
	return found.Version, err
}

// Pairing describes what two replicas must agree on to exchange KV. It is empty for a replica that cannot.
func (r *Report) Pairing(pool config.Pool, version string) string {
	connector := r.Cache.Connector(pool)
	if connector == "" || len(r.Models) == 0 {
		return ""
	}
	var card struct{ Root string }
	_ = json.Unmarshal(r.Models[0].Card, &card) // Without a path, the name must do.
	return fmt.Sprintf("%s, vLLM %s, model %s, KV type %s", connector, cmp.Or(version, "unknown"), cmp.Or(card.Root, r.Models[0].ID),
		cmp.Or(string(pool.Precision), r.Cache.Precision)+"/"+r.Cache.Type)
}

// MooncakeEngine reads the id of one data-parallel rank's engine from Mooncake's bootstrap server.
func (pages Pages) MooncakeEngine(rank int) (string, error) {
	page, err := pages("/query")
	if err != nil {
		return "", err
	}
	var ranks map[int]struct {
		ID string `json:"engine_id"`
	}
	if json.Unmarshal(page, &ranks) != nil || ranks[rank].ID == "" {
		return "", fmt.Errorf("/query names no engine of rank %d", rank)
	}
	return ranks[rank].ID, nil
}

// MooncakeBootstrap returns the host:port of the bootstrap server of a pool's replica, given the replica's own.
func MooncakeBootstrap(address string, pool config.Pool) string {
	host, _, _ := net.SplitHostPort(address)
	return net.JoinHostPort(host, strconv.Itoa(cmp.Or(pool.MooncakePort, config.DefaultMooncakePort)))
}
