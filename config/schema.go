package config

import (
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/kvrouter/kvrouter/routing"
)

func (d *decoder) config(c *Config) reader {
	top := fields{
		"version": scalar(d, new(int), parseVersion),
		"listen":  scalar(d, &c.Listen, parseText),
		"pools":   list(d, &c.Pools, d.pool),
		"aliases": d.aliases(c),
		"tenants": list(d, &c.Tenants, d.tenant),
	}
	for name, known := range d.sections(c) {
		top[name] = d.section(known)
	}
	return d.section(top)
}

func (d *decoder) sections(c *Config) map[string]fields {
	return map[string]fields{
		"tls": d.certificate(&c.TLS),
		"cors": {
			"origins": list(d, &c.CORS.Origins, func(origin *string) reader {
				return scalar(d, origin, func(text string) (string, error) { return strings.ToLower(strings.TrimSuffix(text, "/")), nil })
			}),
		},
		"admin": {
			"tls":    d.section(d.certificate(&c.Admin.TLS)),
			"listen": scalar(d, &c.Admin.Listen, parseText),
			"token":  d.secret(&c.Admin.Token),
			"pprof":  scalar(d, &c.Admin.Pprof, parseBool),
		},
		"routing": {
			"policy":         scalar(d, &c.Routing.Policy, parseText),
			"fp8_min_tokens": scalar(d, &c.Routing.FP8MinTokens, parseThreshold),
			"split":          scalar(d, &c.Routing.Split, parseChoice("auto", routing.SplitAlways, routing.SplitNever)),
			"spill":          scalar(d, &c.Routing.Spill, parseBool),
			"max_wait":       scalar(d, &c.Routing.MaxWait, parseMaxWait),
			"slo": d.section(fields{
				"ttft":   scalar(d, &c.Routing.SLO.TTFT, parseDuration),
				"tpot":   scalar(d, &c.Routing.SLO.TPOT, parseDuration),
				"models": modelObjectivesReader(d, c),
			}),
		},
		"timeouts": {
			"connect":     scalar(d, &c.Timeouts.Connect, parseDuration),
			"outage":      scalar(d, &c.Timeouts.Outage, parseDuration),
			"first_token": scalar(d, &c.Timeouts.FirstToken, parseDuration),
			"stall":       scalar(d, &c.Timeouts.Stall, parseDuration),
			"drain":       scalar(d, &c.Timeouts.Drain, parseDuration),
		},
		"limits": {
			"body":                scalar(d, &c.Limits.Body, parseSize),
			"queue":               scalar(d, &c.Limits.Queue, parseCount),
			"queue_bytes":         scalar(d, &c.Limits.QueueBytes, parseSize),
			"body_memory":         scalar(d, &c.Limits.BodyMemory, parseSize),
			"connections":         scalar(d, &c.Limits.Connections, parseCount),
			"replica_concurrency": scalar(d, &c.Limits.ReplicaConcurrency, parseCount),
		},
		"failover": {
			"hold":         scalar(d, &c.Failover.Hold, parseBool),
			"resume":       scalar(d, &c.Failover.Resume, parseBool),
			"attempts":     scalar(d, &c.Failover.Attempts, parseCount),
			"retry_budget": scalar(d, &c.Failover.RetryBudget, parseShare),
			"quarantine":   scalar(d, &c.Failover.Quarantine, parseDuration),
		},
		"usage": {
			"dir":       pathReader(d, &c.Usage.Dir),
			"keep":      scalar(d, &c.Usage.Keep, parseDays),
			"file_size": scalar(d, &c.Usage.FileSize, parseSize),
		},
		"cluster": {
			"valkey": d.secret(&c.Cluster.Valkey),
			"name":   scalar(d, &c.Cluster.Name, parseText),
		},
	}
}

func (d *decoder) certificate(t *TLS) fields {
	return fields{"cert_file": pathReader(d, &t.CertFile), "key_file": pathReader(d, &t.KeyFile)}
}

