// Package catalog chooses a few of a cloud's machine types for a task's needs, and caches what the cloud says about its
// types.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/spec/strict"
	"github.com/stint-run/stint/shared/task"
)

// The architectures.
const (
	AMD64 = "amd64"
	ARM64 = "arm64"
)

const (
	// A task's needs resolve to at most maxTypes types, which cost up to maxMarkup times the price of the cheapest.
	// More types would find capacity sooner, but make each round of refusals longer.
	maxTypes  = 5
	maxMarkup = 2
	// gpuMemorySlack lets a card that is sold as 24 GB pass for 24GiB.
	gpuMemorySlack = 1.08
)

// Type is a machine type. Sizes are in bytes.
type Type struct {
	Name      string `json:"name"`
	Arch      string `json:"arch"`
	CPUs      int    `json:"cpus"`
	Memory    int64  `json:"memory"`
	GPU       string `json:"gpu,omitempty"`
	GPUs      int    `json:"gpus,omitempty"`
	GPUMemory int64  `json:"gpu_memory,omitempty"`
	// Special types, such as burstable ones, are used only if a task names them.
	Special bool `json:"special,omitempty"`
	// Old types are used where no current one will do.
	Old bool `json:"old,omitempty"`
}

// Offer is a pool together with the resources of its machine type.
type Offer struct {
	port.Pool
	Has Type
}

var (
	sizes = map[string]task.Machine{
		"s": {CPUs: 2, Memory: 8e9}, "m": {CPUs: 8, Memory: 32e9}, "l": {CPUs: 32, Memory: 128e9},
		"xl": {CPUs: 64, Memory: 256e9},
	}
	sizePattern = regexp.MustCompile(`^(s|m|l|xl)?(?:\+([^*+]+)(?:\*([1-9]\d?))?)?$`)
	notInModel  = regexp.MustCompile(`[^a-z0-9]|^nvidia|tesla|server`)
)

// model normalizes the name of a GPU model.
func model(name string) string { return notInModel.ReplaceAllString(strings.ToLower(name), "") }

// Size returns the minimum needs that a name such as m+t4 stands for. It reports false if the name is not a size.
func Size(name string) (task.Machine, bool) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(name))
	if match == nil {
		return task.Machine{}, false
	}
	needs := sizes[match[1]]
	needs.GPU = match[2]
	needs.GPUs, _ = strconv.Atoi(match[3]) // 0 if the name has no count
	return needs, true
}

// Arch returns the architecture that is asked for, in one spelling, or "".
func Arch(needs task.Machine) string {
	return cmp.Or(map[string]string{"x86_64": AMD64, "aarch64": ARM64}[needs.Arch], needs.Arch)
}

// GPUMeets reports whether a GPU is of the model that is asked for, with enough memory.
func GPUMeets(name string, memory int64, needs task.Machine) bool {
	return (needs.GPU == "" || model(name) == model(needs.GPU)) &&
		float64(memory)*gpuMemorySlack >= float64(needs.GPUMemory)
}

// Choose returns the offers that suit a task, best first. If there are none it returns port.ErrInvalid with the reason.
// The task's list of types may include types of another cloud.
func Choose(machine task.Machine, offers []Offer) ([]Offer, error) {
	var chosen []Offer
	var why error
	add := func(found []Offer, err error) { chosen, why = append(chosen, found...), errors.Join(why, err) }
	if len(machine.Types) == 0 {
		if machine.CPUs == 0 && machine.Memory == 0 {
			machine.CPUs, machine.Memory = sizes["s"].CPUs, sizes["s"].Memory
		}
		add(offersMeeting(machine, offers))
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(machine.Types))) {
		if needs, isSize := Size(name); isSize {
			add(offersMeeting(needs, offers))
		} else {
			add(named(name, offers))
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%w: machine: %s", port.ErrInvalid, strings.ReplaceAll(why.Error(), "\n", "; "))
	}
	slices.SortFunc(chosen, cheapestFirst)
	return slices.CompactFunc(chosen, func(a, b Offer) bool { return a.Name() == b.Name() }), nil
}

func price(o Offer) float64 { return *cmp.Or(o.Price, new(math.Inf(1))) }

