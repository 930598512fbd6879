package timing_test

import (
	"fmt"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// A program that relays streams itself times each one, and hands the Record to package routing.
func Example() {
	const ms = time.Millisecond
	timer := timing.Start(0)
	timer.Output(200*ms, false) // one token
	timer.Output(240*ms, false) // four tokens in one event
	record := timer.Finish(241*ms, timing.OK, timing.Usage{PromptTokens: 30, OutputTokens: 5, Exact: true})

	fmt.Println(record.TTFT, record.MeanITL, record.TPOT, record.Meets(time.Second, 50*ms))
	// Output: 200ms 40ms 10ms true
}
