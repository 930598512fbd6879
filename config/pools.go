package config

import (
	"errors"
	"fmt"
	"slices"
)

// This file reads and checks what divides traffic among pools: shares, mirrors, models and tenants' pins.

// parsePart reads a part of the conversations.
func parsePart(text string) (*float64, error) {
	if text == "1" {
		return nil, errors.New("is ambiguous; write 1% or 100%")
	}
	share, err := parseShare(text)
	if err != nil {
		return nil, errors.New("must be a percentage, such as 5% or 0.5%")
	}
	return &share, nil
}

func namesReader(d *decoder, into *[]string) reader {
	return list(d, into, func(name *string) reader { return scalar(d, name, parseText) })
}

func checkDivision(r *report, c Config) {
	for i, pool := range c.Pools {
		key := index("pools", i)
		checkPart(r, key, "share", pool.Name, pool.Share)
		checkPart(r, key, "mirror", pool.Name, pool.Mirror)
		if pool.Share != nil && pool.Mirror != nil {
			r.add(key, "has both share and mirror; a pool serves clients or gets copies")
		}
		for j, model := range pool.Models {
			checkModel(r, index(key+".models", j), model, c)
		}
		checkShareSum(r, key+".share", c.Pools[:i+1])
	}
	if len(c.Pools) > 0 && !slices.ContainsFunc(c.Pools, func(p Pool) bool { return p.Mirror == nil }) {
		r.add("pools", "has only mirrors, which serve no client; add a pool that does")
	}
	for i, tenant := range c.Tenants {
		checkPin(r, index("tenants", i)+".pools", tenant.Pools, c.Pools)
	}
}

func checkPart(r *report, pool, key, name string, part *float64) {
	switch {
	case part == nil:
	case !(*part >= 0 && *part <= 1):
		r.add(member(pool, key), "must be from 0% to 100%; remember the percent sign, as in 5%")
	case name == "":
		r.add(member(pool, key), "needs the pool to have a name")
	}
}

// checkModel checks that a name can be that of a replica's model.
func checkModel(r *report, key, model string, c Config) {
	if model == "" {
		r.add(key, "is empty")
	} else if target := c.Aliases.Resolve(model); target != model {
		r.addValue(key, model, fmt.Sprintf("is an alias; name the model that the replicas serve, %q", target))
	}
}

// checkShareSum checks the last pool's share together with those before it that may serve one of its models.
func checkShareSum(r *report, key string, pools []Pool) {
	const rounding = 1e-9
	last := pools[len(pools)-1]
	if last.Share == nil || *last.Share > 1 {
		return
	}
	sum := 0.0
	for _, p := range pools {
		shared := slices.ContainsFunc(p.Models, func(model string) bool { return slices.Contains(last.Models, model) })
		if p.Share != nil && *p.Share <= 1 && (shared || len(p.Models) == 0 || len(last.Models) == 0) {
			sum += *p.Share
		}
	}
	if sum > 1+rounding {
		r.add(key, fmt.Sprintf("brings the shares to %.4g%%; lower one, or list each pool's models if they serve different ones", 100*sum))
	}
}

func checkPin(r *report, key string, pinned []string, pools []Pool) {
	var names []string
	for _, pool := range pools {
		if pool.Name == "" {
			names = append(names, string(BF16), string(FP8))
		} else {
			names = append(names, pool.Name)
		}
	}
	for i, name := range pinned {
		checkChoice(r, index(key, i), name, "pool", names...)
		if slices.ContainsFunc(pools, func(p Pool) bool { return p.Name == name && p.Mirror != nil }) {
			r.addValue(index(key, i), name, "is a mirror, which serves no client; give it share: 0% instead")
		}
	}
}
