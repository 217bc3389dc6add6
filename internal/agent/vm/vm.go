// Package vm is the life of a cloud's virtual machine: the script that it boots with,
// and the agent that this starts.
package vm

import (
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stint-run/stint/internal/agent"
	"github.com/stint-run/stint/internal/agent/proc"
	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/spec/script"
	"github.com/stint-run/stint/internal/storage/transfer"
	"github.com/stint-run/stint/shared/task"
)

const (
	// shutdownNotice is within the TimeoutStopSec of boot.sh.
	shutdownNotice = 90 * time.Second
	// PodNotice is what a pod has after SIGTERM on a spot node, whatever it asks for.
	PodNotice = 15 * time.Second
)

// MetadataAddress is the same on each cloud.
const MetadataAddress = "http://169.254.169.254"

// Program is one build of the agent.
type Program struct {
	// Name is what the gateway serves it under.
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

// Settings are what the boot script hands to the agent.
type Settings struct {
	port.Boot
	// One of these is the address of the cloud's metadata service. The agent knows none by itself.
	EC2Metadata string `json:"ec2_metadata,omitempty"`
	GCEMetadata string `json:"gce_metadata,omitempty"`
	// Pod is true if the agent is inside the task's container already.
	Pod bool `json:"pod,omitempty"`
}

//go:embed boot.sh
var bootScript string

// Script returns what a machine of that name is to run, as root, when it first boots.
func Script(machine string, settings Settings, program Program) (string, error) {
	encoded, err := json.Marshal(settings)
	var head strings.Builder
	for _, variable := range [][2]string{
		{"machine", machine},
		{"stop_at", strconv.FormatInt(settings.StopAt.Unix(), 10)},
		{"token", settings.Token},
		{"url", strings.TrimRight(settings.GatewayURL, "/") + wire.ProgramPath + program.Name},
		{"sha256", program.SHA256},
		{"settings", string(encoded)},
	} {
		head.WriteString(variable[0] + "=" + script.Quote(variable[1:]) + "\n")
	}
	return strings.Replace(bootScript, "# @variables\n", head.String(), 1), err
}

// DiskGiB is the size of a machine's disk, which is never less than its image's.
func DiskGiB(imageGiB int64, asked task.Size) int64 {
	const spareGiB = 42
	if asked == 0 {
		return imageGiB + spareGiB
	}
	return max(imageGiB, int64(asked+1<<30-1)>>30)
}

// gkeDriver is where GKE mounts NVIDIA's driver, which most images don't look in.
const gkeDriver = "/usr/local/nvidia"

// findDriver adds a driver's folders, if they are there, to the paths that scripts inherit.
func findDriver(root string) (err error) {
	for variable, folder := range map[string]string{"PATH": root + "/bin", "LD_LIBRARY_PATH": root + "/lib64"} {
		if _, missing := os.Stat(folder); missing == nil {
			err = errors.Join(err, os.Setenv(variable, strings.TrimPrefix(os.Getenv(variable)+":"+folder, ":")))
		}
	}
	return err
}

// Watcher sends the time that is left when the cloud gives notice, until ctx ends.
type Watcher func(ctx context.Context, notices chan<- time.Duration)

// Run does the machine's one attempt, with its files under root.
func Run(ctx context.Context, root string, settings Settings, watch Watcher, log *slog.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices := make(chan time.Duration, 2)
	go watch(ctx, notices)
	shutdown, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	left := shutdownNotice
	if settings.Pod {
		left = PodNotice - time.Second
		if err := findDriver(gkeDriver); err != nil {
			return err
		}
	}
	context.AfterFunc(shutdown, func() {
		select {
		case notices <- left:
		case <-ctx.Done():
		}
	})

	dir, workdir := filepath.Join(root, "run"), filepath.Join(root, "work")
	// A machine that rebooted before its first call may have these already, empty.
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.MkdirAll(workdir, 0o755)); err != nil {
		return err
	}
	return agent.Run(ctx, settings.Boot, agent.Host{
		Machine:    os.Getenv(proc.MarkerVariable),
		HTTP:       transfer.NewHTTPClient(),
		Dir:        dir,
		Workdir:    func(string) (string, error) { return workdir, nil },
		Containers: !settings.Pod,
		Dedicated:  !settings.Pod,
		Freezer:    !settings.Pod,
		Notices:    notices,
		// systemd signals only the agent of its service, but all that is in a container.
		SignalsScript: func(contained bool) bool { return contained && shutdown.Err() != nil },
		Log:           log,
	})
}
