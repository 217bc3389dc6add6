// Package config reads a deployment's configuration, which is the same on every target.
package config

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/stint-run/stint/internal/strict"
	"github.com/stint-run/stint/shared/task"
)

// Config is a deployment's settings. All are optional.
type Config struct {
	// Regions are where tasks run that name none.
	Regions []string `json:"regions" strict:"one"`
	// Retention is how long a finished task is kept.
	Retention task.Duration `json:"retention"`
}

var (
	unsupported = []string{"identities", "secret_prefix", "clusters", "flavors", "quotas"}
	regionName  = regexp.MustCompile(`^[a-z][a-z0-9-]{0,60}$`)
)

// Parse reads YAML or JSON, and reports every mistake with its field and line.
func Parse(data []byte) (Config, error) {
	var c Config
	docs, problem := strict.Read(data, task.MaxBytes)
	switch {
	case problem != nil:
		return c, problem
	case len(docs) == 0:
		return c, nil
	case len(docs) > 1:
		return c, errors.New("a configuration is one object")
	}
	report := strict.Decode(docs[0], &c, unsupported)
	problems := report.Problems
	if line := report.Lines["retention"]; line > 0 && c.Retention == 0 && len(problems) == 0 {
		problems = append(problems, strict.Problem{Field: "retention", Line: line, Message: "must be above zero"})
	}
	for i, region := range c.Regions {
		if field := fmt.Sprintf("regions[%d]", i); !regionName.MatchString(region) {
			problems = append(problems, strict.Problem{Field: field, Line: report.Line(field), Message: fmt.Sprintf("%.80q is not a region name", region)})
		}
	}
	var err error
	for _, p := range problems {
		err = errors.Join(err, &p)
	}
	return c, err
}
