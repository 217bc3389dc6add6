// Package fake holds the ports in memory, on a clock that tests move. No program links it.
package fake

import (
	"context"
	"log/slog"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/memory"
)

// Deployment is all the ports, with the clouds' timing.
type Deployment struct {
	Store           *memory.Store
	Signals, Intake *Queue
	Bucket          *Bucket
	Cloud           *Cloud
	Secrets         Secrets
	Announcer       *Announcer
}

// NewDeployment returns empty ports. Its queues drop what is sent until OnSend is set.
func NewDeployment(now func() time.Time, zones ...string) *Deployment {
	drop := func([]byte, time.Duration) {}
	return &Deployment{
		memory.NewStore(), &Queue{OnSend: drop}, &Queue{OnSend: drop}, NewBucket(), NewCloud(now, zones...), Secrets{},
		&Announcer{},
	}
}

// Ports returns the deployment as the engine takes it.
func (d *Deployment) Ports() port.Deployment {
	return port.Deployment{
		Store: d.Store, Signals: d.Signals, Intake: d.Intake, Bucket: d.Bucket, Compute: d.Cloud, Secrets: d.Secrets,
		Announcer: d.Announcer,
		Key:       []byte("key"), GatewayURL: "https://gateway.invalid",
		ProbeGateway: func(context.Context) error { return nil },
		Quotas:       []port.Quota{{Name: port.DefaultQuota, Limits: []port.Limit{{Machines: new(100)}}}},
		Timing:       port.CloudTiming(), Now: d.Cloud.Now, Log: slog.New(slog.DiscardHandler),
	}
}
