package task

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestAffinityAndTolerationsHaveKubernetesOwnSyntax(t *testing.T) {
	const (
		required  = `"requiredDuringSchedulingIgnoredDuringExecution":`
		preferred = `"preferredDuringSchedulingIgnoredDuringExecution":`
		nodes     = `{"matchExpressions":[{"key":"a","operator":"Gt","values":["1"]}],` +
			`"matchFields":[{"key":"metadata.name","operator":"In","values":["n"]}]}`
		term = `{"labelSelector":{"matchLabels":{"a":"b"},` +
			`"matchExpressions":[{"key":"c","operator":"Exists"}]},"namespaces":["n"],` +
			`"topologyKey":"z","namespaceSelector":{},"matchLabelKeys":["k"],"mismatchLabelKeys":["m"]}`
		pods = `{` + required + `[` + term + `],` + preferred + `[{"weight":2,"podAffinityTerm":` + term + `}]}`
		all  = `{"affinity":{"nodeAffinity":{` + required + `{"nodeSelectorTerms":[` + nodes + `]},` + preferred +
			`[{"weight":1,"preference":` + nodes + `}]},` +
			`"podAffinity":` +
			pods + `,"podAntiAffinity":` +
			pods + `},"tolerations":[{"key":"k","operator":"Equal","value":"v","effect":"NoExecute","tolerationSeconds":0}]}`
	)
	var pod corev1.PodSpec
	OK(t, json.Unmarshal(Must(json.Marshal(Must(Parse([]byte(`{"script":"x","kubernetes":`+all+`}`))).Kubernetes)),
		&pod))
	Covers(t, string(Must(json.Marshal(pod))), all)
}

func TestMistakesInTheKubernetesBlockAreNamed(t *testing.T) {
	const terms = "kubernetes: {affinity: {nodeAffinity: " +
		"{requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}}"
	for fields, want := range map[string]string{
		"node_selector: {a: b}":                       "node_selector: unknown field",
		"container: 'ubuntu '":                        "it has a space",
		"region: a=b":                                 "is not a region name",
		"kubernetes: {nodeSelector: {a: b}}":          `did you mean "node_selector"?`,
		"kubernetes: {affinity: {node_affinity: {}}}": `did you mean "nodeAffinity"?`,
		"kubernetes: {cluster: ../x}":                 "kubernetes.cluster",
		"kubernetes: {node_selector: {a b: c}}":       "is not a label's key",
		"kubernetes: {node_pool: {node_count: 0}}":    "node_count: must be above zero",
		"kubernetes: {tolerations: [{value: x}]}":     "must be Exists when there is no key",
		"kubernetes: {}\nvm_image: ubuntu":            "vm_image: can't be used with kubernetes",
		fmt.Sprintf(terms,
			""): "needs at least one of nodeSelectorTerms",
		fmt.Sprintf(terms, "{}"): "matches no node",
		fmt.Sprintf(terms, "{matchExpressions: [{key: a, operator: Gt}]}"):    "Gt needs one whole number",
		fmt.Sprintf(terms, "{matchExpressions: [{key: a, operator: notin}]}"): `did you mean "NotIn"?`,
		fmt.Sprintf(terms,
			strings.Repeat("{matchExpressions: [{key: a, operator: Exists}]},", 201)): "the limit of 200",
	} {
		_, err := Parse([]byte("script: x\n" + fields))
		Contains(t, fmt.Sprint(err), want)
	}
}

func TestAnEmptyKubernetesBlockIsKeptAndFlavorsBringTheirOwnProvisioning(t *testing.T) {
	spec := Must(Parse([]byte("script: x\nflavors: a\nkubernetes: {node_pool: {}}"))).WithDefaults()
	Contains(t, string(Must(json.Marshal(spec))), `"script":"x","kubernetes":{"node_pool":{}},"flavors":["a"]`)
}
