package config

import (
	"net/url"
	"regexp"
	"slices"

	"github.com/kvrouter/kvrouter/internal/address"
)

var (
	clusterName    = regexp.MustCompile(`^[\w.-]{1,64}$`)
	databaseNumber = regexp.MustCompile(`^(/\d{0,4})?$`)
)

// checkCluster never shows the URL, since it may hold a password.
func checkCluster(r *report, c Cluster) {
	if c.Valkey == "" {
		return
	}
	if !clusterName.MatchString(c.Name) {
		r.addValue("cluster.name", c.Name, "must be 1 to 64 letters, digits, dots, hyphens or underscores")
	}
	switch u, err := url.Parse(string(c.Valkey)); {
	case err != nil || u.Hostname() == "" || !address.ValidPort(u) || !databaseNumber.MatchString(u.Path):
		r.add("cluster.valkey", `must be a URL such as "valkey://:PASSWORD@host:6379/0", with any special character of the password percent-encoded`)
	case !slices.Contains([]string{"valkey", "valkeys", "redis", "rediss"}, u.Scheme):
		r.add("cluster.valkey", "must begin with valkey:// or redis://, or for TLS with valkeys:// or rediss://")
	case u.RawQuery != "" || u.Fragment != "":
		r.add("cluster.valkey", "takes no options; in a password, write ? as %3F and # as %23")
	}
}
