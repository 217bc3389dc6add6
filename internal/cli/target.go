package cli

import (
	"cmp"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/cli/targets"
	"github.com/stint-run/stint/internal/target/local/home"
	"github.com/stint-run/stint/shared/client"
)

func (a *app) isLocal() bool { return a.target == "" || a.target == targets.Local }

func (a *app) client() (*client.Client, error) {
	chosen, err := targets.Named(a.target)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return chosen.Client(program)
}

func completeTargets(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	named, _ := targets.All() // without the file there is still local
	return append(slices.Sorted(maps.Keys(named)), targets.Local), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) targetCommand() *cobra.Command {
	list := func(*cobra.Command, []string) error {
		named, err := targets.All()
		h, homeErr := home.Find("")
		if err = cmp.Or(err, homeErr); err != nil {
			return err
		}
		rows := [][]string{{targets.Local, string(h)}}
		for _, name := range slices.Sorted(maps.Keys(named)) {
			rows = append(rows, []string{name, named[name].URL})
		}
		return a.screen.Table(rows)
	}
	cmd := group("target", "Name deployments",
		&cobra.Command{
			Use: "ls", Aliases: []string{"list"}, Short: "List the targets", Args: arguments(0, 0), RunE: list,
		},
		addTargetCommand(),
		&cobra.Command{
			Use: "rm NAME", Aliases: []string{"remove"}, Short: "Forget a name; the deployment stays",
			Args:              arguments(1, 1),
			ValidArgsFunction: completeTargets,
			RunE:              func(_ *cobra.Command, args []string) error { return targets.Remove(args[0]) },
		},
	)
	cmd.RunE = list
	return cmd
}

func addTargetCommand() *cobra.Command {
	var added targets.Target
	cmd := &cobra.Command{
		Use: "add NAME URL", Short: "Name a deployment, or change its URL", Args: arguments(2, 2),
		Long: "Name a deployment, or change its URL.\n" +
			"Requests to a Lambda function URL are signed with your AWS credentials, " +
			"which are found as the aws command finds them.\n" +
			"Those to a run.app URL bear an ID token from your Application Default Credentials.",
		RunE: func(_ *cobra.Command, args []string) error {
			added.URL = args[1]
			return targets.Add(args[0], added)
		},
	}
	cmd.Flags().StringVar(&added.AWSProfile, "aws-profile", "", "the AWS profile to sign with")
	cmd.Flags().StringVar(&added.AWSRegion, "aws-region", "",
		"sign for this region, if the URL is not a function URL of AWS's own")
	return cmd
}
