package task

// Kubernetes runs a task as a Job in one of the deployment's clusters.
type Kubernetes struct {
	Cluster   string `json:"cluster,omitempty" jsonschema:"One of the deployment's clusters. It may be left out if there is only one."`
	Location  string `json:"location,omitempty" jsonschema:"The cluster's own region or zone."`
	Namespace string `json:"namespace,omitempty" jsonschema:"One of the cluster's namespaces in the configuration. The first by default."`

	NodeSelector map[string]string `json:"node_selector,omitempty" strict:"scalar" jsonschema:"Labels that the node must have."`
	Affinity     Affinity          `json:"affinity,omitzero" jsonschema:"As in a pod's spec."`
	Tolerations  []Toleration      `json:"tolerations,omitempty" jsonschema:"As in a pod's spec."`

	NodePool *NodePool `json:"node_pool,omitempty" jsonschema:"Has Stint make a node pool. Without it the task runs on nodes that are there."`
}

// NodePool describes a node pool that Stint creates. Tasks with the same needs share it.
type NodePool struct {
	NodeLocations []string `json:"node_locations,omitempty" strict:"one" jsonschema:"The pool's zones, in the cluster's region. All of them by default."`
	NodeCount     int      `json:"node_count,omitempty" jsonschema:"The most nodes, in all zones together. 100 by default."`
}

// The types below have the same JSON as Kubernetes' own types, so that this package need not link that module.

// Affinity steers a pod by the labels of nodes and of other pods.
type Affinity struct {
	NodeAffinity    NodeAffinity `json:"nodeAffinity,omitzero"`
	PodAffinity     PodAffinity  `json:"podAffinity,omitzero"`
	PodAntiAffinity PodAffinity  `json:"podAntiAffinity,omitzero"`
}

// NodeAffinity selects nodes.
type NodeAffinity struct {
	Required  NodeSelector        `json:"requiredDuringSchedulingIgnoredDuringExecution,omitzero"`
	Preferred []PreferredNodeTerm `json:"preferredDuringSchedulingIgnoredDuringExecution,omitempty"`
}

// NodeSelector matches a node that any of its terms matches.
type NodeSelector struct {
	Terms []NodeTerm `json:"nodeSelectorTerms,omitempty"`
}

// NodeTerm matches a node that meets all of its requirements.
type NodeTerm struct {
	MatchExpressions []Requirement `json:"matchExpressions,omitempty"`
	MatchFields      []Requirement `json:"matchFields,omitempty"`
}

// PreferredNodeTerm adds its weight, from 1 to 100, to the nodes that it matches.
type PreferredNodeTerm struct {
	Weight     int      `json:"weight"`
	Preference NodeTerm `json:"preference"`
}

// Requirement is a condition on one label.
type Requirement struct {
	Key string `json:"key"`
	// Operator is In, NotIn, Exists or DoesNotExist, and for a node also Gt or Lt.
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty" strict:"scalar"`
}

// PodAffinity places a pod near other pods or, as anti-affinity, away from them.
type PodAffinity struct {
	Required  []PodTerm          `json:"requiredDuringSchedulingIgnoredDuringExecution,omitempty"`
	Preferred []PreferredPodTerm `json:"preferredDuringSchedulingIgnoredDuringExecution,omitempty"`
}

// PodTerm matches the nodes that share a topology label's value with the node of a selected pod.
type PodTerm struct {
	LabelSelector     *LabelSelector `json:"labelSelector,omitempty"`
	Namespaces        []string       `json:"namespaces,omitempty"`
	NamespaceSelector *LabelSelector `json:"namespaceSelector,omitempty"`
	TopologyKey       string         `json:"topologyKey"`
	MatchLabelKeys    []string       `json:"matchLabelKeys,omitempty"`
	MismatchLabelKeys []string       `json:"mismatchLabelKeys,omitempty"`
}

// PreferredPodTerm adds its weight, from 1 to 100, to the nodes that it matches.
type PreferredPodTerm struct {
	Weight int     `json:"weight"`
	Term   PodTerm `json:"podAffinityTerm"`
}

// LabelSelector matches the objects that meet all of its conditions. An empty one matches everything.
type LabelSelector struct {
	MatchLabels      map[string]string `json:"matchLabels,omitempty" strict:"scalar"`
	MatchExpressions []Requirement     `json:"matchExpressions,omitempty"`
}

// Toleration lets a pod onto nodes with a taint.
type Toleration struct {
	Key               string `json:"key,omitempty"`
	Operator          string `json:"operator,omitempty"`
	Value             string `json:"value,omitempty" strict:"scalar"`
	Effect            string `json:"effect,omitempty"`
	TolerationSeconds *int   `json:"tolerationSeconds,omitempty"`
}
