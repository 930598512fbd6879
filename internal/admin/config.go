package admin

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/kvrouter/kvrouter/config"
)

// section is a part of the configuration, with the file's keys. Its values have no one type, hence any.
type section = map[string]any

// configView is the configuration in force, with its defaults and overrides, under the keys that a file would have.
// A secret shows as a mask, and a tenant's key also by its id.
func configView(cfg *config.Config) section {
	view, aliases := sectionOf(*cfg), section{}
	for name, target := range cfg.Aliases {
		aliases[name] = target
	}
	for name, shares := range cfg.Splits {
		aliases[name] = orderedShares(shares)
	}
	view["aliases"] = aliases

	routing, slo := sectionOf(cfg.Routing), sectionOf(cfg.Routing.SLO)
	slo["models"], routing["slo"], view["routing"] = view["model_slos"], slo, routing
	if cfg.Routing.FP8MinTokens == 0 {
		routing["fp8_min_tokens"] = "auto"
	}
	switch cfg.Routing.MaxWait {
	case 0:
		routing["max_wait"] = "auto"
	case config.NoWait:
		routing["max_wait"] = "0s"
	}
	delete(view, "splits")
	delete(view, "model_slos")

	pools := []section{}
	for _, p := range cfg.Pools {
		pool := sectionOf(p)
		if p.MooncakePort == 0 {
			delete(pool, "mooncake_port")
		}
		pools = append(pools, pool)
	}
	view["pools"] = pools

	tenants := []section{}
	for _, t := range cfg.Tenants {
		tenants = append(tenants, tenantView(t))
	}
	view["tenants"] = tenants
	return view
}

func tenantView(t config.Tenant) section {
	view, keys := sectionOf(t), []section{}
	for _, key := range t.Keys {
		entry := section{"id": key.ID(), "key": key}
		if at, expires := t.KeyExpiry[key.ID()]; expires {
			entry["expires"] = at
		}
		keys = append(keys, entry)
	}
	view["keys"] = keys
	delete(view, "key_expiry")
	delete(view, "keys_file")
	if t.KeysFile.Path != "" {
		view["keys_file"] = t.KeysFile.Path
	}
	return view
}

// orderedShares keeps the order of a split's models, on which each conversation's model depends.
type orderedShares []config.Share

func (shares orderedShares) MarshalJSON() ([]byte, error) {
	var ordered yaml.MapSlice
	for _, s := range shares {
		ordered = append(ordered, yaml.MapItem{Key: s.Model, Value: s.Weight})
	}
	return yaml.MarshalWithOptions(ordered, yaml.JSON())
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)

// sectionOf names each field of a struct in snake case, and leaves out those that are nil or empty text.
func sectionOf(settings any) section {
	view, value := section{}, reflect.ValueOf(settings)
	for _, field := range reflect.VisibleFields(value.Type()) {
		v := value.FieldByIndex(field.Index)
		if unset := v.IsZero() && (v.Kind() == reflect.Pointer || v.Kind() == reflect.String); field.IsExported() && !unset {
			view[strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}${3}_${2}${4}"))] = plain(reflect.Indirect(v))
		}
	}
	return view
}

func plain(v reflect.Value) any {
	switch value := v.Interface().(type) {
	case config.Secret:
		return value.String()
	case config.KVEvents:
		if value.Off {
			return "off"
		} else if value.Port == 0 {
			return "auto"
		}
		return value.Port
	case time.Duration:
		return value.String()
	}
	switch v.Kind() {
	case reflect.Struct:
		return sectionOf(v.Interface())
	case reflect.Slice:
		list := slices.Grow([]any{}, v.Len())
		for _, element := range v.Seq2() {
			list = append(list, plain(element))
		}
		return list
	case reflect.Map:
		view := section{}
		for key, element := range v.Seq2() {
			view[key.String()] = plain(element)
		}
		return view
	}
	return v.Interface()
}
