package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

func (a *app) resumeCommand() *cobra.Command {
	var flags overrides
	var from *int
	cmd := a.taskCommand("resume ID", "Start a new task from a finished one's last checkpoint",
		func(ctx context.Context, c *client.Client, id string) error {
			body, err := c.Submitted(ctx, id)
			if err != nil {
				return err
			}
			spec, err := task.Parse(body)
			if err != nil {
				return fmt.Errorf("task %s can't be resumed: it was rejected, as no valid task", id)
			}
			old, err := c.Status(ctx, id)
			if err != nil {
				return err
			}
			spec.ID = ""
			if old.Attempts > 0 {
				spec.After = nil // those tasks have succeeded, and may since have expired
			}
			if flags.workdir != "" {
				return errors.New("--workdir: a resumed task has that of the one that it resumes")
			}
			if err := flags.apply(&spec); err != nil {
				return err
			}
			status, err := a.submit(ctx, c, &taskFile{
				specs: []task.Spec{spec}, options: client.SubmitOptions{Resume: id, Checkpoint: from},
			}, 0)
			if err != nil {
				return err
			}
			a.noteUnclean(ctx, c, id, from)
			return a.screen.Printf("%s\n", status.ID)
		})
	cmd.Long = "Start a new task from a finished one's last checkpoint, and print its id. " +
		"It has the same spec, but for what\n" +
		"the flags change. Its budget, its timeout and a deadline that is a duration count from now.\n" +
		"Of an array it runs only the members that did not succeed."
	cmd.Example = "  stint resume train --budget 20\n  stint resume train --checkpoint 12"
	checkpointFlag(cmd, &from, "resume from")
	flags.register(cmd)
	_ = cmd.Flags().MarkHidden("workdir") // the flag exists
	return cmd
}
