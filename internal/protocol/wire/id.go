package wire

import (
	"crypto/rand"
	"strings"
)

// RandomID returns 130 random bits as lower-case letters and digits.
func RandomID() string { return strings.ToLower(rand.Text()) }

// NewTaskID returns an id that is short enough to type, with 60 random bits.
func NewTaskID() string { return "t-" + RandomID()[:12] }
