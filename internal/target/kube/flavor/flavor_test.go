package flavor

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"pgregory.net/rapid"

	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

// The labels of the generated nodes, and each one's values. Flavors and tasks name some of these.
var (
	keys   = []string{SpotLabel, provisioningLabel, "a", "b", "c"}
	values = map[string][]string{
		SpotLabel: {"true", "false"}, provisioningLabel: {"spot", "standard"}, "a": {"1", "2", "3"}, "b": {"1", "2"},
		"c": {"x", ""},
	}
)

// everyNode has each label with each of its values, with values that nothing names, and not at all.
func everyNode() []*corev1.Node {
	nodes := []*corev1.Node{{}}
	for _, key := range keys {
		for _, node := range nodes {
			for _, value := range slices.Concat(values[key],
				map[string][]string{"a": {"00", "02", "9"}, "b": {"other"}}[key]) {
				next := node.DeepCopy()
				if next.Labels == nil {
					next.Labels = map[string]string{}
				}
				next.Labels[key], nodes = value, append(nodes, next)
			}
		}
	}
	return nodes
}

// matcher is the scheduler's own.
func matcher(terms []task.NodeTerm) *nodeaffinity.NodeSelector {
	var selector corev1.NodeSelector
	Must(0, json.Unmarshal(Must(json.Marshal(task.NodeSelector{Terms: terms})), &selector))
	return Must(nodeaffinity.NewNodeSelector(&selector))
}

var anyTask = rapid.Custom(func(t *rapid.T) *task.Kubernetes {
	requirement := rapid.Custom(func(t *rapid.T) task.Requirement {
		r := task.Requirement{
			Key: "a", Operator: rapid.SampledFrom([]string{"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"}).Draw(t,
				"operator"),
		}
		if len(r.Operator) != 2 || r.Operator == "In" {
			r.Key = rapid.SampledFrom([]string{"a", "b"}).Draw(t, "key")
		}
		if count := map[string]int{"In": 2, "NotIn": 2, "Gt": 1, "Lt": 1}[r.Operator]; count > 0 {
			r.Values = rapid.SliceOfN(rapid.SampledFrom(values[r.Key]), 1, count).Draw(t, "values")
		}
		return r
	})
	var k task.Kubernetes
	for range rapid.IntRange(0, 2).Draw(t, "terms") {
		term := task.NodeTerm{MatchExpressions: rapid.SliceOfN(requirement, 1, 3).Draw(t, "term")}
		k.Affinity.NodeAffinity.Required.Terms = append(k.Affinity.NodeAffinity.Required.Terms, term)
	}
	return &k
})

var anySet = rapid.Custom(func(t *rapid.T) (set Set) {
	for i := range rapid.IntRange(2, 4).Draw(t, "flavors") {
		f := Flavor{Name: fmt.Sprint("f", i), NodeLabels: map[string]string{}}
		f.Provisioning = rapid.SampledFrom([]task.Provisioning{"", task.Spot, task.OnDemand}).Draw(t, "provisioning")
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(append([]string{"a", "a", "b"}, keys...)), 0, 3).Draw(t,
			"keys") {
			f.NodeLabels[key] = rapid.SampledFrom(values[key]).Draw(t, "value")
		}
		set = append(set, f)
	}
	return set
})

func problems(set Set) (all string) {
	set.Check(func(field, message string) { all += field + ": " + message + "\n" })
	return all
}

func TestNoNodeSatisfiesTheAffinityOfTwoAcceptedFlavors(t *testing.T) {
	nodes, accepted := everyNode(), 0
	Property(t, func(t *rapid.T) {
		for _, set := range rapid.SliceOfN(anySet, 4, 4).Draw(t, "sets") {
			if problems(set) != "" {
				continue
			}
			accepted++
			owners := map[*corev1.Node]string{}
			for _, f := range set {
				k := anyTask.Draw(t, "task") // each flavor's pod has affinity of its own
				matches, matched := matcher(Terms(k, set.Requirements(f))), false
				for _, node := range nodes {
					if !matches.Match(node) {
						continue
					}
					if owners[node] != "" || (node.Labels[SpotLabel] == "true") != (f.Bought() == task.Spot) {
						t.Fatalf("%s, and %q before it, match %v", f.Name, owners[node], node.Labels)
					}
					owners[node], matched = f.Name, true
				}
				Equal(t, Conflict(k, set.Requirements(f)) == "", matched)
			}
		}
	})
	if accepted < 50 {
		t.Fatalf("only %d sets were accepted", accepted)
	}
}

func TestFlavorsThatOverlapAreRefusedAsAPair(t *testing.T) {
	labelled := func(name string, pairs ...string) Flavor {
		f := Flavor{Name: name, NodeLabels: map[string]string{}}
		for pair := range slices.Chunk(pairs, 2) {
			f.NodeLabels[pair[0]] = pair[1]
		}
		return f
	}
	Equal(t, problems(Set{
		labelled("spot", SpotLabel, "true"), labelled("plain"), labelled("l4", "gpu", "l4"),
		labelled("t4", "gpu", "t4"),
	}), "")
	Contains(t, problems(Set{labelled("one", "a", "1"), labelled("two", "b", "1")}),
		`flavors[1]: the flavors "one" and "two" could match the same node; give them`)
	Contains(t, problems(Set{labelled("one", SpotLabel, "true"), {Name: "two", Provisioning: task.Spot}}),
		`"one" and "two"`)
	Contains(t, problems(Set{labelled("spot")}), "flavors[0].provisioning: is on_demand by default")
	Contains(t, problems(Set{labelled("plain", SpotLabel, "false")}), "no on_demand node on GKE has that")
	Contains(t, problems(Set{
		{Name: "A", Provisioning: "auto", Price: new(-1.0), Taints: []Taint{{Key: "k"}}},
		labelled("b", "stint-pool", "x y"),
	}),
		"[0].name", "[0].provisioning", "[0].price", "[0].taints[0].effect", "are Stint's", `"x y" is not`)
}

func TestATaskGetsItsFlavorsInItsOrder(t *testing.T) {
	set := Set{
		{Name: "spot", Provisioning: task.Spot}, {Name: "plain"},
		{Name: "ssd", NodeLabels: map[string]string{"disk": "ssd"}},
	}
	names := func(asked task.Provisioning, selector map[string]string, listed ...string) string {
		fitting, err := set.For(listed, asked, &task.Kubernetes{NodeSelector: selector})
		text := ""
		for _, f := range fitting {
			text += f.Name + " "
		}
		return fmt.Sprint(text, err)
	}
	Equal(t, names("", nil, "ssd", "spot", "ssd"), "ssd spot <nil>")
	Equal(t, names(task.OnDemand, nil), "plain ssd <nil>")
	Equal(t, names("", map[string]string{"disk": "ssd"}, "plain", "ssd"), "ssd <nil>")
	Equal(t, names(task.OnDemand, map[string]string{"disk": "hdd"}, "spot", "ssd"), "no flavor can serve the task: "+
		"spot is spot, and scheduling.provisioning is on_demand; "+
		"ssd contradicts the task's node_selector or affinity in the label disk")
}
