package ec2compute

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awserr"
	"github.com/stint-run/stint/internal/target/catalog"
)

const (
	// gatherTime is how long a termination waits for others from the same batch of messages, so that they share one
	// call.
	gatherTime      = 25 * time.Millisecond
	maxTerminations = 200
)

// termination is a batch of instances in one region that are terminated together.
type termination struct {
	ids      []string
	done     chan struct{}
	failures map[string]error
}

// Release implements port.Compute.
func (c *Compute) Release(ctx context.Context, refs ...port.Ref) error {
	var lookErrs []error
	byRegion := map[string][]string{}
	for _, ref := range refs {
		if ref.ID == "" {
			machine, err := c.Describe(ctx, ref)
			ref.ID = machine.ID
			if !errors.Is(err, port.ErrNotFound) {
				lookErrs = append(lookErrs, err)
			}
		}
		if ref.ID != "" {
			byRegion[ref.Pool.Region] = append(byRegion[ref.Pool.Region], ref.ID)
		}
	}
	_, errs := catalog.InEachRegion(slices.Collect(maps.Keys(byRegion)), func(region string) ([]struct{}, error) {
		return nil, c.terminateTogether(ctx, region, byRegion[region])
	})
	return errors.Join(append(lookErrs, errs...)...)
}

// terminateTogether adds the ids to the region's next batch, and waits for the result.
// The caller that starts a batch is the one that sends it.
func (c *Compute) terminateTogether(ctx context.Context, region string, ids []string) (err error) {
	c.gatheringMu.Lock()
	t, joined := c.gathering[region]
	if !joined {
		t = &termination{done: make(chan struct{}), failures: map[string]error{}}
		c.gathering[region] = t
	}
	t.ids = append(t.ids, ids...)
	c.gatheringMu.Unlock()
	if !joined {
		time.Sleep(gatherTime)
		c.gatheringMu.Lock()
		delete(c.gathering, region)
		c.gatheringMu.Unlock()
		slices.Sort(t.ids)
		for batch := range slices.Chunk(slices.Compact(t.ids), maxTerminations) {
			c.terminate(ctx, region, batch, t.failures)
		}
		close(t.done)
	}
	<-t.done
	for _, id := range ids {
		if t.failures[id] != nil {
			err = t.failures[id]
		}
	}
	return err
}

// terminate terminates instances, and records each one's error in failures.
// It splits a refused batch in half and retries, since one bad id fails the whole call.
func (c *Compute) terminate(ctx context.Context, region string, ids []string, failures map[string]error) {
	_, err := c.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids}, inRegion(region))
	code := awserr.Code(err)
	if !strings.HasPrefix(code, "InvalidInstanceID") && code != "UnauthorizedOperation" &&
		code != "OperationNotPermitted" {
		for _, id := range ids {
			failures[id] = classify(err)
		}
		return
	}
	if len(ids) > 1 {
		c.terminate(ctx, region, ids[:len(ids)/2], failures)
		c.terminate(ctx, region, ids[len(ids)/2:], failures)
		return
	}
	// The permission to terminate depends on a tag, which an instance that is gone no longer has.
	machine, lookErr := c.Describe(ctx, port.Ref{ID: ids[0], Pool: port.Pool{Region: region}})
	if machine.State != port.Ended && !errors.Is(lookErr, port.ErrNotFound) {
		failures[ids[0]] = classify(err)
	}
}
