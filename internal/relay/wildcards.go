package relay

import (
	"cmp"
	"strings"

	"github.com/kvrouter/kvrouter/config"
)

// aliasFor returns the wildcard alias that stands in for a name, or else the name itself. Of several the longest wins.
// A wildcard takes only names that would get a 404: never another alias, nor a model that the fleet has.
func (rl *Relay) aliasFor(cfg *config.Config, name string) string {
	if name == "" || cfg.Aliases[name] != "" || cfg.Splits[name] != nil {
		return name
	}
	best := ""
	consider := func(alias string) {
		if isWildcard(alias) && cmp.Or(len(alias)-len(best), strings.Compare(best, alias)) > 0 && matches(alias, name) {
			best = alias
		}
	}
	for alias := range cfg.Aliases {
		consider(alias)
	}
	for alias := range cfg.Splits {
		consider(alias)
	}
	if best == "" || rl.Dispatcher.Catalog().Has(name) {
		return name
	}
	return best
}

func isWildcard(alias string) bool { return strings.Contains(alias, "*") }

// matches reports whether a name fits a wildcard, in which each * stands for any text.
func matches(wildcard, name string) bool {
	start, wildcard, _ := strings.Cut(wildcard, "*")
	name, ok := strings.CutPrefix(name, start)
	for ok && isWildcard(wildcard) {
		start, wildcard, _ = strings.Cut(wildcard, "*")
		_, name, ok = strings.Cut(name, start)
	}
	return ok && strings.HasSuffix(name, wildcard)
}
