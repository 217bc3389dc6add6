package flavor

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/stint-run/stint/shared/task"
)

// In requires a label to have one of some values.
func In(key string, values ...string) task.Requirement {
	return task.Requirement{Key: key, Operator: "In", Values: values}
}

// Absent requires that there is no such label.
func Absent(key string) task.Requirement { return task.Requirement{Key: key, Operator: "DoesNotExist"} }

func notIn(key string, values ...string) task.Requirement {
	return task.Requirement{Key: key, Operator: "NotIn", Values: values}
}

// Having requires each of the labels.
func Having(labels map[string]string) (all []task.Requirement) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, In(key, labels[key]))
	}
	return all
}

// Terms returns the task's required terms, with the requirements in more ANDed into each.
// Terms are ORed, so adding a separate term of Stint's would widen the choice of nodes.
func Terms(k *task.Kubernetes, more []task.Requirement) []task.NodeTerm {
	terms := slices.Clone(k.Affinity.NodeAffinity.Required.Terms)
	if len(terms) == 0 {
		terms = []task.NodeTerm{{}}
	}
	for i := range terms {
		terms[i].MatchExpressions = slices.Concat(terms[i].MatchExpressions, more)
	}
	return terms
}

// Conflict returns "" if a node could meet both the task's selectors and the requirements in more.
// Otherwise it returns the key of a label on which they conflict.
func Conflict(k *task.Kubernetes, more []task.Requirement) (key string) {
	for _, term := range Terms(k, slices.Concat(Having(k.NodeSelector), more)) {
		key = conflict(term.MatchExpressions)
		if key == "" {
			break
		}
	}
	return key
}

func conflict(all []task.Requirement) string {
	byKey := map[string][]task.Requirement{}
	for _, r := range all {
		byKey[r.Key] = append(byKey[r.Key], r)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if !possible(byKey[key]) {
			return key
		}
	}
	return ""
}

// possible reports whether some value of one label, or its absence, meets all the requirements.
func possible(all []task.Requirement) bool {
	var present, absent, numeric bool
	var allowed map[string]bool // nil allows any
	excluded := map[string]bool{}
	above, below := int64(math.MinInt64), int64(math.MaxInt64)
	for _, r := range all {
		present = present || r.Operator != "NotIn" && r.Operator != "DoesNotExist"
		switch r.Operator {
		case "DoesNotExist":
			absent = true
		case "NotIn":
			for _, value := range r.Values {
				excluded[value] = true
			}
		case "In":
			both := map[string]bool{}
			for _, value := range r.Values {
				both[value] = allowed == nil || allowed[value]
			}
			allowed = both
		case "Gt", "Lt":
			bound, _ := strconv.ParseInt(r.Values[0], 10, 64) // it has been validated
			numeric = true
			if r.Operator == "Gt" {
				above = max(above, bound)
			} else {
				below = min(below, bound)
			}
		}
	}
	if absent || allowed == nil {
		// A number has endless spellings, so exclusions can't empty a range.
		return (!present || !absent) && above < below && above+1 < below
	}
	for value, ok := range allowed {
		number, err := strconv.ParseInt(value, 10, 64)
		if ok && !excluded[value] && (!numeric || err == nil && above < number && number < below) {
			return true
		}
	}
	return false
}
