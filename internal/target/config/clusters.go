package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/stint-run/stint/internal/spec/label"
	"github.com/stint-run/stint/internal/spec/strict"
)

// defaultNamespace is used for a cluster whose configuration names no namespace.
const defaultNamespace = "stint"

// Cluster is a GKE cluster, in the deployment's project, that tasks may run in.
type Cluster struct {
	Name string `json:"name"`
	// Location is its region or zone.
	Location   string   `json:"location"`
	Namespaces []string `json:"namespaces" strict:"one"`
	// WorkloadIdentity says that Workload Identity is enabled in the cluster, so that tasks may have identities.
	WorkloadIdentity bool `json:"workload_identity"`
	// InitImage, unless empty, takes the place of the stock image that downloads the agent.
	InitImage string `json:"init_image"`
}

var location = regexp.MustCompile(`^([a-z]+-[a-z]+\d+)(-[a-z])?$`)

// Region returns the region that the cluster is in.
func (c Cluster) Region() string { return location.ReplaceAllString(c.Location, "$1") }

// Spaces returns the namespaces that tasks may use. The first is their default.
func (c Cluster) Spaces() []string {
	if len(c.Namespaces) == 0 {
		return []string{defaultNamespace}
	}
	return c.Namespaces
}

func (c Cluster) String() string { return c.Name + " in " + c.Location }

// Cluster returns the one cluster with that name and location. An empty name or location matches any.
func (c Config) Cluster(name, location string) (Cluster, error) {
	var found []Cluster
	var names []string
	for _, cluster := range c.Clusters {
		names = append(names, cluster.Name)
		if (name == "" || name == cluster.Name) && (location == "" || location == cluster.Location) {
			found = append(found, cluster)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(c.Clusters) == 0:
		return Cluster{}, errors.New("the deployment's configuration has no clusters")
	case len(found) > 1:
		return Cluster{}, fmt.Errorf("give the cluster and location of one of %q", found)
	}
	hint := "; location is the cluster's own, and a pool's zones go in node_pool.node_locations"
	if name != "" && !slices.Contains(names, name) {
		hint = strict.Suggest(name, names)
	}
	return Cluster{}, fmt.Errorf("%s is not one of the deployment's clusters, %q%s",
		strings.TrimSuffix(strings.TrimPrefix(Cluster{Name: name, Location: location}.String(), " in "), " in "),
		c.Clusters, hint)
}

func (c Config) checkClusters(fail func(field, message string)) {
	seen := map[string]bool{}
	for i, cluster := range c.Clusters {
		field := fmt.Sprintf("clusters[%d]", i)
		if !label.IsName(cluster.Name) {
			fail(field+".name", fmt.Sprintf("%.80q is not %s", cluster.Name, label.NameRule))
		}
		if !location.MatchString(cluster.Location) {
			fail(field+".location", fmt.Sprintf("%.80q is not a region or zone, such as us-central1", cluster.Location))
		}
		for j, namespace := range cluster.Namespaces {
			if !label.IsName(namespace) {
				fail(fmt.Sprintf("%s.namespaces[%d]", field, j),
					fmt.Sprintf("%.80q is not %s", namespace, label.NameRule))
			}
		}
		if seen[cluster.String()] {
			fail(field, "repeats an earlier cluster")
		}
		seen[cluster.String()] = true
	}
}
