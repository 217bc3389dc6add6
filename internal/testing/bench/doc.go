// Package bench measures the control plane and checkpoints beside their peers. It is
// all test code: see docs/performance.md.
package bench
