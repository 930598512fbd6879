// Package routing decides which replica serves each request, and when.
//
// A Router is a state machine with no goroutine, clock, lock or I/O. Every instant is a time.Duration since an origin
// of the caller's choice, and calls must not overlap. The same calls with the same seed give the same decisions.
package routing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Precision is the data type of a KV cache. The empty value means unknown, or any.
type Precision string

// The precisions.
const (
	BF16 Precision = "bf16"
	FP8  Precision = "fp8"
)

// Options configure a Router. The zero value is the default configuration.
type Options struct {
	Policy       string // one of Policies; "cost" if empty
	FP8MinTokens int    // prompts from this length on prefer FP8; 0 follows what is measured
	NoSpill      bool   // the length preference yields only when its pool cannot serve the request

	Split Splitting // when a request that can be split is

	CompareWithCost bool // under another policy, each Placement also says what the cost policy would have chosen

	TTFT, TPOT time.Duration // objectives; 5 s and 50 ms if zero

	NoQueue            bool  // only retries may wait
	QueueRequests      int   // 4,096 if zero
	QueueBytes         int64 // 256 MiB if zero
	ReplicaConcurrency int   // a hard limit on each replica's requests; 0 goes by load alone

	MaxWait     time.Duration // of a conversation that waits for room in a cache; 24 TTFT objectives if zero
	NoAdmission bool          // none waits for that

	Seed uint64 // read by New only
}

const (
	defaultTTFT, defaultTPOT = 5 * time.Second, 50 * time.Millisecond
	defaultQueueRequests     = 4096
	defaultQueueBytes        = 256 << 20
)

// DefaultMaxWait is Options.MaxWait for a TTFT objective, unless it is set.
// A longer wait lets more agents share a fleet at full speed, and is harder on those who wait.
func DefaultMaxWait(ttft time.Duration) time.Duration { return 24 * ttft }

func (o Options) resolve() (Options, error) {
	o.Policy = cmp.Or(o.Policy, costPolicy)
	if !slices.Contains(Policies(), o.Policy) {
		return o, fmt.Errorf("unknown policy %q: use one of %s", o.Policy, strings.Join(Policies(), ", "))
	}
	if o.Split != "" && o.Split != SplitAlways && o.Split != SplitNever {
		return o, fmt.Errorf("unknown way to split %q", o.Split)
	}
	if o.FP8MinTokens < 0 || o.TTFT < 0 || o.TPOT < 0 || o.MaxWait < 0 || o.QueueRequests < 0 || o.QueueBytes < 0 || o.ReplicaConcurrency < 0 {
		return o, errors.New("a routing threshold, objective or limit is negative")
	}
	o.TTFT = cmp.Or(o.TTFT, defaultTTFT)
	o.TPOT = cmp.Or(o.TPOT, defaultTPOT)
	o.MaxWait = cmp.Or(o.MaxWait, DefaultMaxWait(o.TTFT))
	o.QueueRequests = cmp.Or(o.QueueRequests, defaultQueueRequests)
	o.QueueBytes = cmp.Or(o.QueueBytes, defaultQueueBytes)
	return o, nil
}

// duration converts seconds, saturating at a year.
func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 365*24*3600) * float64(time.Second))
}

// seconds is Duration.Seconds without its divisions.
func seconds(d time.Duration) float64 { return float64(d) * 1e-9 }
