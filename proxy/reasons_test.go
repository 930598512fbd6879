package proxy_test

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestEveryDocumentedReasonHasASeriesFromTheStart(t *testing.T) {
	page, err := os.ReadFile("../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	uncounted := []string{"unknown_route", "wrong_method", "websocket_unsupported", "not_ready", "too_many_connections", "not_resumable"}
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		scrape, found := g.admin(http.MethodGet, "/metrics").body, 0
		for _, row := range regexp.MustCompile(`(?m)^\| (\d{3})[^|]*\|([^|]*)`).FindAllStringSubmatch(string(page), -1) {
			name := "router_refusals_total"
			if row[1] == "502" || row[1] == "504" {
				name = "router_retries_total"
			}
			for code := range strings.SplitSeq(strings.NewReplacer("`", "", " ", "").Replace(row[2]), ",") {
				if found++; !slices.Contains(uncounted, code) && !regexp.MustCompile(name+`\{.*reason="`+code+`".*\} 0\n`).MatchString(scrape) {
					t.Errorf("%s has no series for %s", name, code)
				}
			}
		}
		between(g, "documented codes", found, 25, 100)
	})
}
