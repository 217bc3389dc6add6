package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/cli/ui"
	"github.com/stint-run/stint/shared/client"
)

func (a *app) quotasCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "quotas", Short: "Show the deployment's quotas, their use and their queues", Args: arguments(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			quotas, err := c.Quotas(ctx)
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(a, quotas, "  ")
			}
			rows := [][]string{titles(a.screen.Style(), "QUOTA", "WAITING", "OF", "RESOURCE", "USED", "LIMIT")}
			for _, q := range quotas {
				name, waiting := q.Name, strconv.Itoa(q.Waiting)
				for _, l := range q.Limits {
					of := strings.Join(strings.Fields(ui.Plain(l.Flavor+" "+l.Machine+" "+string(l.Provisioning))), " ")
					rows = append(rows, []string{
						name, waiting, cmp.Or(of, "all"), l.Resource, strconv.Itoa(l.Used), strconv.Itoa(l.Limit),
					})
					name, waiting = "", ""
				}
			}
			return a.screen.Table(rows)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array of quotas")
	return cmd
}
