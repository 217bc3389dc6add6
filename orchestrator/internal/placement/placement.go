// Package placement chooses the pool for a task's next machine. It is pure.
package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/port"
)

// troubleLasts is how long a refusal or a preemption counts against a pool.
const troubleLasts = 15 * time.Minute

// Health holds when each pool last refused or preempted any task, by the pool's name.
type Health map[string]time.Time

// With returns the health after trouble in a pool, and whether that is news. In an
// outage thousands of tasks report the same, and only news is worth a write.
func (h Health) With(pool string, now time.Time, resolution time.Duration) (Health, bool) {
	if now.Sub(h[pool]) < resolution {
		return h, false
	}
	next := Health{pool: now}
	for name, at := range h {
		if name != pool && now.Sub(at) < troubleLasts {
			next[name] = at
		}
	}
	return next, true
}

// Market is a snapshot of where a task could run.
type Market struct {
	Pools  []port.Pool
	Health Health
}

// Merge adds one region's health to the market.
func (m *Market) Merge(h Health) {
	if m.Health == nil {
		m.Health = Health{}
	}
	maps.Copy(m.Health, h)
}

// History is what the task itself has seen.
type History struct {
	// Skip holds the names of pools that are not to be tried now.
	Skip []string
	// OverQuota holds regions in which a quota was just hit.
	OverQuota []string
	// Left is the name of the pool that took the task's last machine.
	Left string
}

// Choose returns the pool to try next, or false if all are to be skipped.
func Choose(market Market, history History, now time.Time) (port.Pool, bool) {
	type candidate struct {
		pool      port.Pool
		overQuota int
		trouble   int64 // when, or 0: the pool that has been quiet longest comes first
		price     float64
	}
	var candidates []candidate
	for _, pool := range market.Pools {
		name := pool.Name()
		if slices.Contains(history.Skip, name) {
			continue
		}
		c := candidate{pool: pool, price: math.Inf(1)}
		if slices.Contains(history.OverQuota, pool.Region) {
			c.overQuota = 1
		}
		if at := market.Health[name]; now.Sub(at) < troubleLasts {
			c.trouble = at.UnixNano()
		}
		if name == history.Left {
			c.trouble = math.MaxInt64
		}
		if pool.Price != nil {
			c.price = *pool.Price
		}
		candidates = append(candidates, c)
	}
	if len(candidates) == 0 {
		return port.Pool{}, false
	}
	// Among equals MinFunc takes the first, which is the target's own preference.
	return slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.overQuota, b.overQuota), cmp.Compare(a.trouble, b.trouble), cmp.Compare(a.price, b.price))
	}).pool, true
}
