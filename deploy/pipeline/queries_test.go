package pipeline

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const rulesFile = "../prometheus/rules.yml"

// panelQueries returns the queries of every panel and variable, as Grafana would send them for a job.
func panelQueries(t *testing.T, job string) (queries []string) {
	fill := strings.NewReplacer("$job", job, "$pool", ".*", "$model", ".*", "$__rate_interval", "10s")
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	files := must[[]string](t)(filepath.Glob("../grafana/dashboards/*.json"))
	for _, file := range files {
		var dashboard struct {
			Panels []struct {
				Title   string
				Targets []struct{ Expr string }
			}
			Templating struct {
				List []struct{ Type, Query string }
			}
		}
		if err := json.Unmarshal(must[[]byte](t)(os.ReadFile(file)), &dashboard); err != nil {
			t.Fatal(err)
		}
		for _, panel := range dashboard.Panels {
			if len(panel.Targets) == 0 {
				t.Errorf("%s: the panel %q has no query", file, panel.Title)
			}
			for _, target := range panel.Targets {
				queries = append(queries, fill.Replace(target.Expr))
			}
		}
		for _, variable := range dashboard.Templating.List {
			if variable.Type == "query" {
				queries = append(queries, labelValues.ReplaceAllString(fill.Replace(variable.Query), `count by ($2) ($1) unless on ($2) vector(0)`))
			}
		}
	}
	if len(files) == 0 {
		t.Fatal("there is no dashboard")
	}
	return queries
}

// ruleQueries returns the expressions of the rules that p has loaded.
func ruleQueries(t *testing.T, p *prometheus) (queries []string) {
	data, err := ask[struct {
		Groups []struct{ Rules []struct{ Query string } }
	}](p, "rules", nil)
	for _, group := range data.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Query)
		}
	}
	if len(queries) == 0 {
		t.Fatalf("there is no rule (%v)", err)
	}
	return queries
}
