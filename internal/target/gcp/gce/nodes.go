package gce

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/catalog"
	"github.com/stint-run/stint/shared/task"
)

// NodeType is what a node pool must be told of a type.
type NodeType struct {
	catalog.Type
	MachineType, Family, DiskType string
	// Card is Google's name for its GPUs, if it has any.
	Card string
}

// NodeTypes returns a region's machine types, by name.
func (c *Compute) NodeTypes(ctx context.Context, region string) (map[string]NodeType, error) {
	offerings, err := c.offerings(ctx, region)
	types := map[string]NodeType{}
	for _, o := range offerings {
		machineType, _, _ := splitType(o.Name)
		types[o.Name] = NodeType{o.Type, machineType, family(machineType), diskType(machineType), o.Card}
	}
	return types, err
}

// Cards returns Google's names for the GPUs that meet a task's needs.
func Cards(needs task.Machine) ([]string, error) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(cards)), func(name string) bool {
		return !catalog.GPUMeets(cards[name].model, cards[name].gib<<30, needs)
	})
	if len(names) == 0 {
		return nil, fmt.Errorf(
			"%w: machine: no GPU that Stint knows is as asked; "+
				"ask for gpus alone, and select its label in node_selector", port.ErrInvalid)
	}
	return names, nil
}