func (d *decoder) pool(p *Pool) reader {
	return d.section(fields{
		"name":          scalar(d, &p.Name, parseText),
		"precision":     scalar(d, &p.Precision, parseWord[Precision]),
		"api_key":       d.secret(&p.APIKey),
		"kv_events":     scalar(d, &p.KVEvents, parseKVEvents),
		"role":          scalar(d, &p.Role, parseChoice("both", routing.Prefill, routing.Decode)),
		"kv_connector":  scalar(d, &p.Connector, parseChoice("auto", Mooncake, NoConnector)),
		"mooncake_port": scalar(d, &p.MooncakePort, parsePort),
		"tls": d.section(fields{
			"ca_file":     pathReader(d, &p.TLS.CAFile),
			"cert_file":   pathReader(d, &p.TLS.CertFile),
			"key_file":    pathReader(d, &p.TLS.KeyFile),
			"server_name": scalar(d, &p.TLS.ServerName, parseText),
		}),
		"backends":   list(d, &p.Backends, func(url *string) reader { return scalar(d, url, parseAddress) }),
		"file":       pathReader(d, &p.File),
		"dns":        scalar(d, &p.DNS, parseAddress),
		"kubernetes": kubernetesReader(d, &p.Kubernetes),
		"models":     namesReader(d, &p.Models),
		"share":      scalar(d, &p.Share, parsePart),
		"mirror":     scalar(d, &p.Mirror, parsePart),
	})
}

func (d *decoder) tenant(t *Tenant) reader {
	t.Priority = Interactive
	var listed, filed []listedKey
	read := d.section(fields{
		"name":              scalar(d, &t.Name, parseText),
		"keys":              list(d, &listed, func(k *listedKey) reader { return listedKeyReader(d, k) }),
		"precision":         scalar(d, &t.Precision, parseWord[Precision]),
		"priority":          scalar(d, &t.Priority, parseWord[Priority]),
		"max_concurrency":   scalar(d, &t.MaxConcurrency, parseCount),
		"keys_file":         keysFileReader(d, &t.KeysFile, &filed),
		"models":            namesReader(d, &t.Models),
		"tokens_per_minute": scalar(d, &t.TokensPerMinute, parseCount),
		"isolate_cache":     scalar(d, &t.IsolateCache, parseBool),

		"pools":               namesReader(d, &t.Pools),
		"slo":                 objectivesReader(d, &t.SLO),
		"requests_per_minute": scalar(d, &t.RequestsPerMinute, parseCount),
		"tokens_per_day":      scalar(d, &t.TokensPerDay, parseTokens),
		"tokens_per_month":    scalar(d, &t.TokensPerMonth, parseTokens),
	})
	return func(key string, node ast.Node) {
		read(key, node)
		t.addKeys(append(listed, filed...))
	}
}

// aliases reads names for one model, and splits, which give models with their weights.
func (d *decoder) aliases(c *Config) reader {
	return func(section string, node ast.Node) {
		c.Aliases = Aliases{}
		for _, e := range d.entries(section, node, 0) {
			key := member(section, e.name)
			d.origins[key] = origin{line: e.line}
			switch value := d.resolve(key, e.value).(type) {
			case nil:
			case *ast.MappingNode:
				if c.Splits == nil {
					c.Splits = map[string][]Share{}
				}
				c.Splits[e.name] = d.shares(key, value)
			default:
				c.Aliases[e.name], _ = d.text(key, value)
			}
		}
	}
}

func (d *decoder) shares(key string, node ast.Node) (shares []Share) {
	for _, e := range d.entries(key, node, 0) {
		share := Share{Model: e.name}
		d.origins[member(key, e.name)] = origin{line: e.line}
		scalar(d, &share.Weight, func(text string) (int, error) { return parseCount(strings.TrimSuffix(text, "%")) })(member(key, e.name), e.value)
		shares = append(shares, share)
	}
	return shares
}

func (d *decoder) secret(into *Secret) reader {
	return func(key string, node ast.Node) {
		text, _ := d.text(key, node)
		*into = Secret(text)
	}
}

// fullKeyOf returns the full name of a key that was found in the wrong section, if the schema has it elsewhere.
func fullKeyOf(name string) string {
	switch name {
	case "backends", "api_key", "file", "dns", "kubernetes":
		return "pools[]." + name
	case "service", "namespace", "kubeconfig":
		return "pools[].kubernetes." + name
	case "ttft", "tpot":
		return "routing.slo." + name
	}
	for section, known := range new(decoder).sections(new(Config)) {
		if _, ok := known[name]; ok && name != "listen" && name != "name" {
			return member(section, name)
		}
	}
	return ""
}
