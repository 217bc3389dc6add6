package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/storage/disk"
	"github.com/stint-run/stint/internal/target/catalog"
	"github.com/stint-run/stint/internal/target/local/home"
	"github.com/stint-run/stint/shared/task"
)

// Every region exists here, with zones a, b and c, named as its cloud would name
// them: us-west-2a, us-central1-a, local-a.
var (
	awsRegion = regexp.MustCompile(`-\d+$`)
	zoneName  = regexp.MustCompile(`^(?:([\w.-]+-\d+)-?|([\w.-]+)-)([a-z])$`)
)

func zonesOf(region string) []string {
	if !awsRegion.MatchString(region) {
		region += "-"
	}
	return []string{region + "a", region + "b", region + "c"}
}

// splitZone returns "" for a name that is not shaped like a zone.
func splitZone(name string) (region string, letter byte) {
	if m := zoneName.FindStringSubmatch(name); m != nil {
		return m[1] + m[2], m[3][0]
	}
	return "", 0
}

// expand returns the zones that the names stand for.
func expand(names []string) []string {
	var zones []string
	for _, name := range names {
		found := zonesOf(name)
		if region, letter := splitZone(name); region != "" {
			found = slices.DeleteFunc(zonesOf(region), func(zone string) bool { return zone[len(zone)-1] != letter })
		}
		for _, zone := range found {
			if !slices.Contains(zones, zone) {
				zones = append(zones, zone)
			}
		}
	}
	return zones
}

// Pools implements port.Compute. Every pool is this computer, and free.
func (c *Compute) Pools(_ context.Context, needs port.Needs) ([]port.Pool, error) {
	zones := expand(needs.Zones)
	switch regions := expand(needs.Regions); {
	case len(needs.Zones) == 0 && len(needs.Regions) == 0:
		zones = expand(c.regions)
	case len(needs.Zones) == 0:
		zones = regions
	case len(needs.Regions) > 0:
		zones = slices.DeleteFunc(zones, func(zone string) bool { return !slices.Contains(regions, zone) })
	}
	var pools []port.Pool
	cpus, gpus := quotaUsage(needs.Machine)
	for _, zone := range zones {
		if region, _ := splitZone(zone); region != "" {
			pools = append(pools, port.Pool{
				Region: region, Zone: zone, Type: "local", Provisioning: cmp.Or(needs.Scheduling.Provisioning,
					task.Spot), Price: new(0.0), OnDemandPrice: new(0.0),
				CPUs: cpus, GPUs: gpus,
			})
		}
	}
	if len(pools) == 0 {
		return nil, fmt.Errorf("%w: region %q and zone %q leave no zone; each local region has zones a, b and c",
			port.ErrInvalid, needs.Regions, needs.Zones)
	}
	return pools, nil
}

// quotaUsage returns what a machine counts for in a quota: what its task asks for, and at least one CPU.
func quotaUsage(asked task.Machine) (cpus, gpus int) {
	if len(asked.Types) > 0 {
		asked, _ = catalog.Size(asked.Types[0]) // a cloud's machine type is unknown here, and counts as no needs
	}
	if asked.GPU != "" || asked.GPUMemory > 0 {
		asked.GPUs = max(asked.GPUs, 1)
	}
	return max(asked.CPUs, 1), asked.GPUs
}

// spotOnly is the content of an outage's file if the outage spares on-demand machines.
const spotOnly = "spot"

func (c *Compute) isOut(pool port.Pool) bool {
	outage, err := os.ReadFile(c.home.Local("outages", pool.Zone))
	return err == nil && (string(outage) != spotOnly || pool.Provisioning == task.Spot)
}

// SetOutage makes a zone refuse all launches or only those of spot machines, or accept them again.
func SetOutage(h home.Home, name string, out, onlySpot bool) error {
	zones := expand([]string{name})
	if len(zones) != 1 {
		return fmt.Errorf("%q is no local zone: each region has a, b and c, such as local-a", name)
	}
	if !out {
		return disk.IgnoreMissing(os.Remove(h.Local("outages", zones[0])))
	}
	var what []byte
	if onlySpot {
		what = []byte(spotOnly)
	}
	return errors.Join(h.Prepare(), os.MkdirAll(h.Local("outages"), 0o700),
		os.WriteFile(h.Local("outages", zones[0]), what, 0o600))
}
