package cli

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/cli/ui"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

func (a *app) checkpointsCommand() *cobra.Command {
	var asJSON bool
	cmd := a.taskCommand("checkpoints ID", "List the checkpoints that a task keeps, oldest first",
		func(ctx context.Context, c *client.Client, id string) error {
			kept, err := c.Checkpoints(ctx, id)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(a, kept, "  ")
			}
			return a.screen.Table(checkpointRows(a.screen.Style(), kept))
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array of checkpoints")
	return cmd
}

func checkpointRows(style ui.Style, kept []task.CheckpointInfo) [][]string {
	rows := [][]string{titles(style, "NUMBER", "TIME", "ATTEMPT", "KIND", "FILES", "SIZE", "CLEAN")}
	for _, c := range kept {
		clean := "yes"
		if !c.Clean {
			clean = "no: " + ui.Plain(strings.Join(c.Caught, ", "))
		}
		rows = append(rows, []string{
			strconv.Itoa(c.Number), c.Time.Local().Format(time.DateTime), strconv.Itoa(c.Attempt),
			ui.Plain(string(c.Kind)),
			strconv.Itoa(c.Files), humanize.IBytes(uint64(c.Bytes)), clean,
		})
	}
	return rows
}

func (a *app) checkpointCommand() *cobra.Command {
	var asJSON bool
	cmd := a.taskCommand("checkpoint ID", "Save a running task's workdir now, and print the checkpoint's number",
		func(ctx context.Context, c *client.Client, id string) error {
			if !a.isLocal() {
				a.screen.Note("waiting for the machine, which hears of it within 30 s")
			}
			made, err := c.Checkpoint(ctx, id)
			if err != nil {
				return err
			}
			a.noteCaught(made)
			if asJSON {
				return printJSON(a, made, "  ")
			}
			return a.screen.Printf("%d\n", made.Number)
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the checkpoint as JSON")
	return cmd
}

func (a *app) noteCaught(c task.CheckpointInfo) {
	if !c.Clean {
		a.screen.Note("note: checkpoint %d is not clean: %s may be half written",
			c.Number, ui.Plain(strings.Join(c.Caught, ", ")))
	}
}

// noteUnclean prints a note if the checkpoint that was used is not clean. A nil number means the last checkpoint.
func (a *app) noteUnclean(ctx context.Context, c *client.Client, id string, number *int) {
	kept, _ := c.Checkpoints(ctx, id) // an array or an older deployment lists none
	if number != nil {
		kept = slices.DeleteFunc(kept, func(other task.CheckpointInfo) bool { return other.Number > *number })
	}
	if len(kept) > 0 && !kept[len(kept)-1].Clean {
		a.noteCaught(kept[len(kept)-1])
		a.screen.Note("'%s' lists the others, for --checkpoint", a.commandLine("checkpoints", id))
	}
}

// checkpointFlag leaves number nil unless the flag is given, since 0 is a checkpoint too.
func checkpointFlag(cmd *cobra.Command, number **int, purpose string) {
	cmd.Flags().Func("checkpoint", "the `number` of the checkpoint to "+purpose+", in place of the last",
		func(text string) error {
			n, err := strconv.ParseUint(text, 10, 31)
			if err != nil {
				return errors.New("it is not the number of a checkpoint")
			}
			*number = new(int(n))
			return nil
		})
}
