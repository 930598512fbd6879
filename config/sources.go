package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/kvrouter/kvrouter/internal/address"
)

// This file reads and checks where a pool's replicas come from.

var kubernetesName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func parseAddress(text string) (string, error) { return address.Trim(text), nil }

// kubernetesReader reads a section, or a Service's name alone.
func kubernetesReader(d *decoder, k *Kubernetes) reader {
	service := scalar(d, &k.Service, parseText)
	section := d.section(fields{
		"service":    service,
		"namespace":  scalar(d, &k.Namespace, parseText),
		"port":       scalar(d, &k.Port, parseText),
		"scheme":     scalar(d, &k.Scheme, parseWord[string]),
		"kubeconfig": pathReader(d, &k.Kubeconfig),
	})
	return func(key string, node ast.Node) {
		switch node := d.resolve(key, node).(type) {
		case nil:
		case *ast.MappingNode:
			section(key, node)
		default:
			service(key, node)
		}
	}
}

// checkSource checks a pool's source, and that no earlier pool has it. seen has their addresses, and earlier the pools themselves.
func checkSource(r *report, key string, pool Pool, earlier []Pool, seen map[string]string) {
	var given []string
	plain := pool.Kubernetes.Scheme == "http" || strings.HasPrefix(pool.DNS, "http://")
	if len(pool.Backends) > 0 {
		given = append(given, "backends")
	}
	for i, backend := range pool.Backends {
		checkBackend(r, index(key+".backends", i), backend, seen)
		plain = plain || strings.HasPrefix(backend, "http://")
	}
	if pool.File != "" {
		given = append(given, "file")
	}
	if pool.DNS != "" {
		given = append(given, "dns")
		if _, err := address.ParseQuery(pool.DNS); err != nil {
			r.addAddress(key+".dns", pool.DNS, err)
		}
	}
	if pool.Kubernetes != (Kubernetes{}) {
		given = append(given, "kubernetes")
		checkKubernetes(r, key+".kubernetes", pool.Kubernetes)
	}
	if plain && pool.TLS != (PoolTLS{}) {
		r.add(key+".tls", "has no effect on an http:// backend; write https://")
	}
	twin := slices.IndexFunc(earlier, func(p Pool) bool { return p.File == pool.File && p.DNS == pool.DNS && p.Kubernetes == pool.Kubernetes })
	switch {
	case len(given) == 0:
		r.add(key+".backends", `lists no replica; add a URL such as "http://gpu-1:8000", or use file, dns or kubernetes: {service: NAME}`)
	case len(given) > 1:
		r.add(key, "has "+strings.Join(given, " and ")+"; a pool takes its replicas from one source")
	case len(pool.Backends) == 0 && twin >= 0:
		r.add(member(key, given[0]), "is also the source of "+index("pools", twin)+"; a replica belongs to one pool")
	}
}

func checkBackend(r *report, key, backend string, seen map[string]string) {
	if _, err := address.Of(backend); err != nil {
		r.addAddress(key, backend, err)
		return
	}
	replica := address.Key(backend)
	if first, twice := seen[replica]; twice {
		r.addValue(key, backend, "is listed twice, first at "+first+"; keep one")
	}
	seen[replica] = r.place(key)
}

func (r *report) addAddress(key, text string, err error) {
	r.addValue(key, address.Shown(text), err.Error())
}

func checkKubernetes(r *report, key string, k Kubernetes) {
	if k.Service == "" {
		r.add(key+".service", "is missing; name the Service that selects the replicas")
	} else if !kubernetesName.MatchString(k.Service) {
		r.addValue(key+".service", k.Service, "must be a Service's name alone, in lower case; namespace and port have keys of their own")
	}
	if k.Namespace != "" && !kubernetesName.MatchString(k.Namespace) {
		r.addValue(key+".namespace", k.Namespace, "must be one namespace's name, in lower case")
	}
	if n, err := strconv.Atoi(k.Port); k.Port != "" && (!kubernetesName.MatchString(k.Port) || err == nil && (n < 1 || n > 65535)) {
		r.addValue(key+".port", k.Port, "must be a port's name, or a number from 1 to 65535")
	}
	if k.Scheme != "" {
		checkChoice(r, key+".scheme", k.Scheme, "scheme", "http", "https")
	}
}
