package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/kvrouter/kvrouter/routing"
)

// Validate lists what is wrong with the settings, one problem a line. Load and Parse have done so already.
func (c Config) Validate() error {
	var r report
	c.check(&r)
	return r.err()
}

func (c Config) check(r *report) {
	checkAddress(r, "listen", c.Listen)
	checkAddress(r, "admin.listen", c.Admin.Listen)
	if c.Listen == c.Admin.Listen && !strings.HasSuffix(c.Listen, ":0") {
		r.addValue("admin.listen", c.Admin.Listen, "is also the clients' address; give each a port of its own")
	}
	checkSecret(r, "admin.token", c.Admin.Token)
	checkPools(r, c.Pools)
	checkChoice(r, "routing.policy", c.Routing.Policy, "policy", routing.Policies()...)
	checkAliases(r, c.Aliases)
	checkSplits(r, c)
	checkTenants(r, c.Tenants)
	checkCluster(r, c.Cluster)
	checkDivision(r, c)
	checkModelObjectives(r, c)
	checkUsage(r, c)
	checkPair(r, "tls", c.TLS.CertFile, c.TLS.KeyFile)
	checkPair(r, "admin.tls", c.Admin.TLS.CertFile, c.Admin.TLS.KeyFile)
	for i, origin := range c.CORS.Origins {
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || u.Path != "" || strings.Contains(origin, "*")) {
			r.addValue(index("cors.origins", i), origin, `must be "*" or an origin such as "https://app.example"`)
		}
	}

	notNegative(r, "routing.fp8_min_tokens", c.Routing.FP8MinTokens)
	if c.Routing.MaxWait != NoWait {
		notNegative(r, "routing.max_wait", c.Routing.MaxWait)
	}
	notNegative(r, "routing.slo.ttft", c.Routing.SLO.TTFT)
	notNegative(r, "routing.slo.tpot", c.Routing.SLO.TPOT)
	positive(r, "timeouts.connect", c.Timeouts.Connect)
	notNegative(r, "timeouts.outage", c.Timeouts.Outage)
	positive(r, "timeouts.first_token", c.Timeouts.FirstToken)
	positive(r, "timeouts.stall", c.Timeouts.Stall)
	notNegative(r, "timeouts.drain", c.Timeouts.Drain)
	positive(r, "limits.body", c.Limits.Body)
	positive(r, "limits.connections", c.Limits.Connections)
	notNegative(r, "limits.queue", c.Limits.Queue)
	positive(r, "limits.queue_bytes", c.Limits.QueueBytes)
	notNegative(r, "limits.replica_concurrency", c.Limits.ReplicaConcurrency)
	if c.Limits.BodyMemory < c.Limits.Body {
		r.add("limits.body_memory", fmt.Sprintf("%d bytes cannot hold one body of limits.body, %d bytes; raise it", c.Limits.BodyMemory, c.Limits.Body))
	}
	positive(r, "failover.attempts", c.Failover.Attempts)
	notNegative(r, "failover.quarantine", c.Failover.Quarantine)
	if share := c.Failover.RetryBudget; !(share >= 0 && share <= 1) {
		r.addValue("failover.retry_budget", fmt.Sprint(share), "must be a share from 0 to 1, such as 0.2")
	}
}

type quantity interface{ int | int64 | time.Duration }

func positive[T quantity](r *report, key string, value T) {
	if value <= 0 {
		r.addValue(key, fmt.Sprint(value), "must be above 0")
	}
}

func notNegative[T quantity](r *report, key string, value T) {
	if value < 0 {
		r.addValue(key, fmt.Sprint(value), "must not be negative")
	}
}

func checkChoice(r *report, key, value, kind string, choices ...string) {
	if !slices.Contains(choices, value) {
		r.addValue(key, value, "is not a "+kind+"; "+suggest(value, choices))
	}
}

func checkPrecision(r *report, key string, p Precision) {
	if p != "" {
		checkChoice(r, key, string(p), "precision", string(BF16), string(FP8))
	}
}

func checkAddress(r *report, key, address string) {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		r.addValue(key, address, "must be host:port, such as 127.0.0.1:8080, or :8080 for every interface")
	}
}

func checkPair(r *report, key, certFile, keyFile string) {
	if (certFile == "") != (keyFile == "") {
		r.add(key, "needs both cert_file and key_file; they may be the same file")
	}
}

func printable(s Secret) bool {
	return !strings.ContainsFunc(string(s), func(c rune) bool { return c <= ' ' || c > '~' })
}

