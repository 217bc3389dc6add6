package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/stint-run/stint/internal/testkit"
)

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	const (
		module   = "github.com/stint-run/stint/"
		clouds   = `aws-sdk-go|cloud\.google\.com|google\.golang\.org/api|k8s\.io|rclone`
		testOnly = `stint/internal/testing/|stint/internal/.*test$`
	)
	for pkg, forbidden := range map[string]string{
		"shared/task":                     `stint/(orchestrator|internal/(port|protocol|target))|net/http$|` + clouds,
		"internal/port":                   `stint/(orchestrator|internal/(protocol|target))|` + clouds,
		"orchestrator":                    `stint/internal/(target|agent|server|cli)|sqlite|` + clouds,
		"orchestrator/internal/lifecycle": `stint/internal/storage|database/sql$`,
		"internal/agent":                  `stint/(orchestrator|internal/target/local)|sqlite|` + clouds,
		"internal/target/local/sqlite":    `stint/orchestrator`,
		"internal/target/local/folder":    `stint/orchestrator`,
		"internal/target/local/machines":  `stint/orchestrator`,
		"shared/client":                   `stint/(orchestrator|internal/(agent|target/local/(sqlite|worker|machines)))|sqlite|` + clouds,
		"cmd/stint-agent":                 `stint/(orchestrator|internal/target/local)|sqlite|service/(ec2|dynamodb|sqs)|api/compute|go/(firestore|pubsub)`,
		"functions/aws":                   `stint/internal/(target/local|cli)|sqlite|cloud\.google\.com|google\.golang\.org/api|k8s\.io|aws-cdk|rclone`,
		"internal/target/aws/ec2compute":  `stint/orchestrator`,
		"functions/gcp":                   `stint/internal/(target/local|cli|target/aws)|sqlite|aws-sdk-go|client-go/kubernetes|rclone`,
		"internal/target/gcp/gce":         `stint/orchestrator`,
		"internal/target/gcp/gke":         `stint/orchestrator`,
		"internal/target/config":          `stint/orchestrator|` + clouds,
		"internal/target/catalog":         `stint/orchestrator|` + clouds,
		"cmd/stint":                       `service/ec2|api/compute|^k8s\.io|aws-cdk`,
	} {
		pattern := regexp.MustCompile(forbidden + "|" + testOnly)
		for dep := range strings.FieldsSeq(string(Must(exec.Command("go", "list", "-deps", module+pkg).Output()))) {
			if pattern.MatchString(dep) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
	Equal(t, strings.Contains(string(Must(os.ReadFile("../../go.mod"))), "replace "), false)
}
