package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

type faults struct {
	fleet   replica.Fleet
	gateway *rig.Gateway

	injected, reloads int
	err               error
}

// inject breaks one healthy replica and reloads the gateway, in turns, until ctx ends. Then it restarts every broken replica.
// Each broken replica is restarted after faultDuration, so several may be out at once.
func (f *faults) inject(ctx context.Context, seed uint64, every time.Duration) {
	kinds := []func(*replica.Replica){(*replica.Replica).Crash, (*replica.Replica).Hang, (*replica.Replica).Fail, (*replica.Replica).Freeze}
	const beat = time.Second
	random := rand.New(rand.NewPCG(seed, 0))
	healthy := slices.Clone(f.fleet)
	broken := map[time.Duration]*replica.Replica{} // by when each is restarted

	for start, at := time.Now(), beat; rig.Wait(ctx, start.Add(at)); at += beat {
		if r := broken[at]; r != nil {
			f.err = errors.Join(f.err, r.Restart())
			healthy = append(healthy, r)
			delete(broken, at)
		}
		if at%every == 0 {
			reloaded, err := f.gateway.Reload()
			f.err = errors.Join(f.err, err)
			if reloaded {
				f.reloads++
			}
		}
		if (at-beat)%every != 0 {
			continue
		}
		i := random.IntN(len(healthy))
		kinds[f.injected%len(kinds)](healthy[i])
		f.injected++
		broken[at+faultDuration] = healthy[i]
		healthy = slices.Delete(healthy, i, i+1)
	}
	for _, r := range broken {
		f.err = errors.Join(f.err, r.Restart())
	}
}
