package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/cli/ui"
	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

func (a *app) lsCommand() *cobra.Command {
	var asJSON bool
	var state, array string
	var limit uint
	cmd := &cobra.Command{
		Use: "ls", Short: "List tasks, newest first", Args: arguments(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			statuses := []task.Status{}
			all := c.List(ctx, client.ListOptions{State: task.State(state)})
			if array != "" {
				all = c.Members(ctx, array)
			}
			for status, err := range all {
				if err != nil {
					return err
				} else if state != "" && string(status.State) != state && array != "" {
					continue
				}
				statuses = append(statuses, status)
				if uint(len(statuses)) == limit {
					break
				}
			}
			if asJSON {
				return printJSON(a, statuses, "  ")
			}
			return a.screen.Table(listRows(a.screen.Style(), statuses))
		}),
	}
	cmd.Flags().StringVar(&state, "state", "", "list only tasks in this state")
	cmd.Flags().StringVar(&array, "array", "", "list the members of the array with this `id`, in order")
	cmd.Flags().UintVar(&limit, "limit", 0, "list only the newest so many")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array of statuses")
	var states []string
	for _, s := range task.States() {
		states = append(states, string(s))
	}
	// This can't fail, since the flag exists.
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(states, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func listRows(style ui.Style, statuses []task.Status) [][]string {
	const nameWidth = 60
	rows := [][]string{titles(style, "ID", "STATE", "REASON", "ZONE", "ATTEMPTS", "PREEMPTIONS", "AGE", "NAME")}
	for _, s := range statuses {
		name := []rune(ui.Plain(s.Name))
		if len(name) > nameWidth {
			name = append(name[:nameWidth-1], '…')
		}
		rows = append(rows, []string{
			s.ID, style.State(s.State), cmp.Or(ui.Plain(string(s.Reason)), "-"), cmp.Or(s.Zone, "-"),
			strconv.Itoa(s.Attempts), strconv.Itoa(s.Preemptions), short(time.Since(s.SubmittedAt)), string(name),
		})
	}
	return rows
}

func (a *app) statusCommand() *cobra.Command {
	var asJSON, spec bool
	cmd := a.taskCommand("status ID", "Show where a task stands",
		func(ctx context.Context, c *client.Client, id string) error {
			if spec {
				body, err := c.Submitted(ctx, id)
				if err == nil {
					_, err = a.screen.Write(body)
				}
				return err
			}
			status, err := c.Status(ctx, id)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(a, status, "  ")
			}
			return a.screen.Table(statusRows(a.screen.Style(), status))
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the status as JSON")
	cmd.Flags().BoolVar(&spec, "spec", false, "print the task as it was accepted, or the message that was rejected")
	cmd.MarkFlagsMutuallyExclusive("json", "spec")
	return cmd
}

func statusRows(style ui.Style, s task.Status) (rows [][]string) {
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{style.Faint(name), ui.Plain(value)})
		}
	}
	addTime := func(name string, t *time.Time) {
		if t != nil {
			add(name, t.Local().Format(time.DateTime+" MST"))
		}
	}
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		labels = append(labels, key+"="+s.Labels[key])
	}
	add("id", s.ID)
	add("name", s.Name)
	add("labels", strings.Join(labels, ", "))
	rows = append(rows, []string{style.Faint("state"), style.State(s.State)})
	add("reason", string(s.Reason))
	add("message", s.Message)
	for _, warning := range s.Warnings {
		add("warning", warning)
	}
	add("members", memberCounts(s))
	add("member of", s.MemberOf)
	if s.Quota != port.DefaultQuota {
		add("quota", s.Quota)
	}
	if s.ExitCode != nil {
		add("exit code", strconv.Itoa(*s.ExitCode))
	}
	if s.Zone != "" {
		add("machine", fmt.Sprintf("%s, %s, in %s", s.Machine, s.Provisioning, s.Zone))
	}
	if s.Flavor != "" {
		add("flavor", s.Flavor)
	}
	add("addresses", strings.Join(s.Addresses, ", "))
	add("attempts", strconv.Itoa(s.Attempts))
	if s.Preemptions > 0 {
		add("preemptions", fmt.Sprintf("%d (preempted machines use no retries)", s.Preemptions))
	}
	add("checkpoints", strconv.Itoa(s.Checkpoints))
	if saved := saving(s.CostUSD, s.OnDemandCostUSD); saved == "-" {
		add("cost", usd(s.CostUSD))
	} else {
		add("cost", fmt.Sprintf("%s, against %s on demand", usd(s.CostUSD), usd(s.OnDemandCostUSD)))
	}
	add("resumed from", s.ResumedFrom)
	addTime("submitted", &s.SubmittedAt)
	addTime("deadline", s.DeadlineAt)
	if s.DeadlineUnreachable {
		rows[len(rows)-1][1] += ", which can't be met"
	}
	addTime("started", s.StartedAt)
	addTime("last checkpoint", s.LastCheckpointAt)
	addTime("finished", s.FinishedAt)
	addTime("expires", s.ExpiresAt)
	return rows
}

func (a *app) eventsCommand() *cobra.Command {
	var asJSON bool
	var options client.EventOptions
	cmd := a.taskCommand("events ID", "Show a task's history",
		func(ctx context.Context, c *client.Client, id string) error {
			style := a.screen.Style()
			for e, err := range c.Events(ctx, id, options) {
				switch {
				case err != nil:
				case asJSON:
					err = printJSON(a, e, "")
				default:
					err = a.screen.Printf("%s  %s  %s\n",
						style.Faint(fmt.Sprintf("%4d  %s", e.Seq, e.Time.Local().Format(time.DateTime))),
						style.Event(e.Type, fmt.Sprintf("%-14s", e.Type)), ui.Plain(e.Message))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON event a line")
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false,
		"go on until the task has ended and its machines are gone")
	return cmd
}

func (a *app) logsCommand() *cobra.Command {
	var options client.LogOptions
	var cmd *cobra.Command
	cmd = a.taskCommand("logs ID", "Print the script's output, every attempt in order",
		func(ctx context.Context, c *client.Client, id string) error {
			if cmd.Flags().Changed("attempt") && options.Attempt < 1 {
				return errors.New("--attempt: attempts are counted from 1")
			}
			return c.Logs(ctx, id, a.screen, options)
		})
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on until the task has ended")
	cmd.Flags().IntVar(&options.Attempt, "attempt", 0, "print only this attempt's output")
	return cmd
}
