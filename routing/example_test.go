package routing_test

import (
	"fmt"
	"log"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func Example() {
	router, err := routing.New(routing.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, precision := range []routing.Precision{routing.BF16, routing.FP8} {
		id := "gpu-" + string(precision)
		router.Upsert(0, routing.Replica{ID: id, Pool: id, Precision: precision, Models: []routing.Model{{Name: "llama"}}})
		router.SetState(0, id, routing.Healthy)
	}

	var now time.Duration
	for _, tokens := range []int{500, 30_000} {
		ticket, err := router.Submit(now, routing.Request{Model: "llama", Tokens: tokens, Arrival: now})
		if err != nil {
			log.Fatal(err)
		}
		if placement, placed := ticket.Placement(); placed { // or else Dispatch returns it later
			fmt.Println(tokens, "tokens go to", placement.Replica)
		}
		now += time.Second
		router.Finish(now, ticket, timing.Record{Outcome: timing.OK, Duration: time.Second})
	}
	// Output:
	// 500 tokens go to gpu-bf16
	// 30000 tokens go to gpu-fp8
}
