package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/target/local/home"
	"github.com/stint-run/stint/internal/target/local/machines"
	"github.com/stint-run/stint/internal/target/local/worker"
)

// withHome makes the action of a command that only the local target has.
func (a *app) withHome(
	do func(cmd *cobra.Command, h home.Home, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if !a.isLocal() {
			return fmt.Errorf("%s is for the local target, not %s", cmd.CommandPath(), a.target)
		}
		h, err := home.Find("")
		if err != nil {
			return err
		}
		return do(cmd, h, args)
	}
}

func (a *app) localCommand() *cobra.Command {
	return group("local", "Drills for the local target", a.outageCommand(), a.enqueueCommand(),
		&cobra.Command{Use: "worker", Hidden: true,
			RunE: a.withHome(func(cmd *cobra.Command, h home.Home, _ []string) error {
				ctx, stop := interruptible(cmd)
				defer stop()
				return worker.Background(ctx, h)
			})},
		&cobra.Command{Use: "machine", Hidden: true,
			RunE: a.withHome(func(cmd *cobra.Command, h home.Home, _ []string) error {
				return machines.Boot(cmd.Context(), h)
			})},
	)
}

func (a *app) outageCommand() *cobra.Command {
	var end, onlySpot bool
	cmd := &cobra.Command{
		Use: "outage ZONE", Short: "Make a local zone refuse new machines", Args: arguments(1, 1),
		RunE: a.withHome(func(_ *cobra.Command, h home.Home, args []string) error {
			switch err := machines.SetOutage(h, args[0], !end, onlySpot); {
			case err != nil:
				return err
			case end:
				return a.screen.Printf("capacity is back in %s\n", args[0])
			case onlySpot:
				return a.screen.Printf("no spot capacity in %s\n", args[0])
			}
			return a.screen.Printf("no capacity in %s\n", args[0])
		}),
	}
	cmd.Flags().BoolVar(&onlySpot, "spot", false, "go on giving on-demand machines")
	cmd.Flags().BoolVar(&end, "end", false, "give the zone its capacity back")
	return cmd
}

func (a *app) enqueueCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "enqueue FILE",
		Short: "Put a file on the intake queue unchecked, and print the message's id",
		Args:  arguments(1, 1),
		RunE: a.withHome(func(cmd *cobra.Command, h home.Home, args []string) error {
			body, err := readInput(args[0], wire.MaxRequestBytes)
			if err != nil {
				return err
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			dial := func(ctx context.Context) (net.Conn, error) { return h.Connect(ctx, program) }
			// Don't retry: a second message would be a second task.
			answer, _, err := wire.Endpoint{HTTP: home.Client(dial), URL: home.URL}.Do(cmd.Context(), http.MethodPost,
				userapi.LocalIntakePath, body)
			var enqueued userapi.Enqueued
			if err == nil {
				err = json.Unmarshal(answer, &enqueued)
			}
			if err != nil {
				return err
			}
			return a.screen.Printf("%s\n", enqueued.MessageID)
		}),
	}
}
