package fleet

import (
	"bytes"
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// The series that are read. vLLM dropped "gpu" from three names in 0.9.2, and exported both for a while.
const (
	kvUsage         = "vllm:kv_cache_usage_perc"
	oldKVUsage      = "vllm:gpu_cache_usage_perc"
	cacheHits       = "vllm:prefix_cache_hits_total"
	oldCacheHits    = "vllm:gpu_prefix_cache_hits_total"
	cacheQueries    = "vllm:prefix_cache_queries_total"
	oldCacheQueries = "vllm:gpu_prefix_cache_queries_total"
	hostHits        = "vllm:external_prefix_cache_hits_total"
	hostConfig      = "vllm:kv_offload_config_info"
	running         = "vllm:num_requests_running"
	waiting         = "vllm:num_requests_waiting"
	preemptions     = "vllm:num_preemptions_total"
	promptTokens    = "vllm:prompt_tokens_total"
	outputTokens    = "vllm:generation_tokens_total"
	cacheConfig     = "vllm:cache_config_info"
	loraRequests    = "vllm:lora_requests_info"
	sleepState      = "vllm:engine_sleep_state"
	nixlFailures    = "vllm:nixl_num_failed_transfers_total"
	processStart    = "process_start_time_seconds"
)

// scrape is what one page of metrics says.
type scrape struct {
	load     Load
	engines  []Load
	adapters []string
	cache    Cache
	started  Reading
	asleep   bool
}

// sameProcessAs reports whether s can come from the same process as before.
func (s scrape) sameProcessAs(before scrape) bool {
	now, then := s.load, before.load
	return !s.started.below(before.started) && !before.started.below(s.started) &&
		!now.Progress.below(then.Progress) && !now.Preemptions.below(then.Preemptions) &&
		!now.CacheQueries.below(then.CacheQueries)
}

// scraper reads one replica's pages. A page has some 600 lines, of which about ten matter; only those are parsed.
type scraper struct {
	parser            expfmt.TextParser
	samples, settings []byte

	// The cache's settings have dozens of labels and never change, so they are parsed once.
	parsedSettings string
	cache          Cache
}

func newScraper() *scraper { return &scraper{parser: expfmt.NewTextParser(model.UTF8Validation)} }

func (s *scraper) read(page []byte) (scrape, error) {
	s.filterLines(page)
	if string(s.settings) != s.parsedSettings {
		families, err := s.parser.TextToMetricFamilies(bytes.NewReader(s.settings))
		if err != nil {
			return scrape{}, err
		}
		s.parsedSettings, s.cache = string(s.settings), cacheOf(families[cacheConfig].GetMetric())
		s.cache.Host, s.cache.HostTokens = hostCacheOf(families[cacheConfig].GetMetric(), families[hostConfig].GetMetric())
	}
	families, err := s.parser.TextToMetricFamilies(bytes.NewReader(s.samples))
	if err != nil {
		return scrape{}, err
	}
	found := scrape{cache: s.cache, started: total(families[processStart].GetMetric())}
	found.load = loadOf(func(name string) []*dto.Metric { return families[name].GetMetric() })
	found.adapters = adaptersOf(families[loraRequests].GetMetric())
	found.asleep = slices.ContainsFunc(families[sleepState].GetMetric(), func(m *dto.Metric) bool {
		return label(m, "sleep_state") == "awake" && m.GetUntyped().GetValue() == 0
	})
	ranks := ranksOf(families[running].GetMetric())
	found.cache.Engines, found.cache.NIXL = len(ranks), families[nixlFailures] != nil
	if len(ranks) < 2 {
		return found, nil
	}
	for _, rank := range ranks {
		found.engines = append(found.engines, loadOf(func(name string) []*dto.Metric {
			return slices.DeleteFunc(slices.Clone(families[name].GetMetric()), func(m *dto.Metric) bool { return rankOf(m) != rank })
		}))
	}
	return found, nil
}

func loadOf(series func(name string) []*dto.Metric) Load {
	sum := func(name string) Reading { return total(series(name)) }
	mean := func(name string) Reading {
		r := sum(name)
		if r.Known {
			r.Value = min(1, r.Value/float64(len(series(name))))
		}
		return r
	}
	prompt, output := sum(promptTokens), sum(outputTokens)
	return Load{
		KVUsage:      mean(kvUsage).or(mean(oldKVUsage)),
		Running:      sum(running),
		Waiting:      sum(waiting),
		Preemptions:  sum(preemptions),
		CacheHits:    sum(cacheHits).or(sum(oldCacheHits)),
		HostHits:     sum(hostHits),
		CacheQueries: sum(cacheQueries).or(sum(oldCacheQueries)),
		Progress:     Reading{prompt.Value + output.Value, prompt.Known || output.Known},
		Generated:    output,
	}
}

// adaptersOf reads the latest series. Each has the time as its value, and old ones stay on the page.
func adaptersOf(series []*dto.Metric) []string {
	if len(series) == 0 {
		return nil
	}
	latest := slices.MaxFunc(series, func(a, b *dto.Metric) int { return cmp.Compare(a.GetUntyped().GetValue(), b.GetUntyped().GetValue()) })
	return strings.FieldsFunc(label(latest, "running_lora_adapters"), func(c rune) bool { return c == ',' })
}

func ranksOf(series []*dto.Metric) (ranks []int) {
	for _, m := range series {
		ranks = append(ranks, rankOf(m))
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

func rankOf(m *dto.Metric) int {
	rank, _ := strconv.Atoi(label(m, "engine"))
	return rank
}

func label(m *dto.Metric, name string) string {
	for _, pair := range m.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}

// filterLines keeps the wanted lines. Without their TYPE lines they all parse as untyped.
func (s *scraper) filterLines(page []byte) {
	s.samples, s.settings = s.samples[:0], s.settings[:0]
	for line := range bytes.Lines(page) {
		if line[0] == '#' {
			continue
		}
		line = bytes.TrimSpace(line)
		name := line
		for _, end := range [...]byte{'{', ' ', '\t'} {
			if i := bytes.IndexByte(name, end); i >= 0 {
				name = name[:i]
			}
		}
		switch string(name) {
		case cacheConfig, hostConfig:
			s.settings = append(append(s.settings, line...), '\n')
		case kvUsage, oldKVUsage, cacheHits, oldCacheHits, hostHits, cacheQueries, oldCacheQueries,
			running, waiting, preemptions, promptTokens, outputTokens, loraRequests, sleepState, nixlFailures, processStart:
			s.samples = append(append(s.samples, line...), '\n')
		}
	}
}

// total is unknown if any engine's value makes no sense.
func total(engines []*dto.Metric) Reading {
	const maxSane = 1 << 60
	sum := 0.0
	for _, engine := range engines {
		value := engine.GetUntyped().GetValue()
		if math.IsNaN(value) || value < 0 || value > maxSane {
			return Reading{}
		}
		sum += value
	}
	return Reading{sum, len(engines) > 0}
}

func cacheOf(series []*dto.Metric) Cache {
	var cache Cache
	inBlocks := 0
	perEngine := map[string]int{} // several API servers each repeat an engine's series
	for _, engine := range series {
		count := func(name string) int {
			n, err := strconv.ParseUint(label(engine, name), 10, 31)
			if err != nil { // "None"
				return 0
			}
			return int(n)
		}
		cache.Type = label(engine, "cache_dtype")
		cache.Precision = precisionOf(cache.Type)
		cache.PrefixCachingOff = strings.EqualFold(label(engine, "enable_prefix_caching"), "false")
		perEngine[label(engine, "engine")] = count("kv_cache_size_tokens")
		// Blocks come summed over the engines. A model without a KV cache reports one.
		if blocks := count("num_gpu_blocks"); blocks > 1 {
			inBlocks = blocks * count("block_size")
		}
	}
	for _, tokens := range perEngine {
		cache.Tokens += tokens
	}
	if cache.Tokens == 0 {
		cache.Tokens = inBlocks
	}
	return cache
}

// hostCacheOf reads what vLLM says of its KV offloading. Older releases give the size only in GiB, which says nothing of tokens.
func hostCacheOf(cacheSettings, hostSettings []*dto.Metric) (present bool, tokens int) {
	perEngine := map[string]int{}
	for _, engine := range hostSettings {
		if n, err := strconv.ParseInt(label(engine, "cpu_kv_cache_size_tokens"), 10, 40); err == nil && n > 0 {
			perEngine[label(engine, "engine")] = int(n)
		}
	}
	for _, n := range perEngine {
		tokens += n
	}
	return tokens > 0 || slices.ContainsFunc(cacheSettings, func(engine *dto.Metric) bool {
		gib, err := strconv.ParseFloat(label(engine, "kv_offloading_size"), 64)
		return err == nil && gib > 0
	}), tokens
}

// dtypeName is what may become the name of a pool.
var dtypeName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)

func precisionOf(dtype string) string {
	switch {
	case strings.HasPrefix(dtype, "fp8"):
		return "fp8"
	case dtype == "auto", dtype == "bfloat16", dtype == "float16":
		return "bf16"
	case dtypeName.MatchString(dtype):
		return dtype
	}
	return ""
}
