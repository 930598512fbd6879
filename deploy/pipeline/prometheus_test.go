package pipeline

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

type prometheus struct {
	address string
	since   time.Time // when it first had the gateway's metrics
}

func (p *prometheus) start(t *testing.T, job, target string) {
	directory := t.TempDir()
	settings := write(t, filepath.Join(directory, "prometheus.yml"), fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: %s, honor_labels: true, static_configs: [{targets: [%q]}]}]
`, must[string](t)(filepath.Abs(rulesFile)), job, target))
	start(t, nil, "prometheus", "--config.file", settings, "--storage.tsdb.path", filepath.Join(directory, "data"),
		"--web.listen-address", p.address, "--enable-feature", "exemplar-storage")
}

func ask[Data any](p *prometheus, route string, values url.Values) (Data, error) {
	var reply struct{ Data Data }
	body, err := call(http.MethodGet, "http://"+p.address+"/api/v1/"+route+"?"+values.Encode(), "")
	if err == nil {
		err = json.Unmarshal([]byte(body), &reply)
	}
	return reply.Data, err
}

// point is a time and a value.
type point [2]json.RawMessage

func (p point) value() float64 {
	text, _ := strconv.Unquote(string(p[1]))
	if value, err := strconv.ParseFloat(text, 64); err == nil {
		return value
	}
	return math.NaN()
}

// value evaluates a query that has one series.
func (p *prometheus) value(query string) (float64, error) {
	data, err := ask[struct{ Result []struct{ Value point } }](p, "query", url.Values{"query": {query}})
	if err != nil || len(data.Result) != 1 {
		return 0, fmt.Errorf("%s has %d series (%w)", query, len(data.Result), err)
	}
	return data.Result[0].Value.value(), nil
}

// hasData demands a finite number at some time since the gateway came up.
func (p *prometheus) hasData(query string) error {
	data, err := ask[struct{ Result []struct{ Values []point } }](p, "query_range", url.Values{
		"query": {query}, "start": {p.since.Format(time.RFC3339Nano)}, "end": {time.Now().Format(time.RFC3339Nano)}, "step": {"1"},
	})
	if err != nil {
		return err
	}
	for _, series := range data.Result {
		for _, point := range series.Values {
			if value := point.value(); !math.IsNaN(value) && !math.IsInf(value, 0) {
				return nil
			}
		}
	}
	return fmt.Errorf("no data: %s", query)
}

// exemplars returns the trace ids that a metric's series carry.
func (p *prometheus) exemplars(metric string) (traces []string, err error) {
	data, err := ask[[]struct {
		Exemplars []struct{ Labels map[string]string }
	}](p, "query_exemplars", url.Values{"query": {metric}})
	for _, series := range data {
		for _, exemplar := range series.Exemplars {
			traces = append(traces, exemplar.Labels["trace_id"])
		}
	}
	return traces, err
}
