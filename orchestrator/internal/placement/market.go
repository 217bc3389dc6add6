package placement

import (
	"maps"
	"math"
	"time"

	"github.com/stint-run/stint/internal/port"
)

const (
	// troubleLasts is how long a refusal or a preemption puts a pool behind the others,
	// and troubleLingers how long it makes the pool's next machine look short-lived.
	troubleLasts, troubleLingers = 15 * time.Minute, time.Hour
	// What is known of lives fades over memory, since markets change.
	memory = 3 * 24 * time.Hour
	// maxLives keeps a region's record small.
	maxLives = 500

	// A pool of which nothing is known is taken to be like the others, and those to last
	// firstGuess. Each such guess weighs as much as guessWeight machines.
	firstGuess, guessWeight = 8 * time.Hour, 4
	// aftershocks is how many more preemptions one brings in the time that trouble lingers.
	aftershocks = 0.15
)

// Health is what all tasks have seen of some pools, by their names.
type Health struct {
	// Trouble holds when each last refused or preempted.
	Trouble map[string]time.Time
	Lives   map[string]Lives
}

// Lives sums up a pool's machines, as of a time. Its JSON is part of a stored format.
type Lives struct {
	At    time.Time `json:"at"`
	Hours float64   `json:"hours"`
	Taken float64   `json:"taken"`
	// Lately is Taken with a short memory.
	Lately float64 `json:"lately"`
}

func (l Lives) at(now time.Time) Lives {
	age := max(now.Sub(l.At), 0).Hours()
	slow, fast := math.Exp(-age/memory.Hours()), math.Exp(-age/troubleLingers.Hours())
	return Lives{now, l.Hours * slow, l.Taken * slow, l.Lately * fast}
}

// Report is one task's news of a pool.
type Report struct {
	Pool    port.Pool
	Trouble bool
	// Lived, unless zero, is how long a spot machine lasted, until it was Taken or no longer wanted.
	Lived time.Duration
	Taken bool
}

// Add reports whether that was news. In an outage thousands of tasks report the
// same, and only news is worth a write.
func (h *Health) Add(r Report, now time.Time, resolution time.Duration) (news bool) {
	if h.Trouble == nil {
		h.Trouble = map[string]time.Time{}
	}
	name := r.Pool.Name()
	if r.Trouble && now.Sub(h.Trouble[name]) >= resolution {
		maps.DeleteFunc(h.Trouble, func(_ string, at time.Time) bool { return now.Sub(at) >= troubleLingers })
		h.Trouble[name], news = now, true
	}
	// Machines that go together tell of one event, and count once.
	if r.Lived <= 0 || now.Sub(h.Lives[name].At) < resolution {
		return news
	}
	lives := h.Lives[name].at(now)
	lives.Hours += r.Lived.Hours()
	if r.Taken {
		lives.Taken++
		lives.Lately++
	}
	if h.Lives == nil {
		h.Lives = map[string]Lives{}
	}
	for age := 4 * memory; len(h.Lives) >= maxLives; age /= 2 {
		maps.DeleteFunc(h.Lives, func(_ string, l Lives) bool { return now.Sub(l.At) >= age || age == 0 })
	}
	h.Lives[name] = lives
	return true
}

// Market is a snapshot of where a task could run.
type Market struct {
	Pools []port.Pool
	// Health is by region.
	Health   map[string]Health
	Transfer port.Transfer
}

func (m Market) troubleAt(pool port.Pool, name string) time.Time {
	return m.Health[pool.Region].Trouble[name]
}

// usualLife is the mean over the market's pools, in hours.
func (m Market) usualLife(now time.Time, heldHours float64) float64 {
	hours, taken := heldHours+guessWeight*firstGuess.Hours(), float64(guessWeight)
	for _, pool := range m.Pools {
		if lives, known := m.Health[pool.Region].Lives[pool.Name()]; known {
			lives = lives.at(now)
			hours, taken = hours+lives.Hours, taken+lives.Taken
		}
	}
	return hours / taken
}

// life is how many more hours a machine of a spot pool is expected to last. One that is
// held has an age, which speaks for it, since most that go do so young.
func (m Market) life(pool port.Pool, now time.Time, usual, age float64, troubled bool) float64 {
	lives := m.Health[pool.Region].Lives[pool.Name()].at(now)
	life := (lives.Hours+age+guessWeight*usual)/(lives.Taken+guessWeight) + age
	if troubled {
		life /= 2
	}
	return 1 / (1/life + aftershocks*lives.Lately/troubleLingers.Hours())
}
