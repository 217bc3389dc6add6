// Package label knows the syntax of Kubernetes' labels and names, without linking its modules.
package label

import (
	"regexp"
	"strings"
)

// The rule for each kind of text, worded for error messages.
const (
	KeyRule   = "a label's key, such as team or example.com/team"
	ValueRule = `a label's value: up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end`
	NameRule  = `up to 63 lower-case letters, digits and "-", with a letter or digit at each end`
)

// Effects lists the effects that a taint may have.
var Effects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

var (
	word   = regexp.MustCompile(`^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$`)
	name   = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	domain = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$`)
	system = regexp.MustCompile(`^(.*\.)?(kubernetes\.io|k8s\.io|gke\.io|cloud\.google\.com)/`)
)

// IsKey reports whether text may be the key of a label or a taint.
func IsKey(text string) bool {
	prefix, rest, prefixed := strings.Cut(text, "/")
	if !prefixed {
		return word.MatchString(text)
	}
	return len(prefix) <= 253 && domain.MatchString(prefix) && word.MatchString(rest)
}

// IsValue reports whether text may be the value of a label or a taint.
func IsValue(text string) bool { return text == "" || word.MatchString(text) }

// IsName reports whether text may name a namespace, a cluster or a flavor.
func IsName(text string) bool { return name.MatchString(text) }

// IsSystem reports whether only Kubernetes or GKE sets the label of that key.
func IsSystem(key string) bool { return system.MatchString(key) }

// IsStints reports whether only Stint sets the label of that key.
func IsStints(key string) bool { return strings.HasPrefix(key, "stint-") }
