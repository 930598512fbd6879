package config

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/kvrouter/kvrouter/internal/address"
)

// Overrides holds the flags of the command line. An empty field yields to its ROUTER_* variable, and that to the file.
type Overrides struct {
	Backends    []string // replace the file's pools with one pool without a name
	APIKey      Secret   // of that pool
	Listen      string
	AdminListen string
	Policy      string

	// LookupEnv finds ROUTER_* variables and those that the file names. Nil is os.LookupEnv.
	LookupEnv func(name string) (value string, ok bool)
}

// Load returns the validated settings of the file at path, or of none if path is empty, with the overrides applied.
func Load(path string, overrides Overrides) (Config, error) {
	if path == "" {
		return Parse("", nil, overrides)
	}
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the configuration: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the configuration: %w", err)
	}
	return Parse(path, data, overrides)
}

// Parse is Load for YAML that is already in memory. Errors call it name, and list one problem a line.
func Parse(name string, data []byte, overrides Overrides) (Config, error) {
	if overrides.LookupEnv == nil {
		overrides.LookupEnv = os.LookupEnv
	}
	doc, err := readDocument(name, data)
	if err != nil {
		return Config{}, err
	}
	config := Default()
	d := &decoder{document: doc, lookupEnv: overrides.LookupEnv, report: report{file: name, origins: map[string]origin{}}}
	if doc.root != nil {
		d.config(&config)("", doc.root)
	}
	unread := d.faulty
	overrides.apply(&config, &d.report)
	if len(d.problems) == 0 { // or a value that could not be read would be reported twice
		config.check(&d.report)
	}
	if err := d.err(); err != nil {
		return Config{}, &refusedFile{err, config.Tenants, !slices.ContainsFunc(unread, mayHideKey)}
	}
	return config, nil
}

func (o Overrides) apply(c *Config, r *report) {
	env := func(name string) string {
		value, _ := o.LookupEnv(name)
		return strings.TrimSpace(value)
	}
	for _, s := range []struct {
		into                       *string
		key, flag, given, variable string
	}{
		{&c.Listen, "listen", "--listen", o.Listen, "ROUTER_LISTEN"},
		{&c.Admin.Listen, "admin.listen", "--admin-listen", o.AdminListen, "ROUTER_ADMIN_LISTEN"},
		{&c.Routing.Policy, "routing.policy", "--policy", o.Policy, "ROUTER_POLICY"},
	} {
		if value := cmp.Or(s.given, env(s.variable)); value != "" {
			if s.given == "" {
				s.flag = s.variable
			}
			*s.into, r.origins[s.key] = value, origin{override: s.flag}
		}
	}
	c.Routing.Policy = strings.ToLower(c.Routing.Policy)
	if token := env("ROUTER_ADMIN_TOKEN"); token != "" {
		c.Admin.Token, r.origins["admin.token"] = Secret(token), origin{override: "ROUTER_ADMIN_TOKEN"}
	}

	backends, source := o.Backends, "--backend"
	if len(backends) == 0 {
		source = "ROUTER_BACKEND"
		backends = strings.FieldsFunc(env(source), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	}
	pool := Pool{APIKey: cmp.Or(o.APIKey, Secret(env("ROUTER_API_KEY")))}
	if len(backends) == 0 {
		if o.APIKey != "" {
			r.add("pools", "--api-key goes with --backend; in a file, give each pool its api_key")
		}
		return
	}
	for i, backend := range backends {
		pool.Backends = append(pool.Backends, address.Trim(backend))
		r.origins[index("pools[0].backends", i)] = origin{override: source}
	}
	c.Pools = []Pool{pool}
}
