package cli

import (
	"cmp"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/stint-run/stint/internal/cli/targets"
	"github.com/stint-run/stint/internal/cli/web"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/target/local/home"
	"github.com/stint-run/stint/internal/target/local/worker"
)

func (a *app) serveCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the dashboard, and on the local target run the worker in the foreground",
		Long: "Serve the target's dashboard on this computer, with your own credentials, and print its address.\n" +
			"On the local target this is also the worker, in place of a background one. " +
			"When it stops, a background one\ntakes over the tasks that are live.",
		Args: arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serve(cmd, address) },
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:7846",
		"a loopback `address`; if the default is taken, any free port is used")
	return cmd
}

func (a *app) serve(cmd *cobra.Command, address string) error {
	h, api, err := a.api()
	if err != nil {
		return err
	}
	listener, err := web.Listen(address)
	if err != nil && !cmd.Flags().Changed("listen") {
		listener, err = web.Listen("127.0.0.1:0")
	}
	if err != nil {
		return prefixed("--listen", err)
	}
	server := &http.Server{Handler: web.Handler(cmp.Or(a.target, targets.Local), api), ReadHeaderTimeout: time.Minute}
	defer func() { _, _ = server.Close(), listener.Close() }() // the process ends
	ready := func() {
		go func() { _ = server.Serve(listener) }() // it returns at Close
		a.screen.Note("serving the dashboard of %s; Ctrl-C stops this, and no task", cmp.Or(a.target, targets.Local))
		_ = a.screen.Printf("http://%s/\n", listener.Addr()) // nobody may be reading
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	if a.isLocal() {
		return worker.Foreground(ctx, h, os.Stderr, ready)
	}
	ready()
	<-ctx.Done()
	return nil
}

func (a *app) api() (h home.Home, api wire.Endpoint, err error) {
	h, err = home.Find("")
	if a.isLocal() {
		return h, wire.Endpoint{HTTP: home.Client(h.Dial), URL: home.URL}, err
	}
	target, err := targets.Named(a.target)
	if err != nil {
		return h, api, err
	}
	sign, err := target.Signer()
	return h, wire.Signed(target.URL, sign), err
}
