package check

import (
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/config"
)

func TestModelsInTheConfigurationAreComparedWithTheReplicas(t *testing.T) {
	cfg := config.Config{
		Pools:     []config.Pool{{Name: "stable", Models: []string{"lama"}}, {Name: "trial", Mirror: new(0.1)}, {Name: "empty", Models: []string{"rare"}}},
		Aliases:   config.Aliases{"waits": "rare", "lost": "next"},
		ModelSLOs: map[string]config.Objectives{"rare": {}, "gone": {}},
	}
	var codes []string
	for _, f := range checkFleet(cfg, []Replica{{Models: []string{"llama"}, pool: cfg.Pools[0]}, {Models: []string{"next"}, pool: cfg.Pools[1]}}) {
		codes = append(codes, f.Code)
	}
	if got := strings.Join(codes, " "); got != "alias_unserved model_unserved nothing_to_share objectives_unused" {
		t.Errorf("got %s", got)
	}
}
