package replica

import (
	"fmt"
	"slices"
	"strings"
)

// release is what sets one version of vLLM apart from another on the wire.
type release struct {
	version       string
	deadMessage   string // the error of a request whose engine has died
	pausedMessage string // the 503 of a paused engine; if it is empty, requests wait instead
	hostInTokens  bool   // The host cache's size is given in tokens, and not only in GiB.
	generateProbe bool   // It has GET /health_generate.
}

func releases() []release {
	return []release{
		{version: "0.32", deadMessage: "EngineCore encountered an issue. See stack trace (above) for the root cause."},
		{
			version: "0.35", deadMessage: "The server had an error while processing your request.",
			pausedMessage: "Generation is paused", hostInTokens: true, generateProbe: true,
		},
	}
}

// Versions lists the versions of vLLM that a replica can pass for. The first is the default.
func Versions() (versions []string) {
	for _, r := range releases() {
		versions = append(versions, r.version)
	}
	return versions
}

// CheckVersion reports why a replica cannot pass for a version.
func CheckVersion(version string) error {
	if version != "" && !slices.Contains(Versions(), version) {
		return fmt.Errorf("the simulator knows vLLM %s, not %q", strings.Join(Versions(), " and "), version)
	}
	return nil
}

func (o Options) release() release { return releases()[max(0, slices.Index(Versions(), o.Version))] }

func (o Options) fingerprint() string { return "vllm-" + o.release().version + ".0-simulated" }