func checkSecret(r *report, key string, s Secret) {
	if !printable(s) {
		r.add(key, `must be printable ASCII without spaces; leave out "Bearer", and give each key an entry of its own`)
	}
}

// checkName checks that a name is unique, and safe in headers and labels.
func checkName(r *report, key, name string, seen map[string]string) {
	if strings.ContainsFunc(name, unicode.IsControl) {
		r.addValue(key, name, "has a control character")
	}
	if first, twice := seen[name]; twice {
		r.addValue(key, name, "is already the name at "+first+"; choose another")
	}
	seen[name] = key
}

func checkPools(r *report, pools []Pool) {
	if len(pools) == 0 {
		r.add("pools", "no replica is given; pass --backend URL, or list pools with their backends in a configuration file")
	}
	nameless := slices.ContainsFunc(pools, func(p Pool) bool { return p.Name == "" })
	names, addresses := map[string]string{}, map[string]string{}
	for i, pool := range pools {
		key := index("pools", i)
		checkName(r, key+".name", pool.Name, names)
		if nameless && (pool.Name == string(BF16) || pool.Name == string(FP8)) {
			r.addValue(key+".name", pool.Name, "is taken by the replicas of the pool that has no name; name that pool")
		}
		checkPrecision(r, key+".precision", pool.Precision)
		checkTransfers(r, key, pool)
		checkSecret(r, key+".api_key", pool.APIKey)
		checkPair(r, key+".tls", pool.TLS.CertFile, pool.TLS.KeyFile)
		checkSource(r, key, pool, pools[:i], addresses)
	}
}

func checkAliases(r *report, aliases Aliases) {
	visitedFrom := map[string]string{}
	for _, start := range slices.Sorted(maps.Keys(aliases)) {
		if start == "" || aliases[start] == "" {
			r.add(member("aliases", start), "needs a name and a model, such as chat: llama-3.1-8b")
			continue
		}
		if visitedFrom[start] != "" {
			continue
		}
		name := start
		for aliases[name] != "" && visitedFrom[name] == "" {
			visitedFrom[name], name = start, aliases[name]
		}
		if visitedFrom[name] == start {
			r.addValue(member("aliases", name), aliases[name], "leads back to this alias; point it at a model that a replica serves")
		}
	}
}

func checkSplits(r *report, c Config) {
	for _, name := range slices.Sorted(maps.Keys(c.Splits)) {
		key, total := member("aliases", name), 0
		for _, share := range c.Splits[name] {
			notNegative(r, member(key, share.Model), share.Weight)
			if model := c.Aliases.Resolve(share.Model); c.Splits[model] != nil && share.Model != name {
				r.add(member(key, share.Model), "leads to a split; name a model that a replica serves")
			}
			total += share.Weight
		}
		if total <= 0 {
			r.add(key, "needs a model with a weight above 0, such as {llama-a: 90, llama-b: 10}")
		}
	}
}

func checkTenants(r *report, tenants []Tenant) {
	names, keys := map[string]string{}, map[[sha256.Size]byte]string{}
	for i, tenant := range tenants {
		key := index("tenants", i)
		if tenant.Name == "" {
			r.add(key+".name", "is missing; every tenant needs a name")
		} else {
			checkName(r, key+".name", tenant.Name, names)
		}
		// A list may be empty, since its last key may have been revoked. In a file, it must at least be there.
		if r.has(key) && !r.has(key+".keys") && !r.has(key+".keys_file") {
			r.add(key+".keys", `lists no key; add one, such as ["${SEARCH_KEY}"]`)
		}
		for j, secret := range tenant.Keys {
			at := index(key+".keys", j)
			checkSecret(r, at, secret)
			digest, wellFormed := secret.digest()
			if first, twice := keys[digest]; secret == "" {
				r.add(at, "is empty")
			} else if !wellFormed {
				r.add(at, "must have 64 hexadecimal digits after "+digestPrefix)
			} else if twice {
				r.add(at, "is the same key as "+first+"; a key belongs to one tenant, once")
			}
			keys[digest] = at
		}
		checkPrecision(r, key+".precision", tenant.Precision)
		checkChoice(r, key+".priority", string(cmp.Or(tenant.Priority, Interactive)), "priority", string(Interactive), string(Batch))
		notNegative(r, key+".max_concurrency", tenant.MaxConcurrency)
		notNegative(r, key+".tokens_per_minute", tenant.TokensPerMinute)
		notNegative(r, key+".requests_per_minute", tenant.RequestsPerMinute)
		checkObjectives(r, key+".slo", tenant.SLO)
	}
}
