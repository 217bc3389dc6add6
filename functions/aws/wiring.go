package main

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/server/api"
	"github.com/stint-run/stint/internal/server/gateway"
	"github.com/stint-run/stint/internal/target/aws/bus"
	"github.com/stint-run/stint/internal/target/aws/dynamo"
	"github.com/stint-run/stint/internal/target/aws/ec2compute"
	"github.com/stint-run/stint/internal/target/aws/s3bucket"
	"github.com/stint-run/stint/internal/target/aws/secrets"
	"github.com/stint-run/stint/internal/target/aws/settings"
	"github.com/stint-run/stint/internal/target/aws/sqsqueue"
	"github.com/stint-run/stint/internal/target/config"
	"github.com/stint-run/stint/internal/target/vault"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

const probeLimit = 10 * time.Second

// function is one of the deployment's functions. Lambda gives it one invocation at a time.
type function struct {
	settings.Settings
	ports           port.Deployment
	compute         *ec2compute.Compute
	secrets         secrets.Store
	intake, signals sqsqueue.Queue
	programs        port.Bucket
	metrics         metrics

	// These are nil until the key has been read.
	engine *orchestrator.Engine
	routes http.Handler
}

func newFunction(s settings.Settings, c config.Config, sdk aws.Config, now func() time.Time, log *slog.Logger) (*function, error) {
	c, err := s.Resolve(c)
	if err != nil {
		return nil, err
	}
	log = log.With("function", s.Function)
	queues, objects, store := sqs.NewFromConfig(sdk), s3.NewFromConfig(sdk), dynamo.New(dynamodb.NewFromConfig(sdk), s.Table)
	f := &function{
		Settings: s,
		compute:  ec2compute.New(ec2compute.Options{AWS: sdk, Deployment: s.Deployment, Config: c, Programs: s.Programs, Store: store, Now: now, Log: log}),
		secrets:  secrets.Store{SSM: ssm.NewFromConfig(sdk), Manager: secretsmanager.NewFromConfig(sdk), Path: s.SecretsPath(), Prefix: c.SecretPrefix},
		intake:   sqsqueue.Queue{Client: queues, URL: s.Intake.URL, DeadURL: s.Intake.DeadURL},
		signals:  sqsqueue.Queue{Client: queues, URL: s.Signals.URL, DeadURL: s.Signals.DeadURL},
		programs: s3bucket.New(objects, s.ProgramBucket),
		metrics:  metrics{log, s.Name, now},
	}
	f.ports = port.Deployment{
		Store: store, Intake: f.intake, Signals: f.signals, Bucket: s3bucket.New(objects, s.Bucket), Secrets: f.secrets,
		Compute:   countedCompute{f.compute, f.metrics},
		Announcer: countedAnnouncer{bus.Bus{Client: eventbridge.NewFromConfig(sdk), Resource: s.Intake.ARN}, f.metrics},
		Admit: func(spec task.Spec) []task.Problem {
			return slices.Concat(f.compute.Admit(spec), f.secrets.Admit(spec))
		},
		Examine: f.compute.Examine, Quotas: c.AllQuotas(config.CloudMachines), Flavors: c.FlavorsBought(), Ledgers: new(sync.Mutex),

		Transfer:   port.Transfer{Home: sdk.Region, USDPerGB: 0.02}, // the list price between most regions
		GatewayURL: strings.TrimRight(s.GatewayURL, "/"), Timing: port.CloudTiming(), Now: now, Log: log,
	}
	f.ports.Timing.Retention = cmp.Or(time.Duration(c.Retention), f.ports.Timing.Retention)
	return f, nil
}

// open makes the engine at the first invocation that can read the key.
func (f *function) open(ctx context.Context) (err error) {
	if f.engine != nil {
		return nil
	}
	if f.Function != settings.Reader { // which makes no task and no token
		if f.ports.Key, err = f.secrets.Key(ctx, f.Function != settings.Gateway); err == nil {
			f.ports.Key, err = vault.WholeKey(ctx, f.ports.Store, f.ports.Key)
		}
		if err != nil {
			return err
		}
	}
	f.ports.ProbeGateway = gateway.Probe(&http.Client{Timeout: probeLimit}, f.ports.GatewayURL, f.ports.Key)
	f.engine = orchestrator.New(f.ports)
	switch f.Function {
	case settings.Gateway:
		f.routes = gateway.WithPrograms(f.engine.Agents(), f.ports.Key, f.programs)
	case settings.API:
		f.routes = api.Handler(countedUsers{f.engine.Users(), f.metrics})
	case settings.Reader:
		f.routes = api.ReadOnlyHandler(f.engine.Users())
	}
	return nil
}
