package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/routing"
)

// lead is the geometric mean of own capacity over a policy's, in the cells where both have one.
func lead(cells []cell, policy string) float64 {
	sum, n := 0.0, 0.0
	for _, c := range cells {
		if ours, theirs := c.policies[own].Capacity, c.policies[policy].Capacity; ours > 0 && theirs > 0 {
			sum, n = sum+math.Log(ours/theirs), n+1
		}
	}
	return math.Exp(sum / n)
}

// tailRatio is own p99 TTFT over a peer's, at tailLoad of the peer's capacity.
func (c *cell) tailRatio(ctx context.Context, peer string) (float64, error) {
	rate := tailLoad * c.policies[peer].Capacity
	if rate == 0 {
		return math.NaN(), nil
	}
	ours, ourErr := c.under(own).Run(ctx, rate)
	theirs, theirErr := c.under(peer).Run(ctx, rate)
	return ours.P99TTFT / theirs.P99TTFT, errors.Join(ourErr, theirErr)
}

func (m measured) String() string {
	switch {
	case m.Outdone:
		return "less"
	case m.Capacity == 0:
		return "none"
	}
	return fmt.Sprintf("%.*f", max(0, 2-int(math.Log10(max(m.Capacity, 1)))), m.Capacity)
}

func report(ctx context.Context, cells []cell, searched []string) error {
	policies := routing.Policies()
	strongest := slices.MinFunc(searched, func(a, b string) int { return cmp.Compare(lead(cells, a), lead(cells, b)) })
	fmt.Printf("| Workload | Fleet | %s | cost ÷ best | p99 ÷ best's | p99 ÷ %s's |\n", strings.Join(policies, " | "), strongest)
	fmt.Println("|---|---|" + strings.Repeat("--:|", len(policies)+3))
	for _, c := range cells {
		best := slices.MaxFunc(policies[1:], func(a, b string) int { return cmp.Compare(c.policies[a].Capacity, c.policies[b].Capacity) })
		againstBest, err := c.tailRatio(ctx, best)
		againstStrongest := againstBest
		if err == nil && best != strongest {
			againstStrongest, err = c.tailRatio(ctx, strongest)
		}
		if err != nil {
			return err
		}
		fmt.Printf("| %s |", c.name)
		for _, policy := range policies {
			fmt.Printf(" %v |", c.policies[policy])
		}
		fmt.Printf(" %.2f | %.2f | %.2f |\n", c.policies[own].Capacity/c.policies[best].Capacity, againstBest, againstStrongest)
	}
	fmt.Print("| cost ÷ policy, geometric mean | |")
	for _, policy := range policies {
		if slices.Contains(searched, policy) {
			fmt.Printf(" %.2f", lead(cells, policy))
		}
		fmt.Print(" |")
	}
	fmt.Println(" | | |")
	return nil
}
