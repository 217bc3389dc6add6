// Package sim runs the real engine, API, gateway and sweep on a virtual clock, under
// faults that all come from one seed. It is all test code: see docs/reliability.md.
package sim
