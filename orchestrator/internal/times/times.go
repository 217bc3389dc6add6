// Package times compares the times in a task's state, where the zero time means "never".
package times

import "time"

// Earliest returns the first of the times that is not zero, or zero if all are.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Latest returns the later of two times. It is zero only if both are.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// IsDue reports whether a time has come.
func IsDue(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }
