package ec2compute

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/catalog"
	"github.com/stint-run/stint/shared/task"
)

// instances returns the instances that match the filters.
// It takes filters rather than ids, because EC2 fails the whole call for one id that it does not know.
func (c *Compute) instances(ctx context.Context, region string, filters ...types.Filter) ([]types.Instance, error) {
	var found []types.Instance
	for pages := ec2.NewDescribeInstancesPaginator(c.ec2,
		&ec2.DescribeInstancesInput{Filters: filters, MaxResults: new(int32(1000))}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx, inRegion(region))
		if err != nil {
			return found, classify(err)
		}
		for _, reservation := range page.Reservations {
			found = append(found, reservation.Instances...)
		}
	}
	return found, nil
}

// Describe implements port.Compute. If ref has no id, it searches by tags and then by client token, since an instance's
// tags may disappear before the instance does.
func (c *Compute) Describe(ctx context.Context, ref port.Ref) (port.Machine, error) {
	ways := [][]types.Filter{{filter("instance-id", ref.ID)}}
	if name := ref.Owner.Name(); ref.ID == "" {
		ways = [][]types.Filter{
			{c.ours(), filter("tag:"+uidTag, ref.Owner.UID), filter("tag:"+launchTag, strconv.Itoa(ref.Owner.Launch))},
			{filter("client-token", name)},
		}
	}
	for _, filters := range ways {
		found, err := c.instances(ctx, ref.Pool.Region, filters...)
		if err != nil {
			return port.Machine{}, err
		}
		if len(found) > 0 {
			return machineOf(found[0], ref), nil
		}
	}
	return port.Machine{}, port.ErrNotFound
}

// List implements port.Compute.
func (c *Compute) List(ctx context.Context) ([]port.Machine, error) {
	machines, errs := catalog.InEachRegion(c.Config.Regions, func(region string) ([]port.Machine, error) {
		found, err := c.instances(ctx, region, c.ours(),
			filter("instance-state-name", "pending", "running", "shutting-down", "stopping", "stopped"))
		return c.owned(region, found), err
	})
	return machines, errors.Join(errs...)
}

// owned returns the deployment's machines among the instances.
func (c *Compute) owned(region string, instances []types.Instance) (machines []port.Machine) {
	for _, instance := range instances {
		if owner, ours := c.ownerOf(instance); ours {
			machines = append(machines, machineOf(instance, port.Ref{
				Owner: owner, Pool: port.Pool{Region: region, Type: string(instance.InstanceType)},
			}))
		}
	}
	return machines
}

// Nudge implements port.Compute.
// It does nothing: a machine has no open port, so it gets the news at its next heartbeat.
func (*Compute) Nudge(context.Context, port.Ref) {}

var transitionTime = regexp.MustCompile(`\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)`)

// machineOf counts a stopped instance as alive: its disk is billed, and it must be released.
func machineOf(instance types.Instance, ref port.Ref) port.Machine {
	m := port.Machine{
		Ref: ref, State: port.Alive, LaunchedAt: aws.ToTime(instance.LaunchTime), Scheduling: schedulingOf(instance),
	}
	m.ID = aws.ToString(instance.InstanceId)
	for _, address := range []*string{instance.PublicIpAddress, instance.PrivateIpAddress} {
		if aws.ToString(address) != "" {
			m.Addresses = append(m.Addresses, *address)
		}
	}
	var state types.InstanceStateName
	if instance.State != nil {
		state = instance.State.Name
	}
	var code string
	if reason := instance.StateReason; reason != nil {
		code, m.Detail = aws.ToString(reason.Code), aws.ToString(reason.Message)
	}
	switch {
	case state == types.InstanceStateNameTerminated:
		m.State = port.Ended
		m.Preempted = code == "Server.SpotInstanceTermination" || code == "Server.SpotInstanceShutdown"
		if kind := stateReasons[code]; kind != nil {
			m.Refusal = fmt.Errorf("%w: %s", kind, m.Detail)
		}
		if match := transitionTime.FindStringSubmatch(aws.ToString(instance.StateTransitionReason)); match != nil {
			m.EndedAt, _ = time.Parse(time.DateTime, match[1]) // on an error the time stays zero, which means unknown
		}
	case state == types.InstanceStateNamePending,
		stateReasons[code] != nil && state == types.InstanceStateNameShuttingDown:
		// A failed launch stays Pending while it shuts down, so that it does not count as an attempt.
		m.State = port.Pending
	}
	return m
}

func schedulingOf(instance types.Instance) *task.Scheduling {
	if instance.InstanceLifecycle == types.InstanceLifecycleTypeSpot {
		return &task.Scheduling{Provisioning: task.Spot}
	}
	s := &task.Scheduling{Provisioning: task.OnDemand}
	if options := instance.MaintenanceOptions; options != nil && options.AutoRecovery != "" {
		s.AutomaticRestart = new(options.AutoRecovery != types.InstanceAutoRecoveryStateDisabled)
	}
	return s
}
