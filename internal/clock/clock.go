// Package clock gives the gateway's parts one origin for their instants.
package clock

import "time"

// Clock measures instants as durations since it was started, which is how routing and timing take them.
type Clock struct{ origin time.Time }

// Start returns a Clock whose origin is the present.
func Start() Clock { return Clock{time.Now()} }

// Now returns the present instant.
func (c Clock) Now() time.Duration { return time.Since(c.origin) }

// Time returns the wall time of an instant.
func (c Clock) Time(instant time.Duration) time.Time { return c.origin.Add(instant) }
