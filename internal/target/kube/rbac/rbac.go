// Package rbac writes what a cluster needs before a deployment can run tasks in it.
package rbac

import (
	_ "embed" // for the template
	"io"
	"strings"
	"text/template"

	"github.com/stint-run/stint/internal/target/config"
)

//go:embed rbac.yaml
var manifest string

// Account returns the name of the Kubernetes service account that stands for an identity.
func Account(identity string) string {
	name, _, _ := strings.Cut(identity, "@")
	return "stint-" + name
}

// Write writes a manifest for kubectl. Users are the addresses of the functions that drive tasks.
func Write(w io.Writer, deployment string, cluster config.Cluster, users, identities []string) error {
	if !cluster.WorkloadIdentity {
		identities = nil
	}
	return template.Must(template.New("").Funcs(template.FuncMap{"account": Account}).Parse(manifest)).Execute(w,
		struct {
			Name                          string
			Namespaces, Users, Identities []string
		}{"stint-" + deployment, cluster.Spaces(), users, identities})
}
