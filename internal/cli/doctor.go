package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/cli/targets"
	"github.com/stint-run/stint/internal/cli/ui"
	"github.com/stint-run/stint/shared/client"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check a deployment, and say how to mend what is wrong", Args: arguments(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			findings, err := c.Doctor(ctx)
			reach := client.Finding{Check: "API of " + cmp.Or(a.target, targets.Local)}
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				reach.Problem, reach.Fix = err.Error(), a.accessAdvice()
			}
			findings = append([]client.Finding{reach}, findings...)
			if asJSON {
				err = printJSON(a, findings, "  ")
			} else {
				err = a.printFindings(findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f client.Finding) bool { return f.Problem != "" }) {
				return exitCode(1)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

func (a *app) accessAdvice() string {
	if a.isLocal() {
		return "read local/worker.log under STINT_HOME"
	}
	return "see that `stint target ls` has the URL that the deployment printed, " +
		"and that you are signed in with its submitter policy or role"
}

func (a *app) printFindings(findings []client.Finding) error {
	for _, f := range findings {
		line := "ok    " + ui.Plain(f.Check)
		switch {
		case f.Problem != "":
			line = "FAIL  " + ui.Plain(f.Check+": "+f.Problem) + "\n      fix: " + ui.Plain(f.Fix)
		case f.Note != "":
			line += ": " + ui.Plain(f.Note)
		}
		if err := a.screen.Printf("%s\n", line); err != nil {
			return err
		}
	}
	return nil
}