func cheapestFirst(a, b Offer) int {
	return cmp.Or(cmp.Compare(price(a), price(b)), cmp.Compare(a.Has.GPUs, b.Has.GPUs),
		cmp.Compare(a.Has.CPUs, b.Has.CPUs),
		cmp.Compare(a.Has.Memory, b.Has.Memory), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Zone, b.Zone))
}

func where(offers []Offer, keep func(Type) bool) []Offer {
	var kept []Offer
	for _, o := range offers {
		if keep(o.Has) {
			kept = append(kept, o)
		}
	}
	return kept
}

// prefer narrows the offers, unless that would leave none.
func prefer(offers []Offer, keep func(Type) bool) []Offer {
	if kept := where(offers, keep); len(kept) > 0 {
		return kept
	}
	return offers
}

func distinct(offers []Offer, of func(Type) string) []string {
	seen := map[string]bool{}
	for _, o := range offers {
		seen[of(o.Has)] = true
	}
	delete(seen, "")
	return slices.Sorted(maps.Keys(seen))
}

func named(name string, offers []Offer) ([]Offer, error) {
	found := where(offers, func(t Type) bool { return t.Name == name })
	if len(found) == 0 {
		hint := "; the sizes are s, m, l and xl"
		if strings.ContainsAny(name, ".-") {
			hint = strict.Suggest(name, distinct(offers, func(t Type) string { return t.Name }))
		}
		return nil, fmt.Errorf("%s is not offered in the task's zones%s", name, hint)
	}
	return found, nil
}

func offersMeeting(needs task.Machine, offers []Offer) ([]Offer, error) {
	offers = where(offers, func(t Type) bool { return !t.Special })
	wantsGPU := needs.GPU != "" || needs.GPUs > 0 || needs.GPUMemory > 0
	gpu := model(needs.GPU)
	if needs.GPU != "" {
		models := distinct(offers, func(t Type) string { return t.GPU })
		if !slices.ContainsFunc(models, func(name string) bool { return model(name) == gpu }) {
			return nil, fmt.Errorf("no type in the task's zones has the GPU %.40q; they have %s",
				needs.GPU, cmp.Or(strings.Join(models, ", "), "none"))
		}
		models = slices.DeleteFunc(models, func(name string) bool { return model(name) != gpu })
		offers = where(offers, func(t Type) bool { return slices.Contains(models, t.GPU) })
	}
	arch := Arch(needs)
	offers = where(offers, func(t Type) bool {
		return t.CPUs >= needs.CPUs && t.Memory >= int64(needs.Memory) && (arch == "" || t.Arch == arch) &&
			wantsGPU == (t.GPUs > 0) &&
			t.GPUs >= needs.GPUs && float64(t.GPUMemory)*gpuMemorySlack >= float64(needs.GPUMemory)
	})
	if len(offers) == 0 {
		asked, _ := needs.MarshalJSON() // it holds only numbers and text
		return nil, fmt.Errorf("no type in the task's zones has at least %s", asked)
	}
	offers = prefer(offers, func(t Type) bool { return t.Arch == AMD64 })
	return shortlist(prefer(offers, func(t Type) bool { return !t.Old })), nil
}

// shortlist drops the expensive offers, so that a shortage does not put a task on a far more costly machine than it
// needs. Types are compared at their median prices, so that a bargain in one zone does not exclude the other types.
func shortlist(offers []Offer) []Offer {
	slices.SortFunc(offers, cheapestFirst)
	byType := map[string][]Offer{}
	for _, o := range offers {
		byType[o.Type] = append(byType[o.Type], o)
	}
	var medians []Offer
	for _, same := range byType {
		medians = append(medians, same[(len(same)-1)/2])
	}
	slices.SortFunc(medians, cheapestFirst)
	best := medians[0]
	tooCostly := func(o Offer) bool {
		if o.Price == nil {
			return o.Has.CPUs > maxMarkup*best.Has.CPUs || o.Has.GPU != best.Has.GPU || o.Has.GPUs > best.Has.GPUs
		}
		return *o.Price > maxMarkup*price(best)
	}
	var kept []Offer
	medians = slices.DeleteFunc(medians, tooCostly)
	for _, median := range medians[:min(len(medians), maxTypes)] {
		kept = append(kept, slices.DeleteFunc(byType[median.Type], tooCostly)...)
	}
	return kept
}
