package fleet

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

func known(value float64) Reading { return Reading{value, true} }

const twoEngines = `# TYPE vllm:kv_cache_usage_perc gauge
process_start_time_seconds 1.7e+09
vllm:kv_cache_usage_perc{engine="0",model_name="a \"} 9"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="a"} 0.75
vllm:gpu_cache_usage_perc{engine="0"} 0.9
vllm:num_requests_running{engine="0"} 1.0
vllm:num_requests_running{engine="1"} 2.0
vllm:num_requests_waiting{engine="0"} 4.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 4.0
vllm:num_preemptions_total{engine="0"} 5.0
vllm:gpu_prefix_cache_hits_total{engine="0"} 6.0
vllm:prefix_cache_queries_total{engine="0"} 7.0
vllm:prompt_tokens_total{engine="0"} 80.0
vllm:generation_tokens_total{engine="0"} 9.0
vllm:cache_config_info{block_size="16",cache_dtype="fp8_e4m3",engine="0",kv_cache_size_tokens="1000",num_gpu_blocks="500"} 1.0
vllm:cache_config_info{block_size="16",cache_dtype="fp8_e4m3",engine="1",kv_cache_size_tokens="1100",num_gpu_blocks="500"} 1.0
`

func TestPagesOfEveryVersionAreRead(t *testing.T) {
	both := scrape{started: known(1.7e9), cache: Cache{Precision: "fp8", Type: "fp8_e4m3", Tokens: 2100, Engines: 2}, load: Load{
		KVUsage: known(0.5), Running: known(3), Waiting: known(4), Preemptions: known(5), CacheHits: known(6), CacheQueries: known(7), Progress: known(89), Generated: known(9),
	}, engines: []Load{
		{KVUsage: known(0.25), Running: known(1), Waiting: known(4), Preemptions: known(5), CacheHits: known(6), CacheQueries: known(7), Progress: known(89), Generated: known(9)},
		{KVUsage: known(0.75), Running: known(2)},
	}}
	settings := func(labels ...string) string {
		return cacheConfig + "{" + strings.Join(labels, "} 1\n"+cacheConfig+"{") + "} 1\n"
	}
	const blocks = `block_size="16",num_gpu_blocks="100",cache_dtype="auto",enable_prefix_caching="False"`
	s := newScraper() // shared, so that what one page leaves behind would show
	for page, want := range map[string]scrape{
		twoEngines: both,
		strings.ReplaceAll(twoEngines, "\n", "\r\n"): both,
		"":                                    {},
		"<html>Sign in</html>":                {},
		oldKVUsage + " 0.4":                   {load: Load{KVUsage: known(0.4)}},
		kvUsage + " NaN\n" + running + " 0":   {load: Load{Running: known(0)}, cache: Cache{Engines: 1}},
		waiting + " -1\n" + running + " +Inf": {cache: Cache{Engines: 1}},
		settings(blocks+`,engine="0"`, blocks+`,engine="1"`):                                           {cache: Cache{Precision: "bf16", Type: "auto", Tokens: 1600, PrefixCachingOff: true}},
		settings(`kv_cache_size_tokens="9"`, `kv_cache_size_tokens="9"`):                               {cache: Cache{Tokens: 9}},
		settings(`kv_cache_size_tokens="None",num_gpu_blocks="1",block_size="16",cache_dtype="nvfp4"`): {cache: Cache{Precision: "nvfp4", Type: "nvfp4"}},
	} {
		if got, err := s.read([]byte(page)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %+v, %v\nwant %+v", page, got, err, want)
		}
	}
	if _, err := s.read([]byte(running + `{engine="0`)); err == nil {
		t.Error("a page that breaks off was accepted")
	}
}

func TestAdaptersInheritTheLimit(t *testing.T) {
	models, err := parseModels([]byte(`{"data":[{"id":"lora","parent":"base"},{"id":"base","max_model_len":8192,"parent":null},
		{"id":"by-path","parent":"/models/base"},{"id":"odd","max_model_len":"long"},{"id":"base"},7]}`))
	var got []string
	for _, m := range models {
		got = append(got, fmt.Sprint(m.ID, "=", m.MaxModelLen))
	}
	if err != nil || strings.Join(got, " ") != "lora=8192 base=8192 by-path=8192 odd=0" {
		t.Errorf("got %v, %v", got, err)
	}
	for _, page := range []string{"", "{}", "<html>", `{"data":7}`} {
		if _, err := parseModels([]byte(page)); err == nil {
			t.Errorf("%q was accepted", page)
		}
	}
}

// The sifted page must read as the whole page does.
func FuzzScrape(f *testing.F) {
	f.Add(twoEngines)
	f.Add(" " + running + "\t3 17\n")
	f.Fuzz(func(t *testing.T, page string) {
		got, err := newScraper().read([]byte(page))
		if usage := got.load.KVUsage.Value; !(usage >= 0 && usage <= 1) || got.cache.Tokens < 0 {
			t.Fatalf("got %+v", got)
		}
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, wholeErr := parser.TextToMetricFamilies(strings.NewReader(page))
		if wholeErr != nil || strings.ContainsAny(page, "#\r\v\f") || strings.Contains(page, `{"`) {
			return // types and quoted names are not kept
		}
		if want := total(families[running].GetMetric()); err != nil || got.load.Running != want {
			t.Fatalf("got %+v, %v; want %+v", got.load.Running, err, want)
		}
	})
}

func BenchmarkScrape(b *testing.B) {
	page := []byte(twoEngines)
	for i := 0; len(page) < 48<<10; i++ {
		page = fmt.Appendf(page, "vllm:e2e_request_latency_seconds_bucket{engine=\"0\",le=\"%d.0\",model_name=\"llama\"} 12.0\n", i)
	}
	b.Run("sifted", func(b *testing.B) {
		b.ReportAllocs()
		for s := newScraper(); b.Loop(); {
			if _, err := s.read(page); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("whole", func(b *testing.B) {
		b.ReportAllocs()
		for parser := expfmt.NewTextParser(model.UTF8Validation); b.Loop(); {
			if _, err := parser.TextToMetricFamilies(bytes.NewReader(page)); err != nil {
				b.Fatal(err)
			}
		}
	})
}
