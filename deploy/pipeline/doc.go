// Package pipeline tests the files in deploy/ against real servers: a gateway, an OpenTelemetry Collector and Prometheus.
// It is a module of its own, so that the router does not depend on the collector. It needs prometheus on PATH.
// Keep what both modules require at the same versions, so that it is compiled once.
package pipeline
