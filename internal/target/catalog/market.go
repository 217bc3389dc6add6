package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/spec/strict"
	"github.com/stint-run/stint/shared/task"
)

// Market is what a cloud has for one task.
type Market struct {
	Regions []string
	// Offers returns every type in each of the region's zones that the task allows.
	Offers func(region string) ([]Offer, error)
	Image  func(Offer) (string, error)
	// Nowhere is the reason if there is no offer at all.
	Nowhere error
}

// Pools is port.Compute's. A region that can't be read costs the task only that region.
func (m Market) Pools(needs port.Needs) ([]port.Pool, error) {
	offers, errs := InEach(m.Regions, m.Offers)
	if len(offers) == 0 {
		return nil, cmp.Or(Weightiest(errs), fmt.Errorf("%w: %w", port.ErrInvalid, m.Nowhere))
	}
	chosen, err := Choose(needs.Machine, offers)
	if err == nil {
		chosen, err = WithinPrice(chosen, needs.Scheduling)
	}
	errs = append(errs, err)
	var pools []port.Pool
	for _, offer := range chosen {
		if offer.Image, err = m.Image(offer); err == nil {
			offer.CPUs, offer.GPUs = offer.Has.CPUs, offer.Has.GPUs
			pools = append(pools, offer.Pool)
		}
		errs = append(errs, err)
	}
	if len(pools) == 0 {
		return nil, Weightiest(errs)
	}
	return pools, nil
}

// Nowhere says that a task's places are none of a deployment's.
func Nowhere(needs port.Needs, regions []string) error {
	var asked []string
	for _, names := range [][]string{needs.Regions, needs.Zones} {
		if len(names) > 0 {
			asked = append(asked, strings.Join(names, " or "))
		}
	}
	hint := ""
	if len(asked) == 1 && len(needs.Regions) == 1 {
		hint = strict.Suggest(needs.Regions[0], regions)
	}
	return fmt.Errorf("%.300s matches no zone of the deployment, whose regions are %s%s",
		cmp.Or(strings.Join(asked, " together with "), "the task"), strings.Join(regions, ", "), hint)
}

// Satisfies reports whether both the region and the zone of a task are absent, or have a name that matches.
func Satisfies(needs port.Needs, matches func(name string) bool) bool {
	return (len(needs.Regions) == 0 || slices.ContainsFunc(needs.Regions, matches)) &&
		(len(needs.Zones) == 0 || slices.ContainsFunc(needs.Zones, matches))
}

// InEach runs work for all regions at once, so that a slow one holds up no other. Results are in their order.
func InEach[T any](regions []string, work func(region string) ([]T, error)) ([]T, []error) {
	results, errs := make([][]T, len(regions)), make([]error, len(regions))
	var workers sync.WaitGroup
	for i, region := range regions {
		workers.Go(func() {
			results[i], errs[i] = work(region)
			if errs[i] != nil {
				errs[i] = fmt.Errorf("%s: %w", region, errs[i])
			}
		})
	}
	workers.Wait()
	return slices.Concat(results...), slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// Weightiest prefers an error that may pass, since port.ErrInvalid gives the task up.
// The words of one that won't pass go with it.
func Weightiest(errs []error) error {
	var passing, lasting error
	for _, err := range errs {
		if errors.Is(err, port.ErrInvalid) {
			lasting = cmp.Or(lasting, err)
		} else {
			passing = cmp.Or(passing, err)
		}
	}
	if passing != nil && lasting != nil {
		return fmt.Errorf("%w; elsewhere: %s", passing, lasting.Error())
	}
	return cmp.Or(passing, lasting)
}

// WithinPrice keeps a spot pool of unknown price, where the cloud holds the limit. Offers come cheapest first.
func WithinPrice(offers []Offer, s task.Scheduling) ([]Offer, error) {
	if s.MaxPrice == nil {
		return offers, nil
	}
	cheapest := offers[0]
	offers = slices.DeleteFunc(offers, func(o Offer) bool {
		if o.Price == nil {
			return s.Provisioning == task.OnDemand
		}
		return *o.Price > *s.MaxPrice
	})
	if len(offers) > 0 {
		return offers, nil
	}
	if cheapest.Price == nil {
		return nil, fmt.Errorf("%w: scheduling.max_price can't be kept while on-demand prices are unknown",
			port.ErrNotOffered)
	}
	kind := port.ErrNoCapacity // a spot price may fall
	if s.Provisioning == task.OnDemand {
		kind = port.ErrInvalid
	}
	return nil, fmt.Errorf("%w: scheduling.max_price is $%s, and the cheapest is %s in %s at $%s",
		kind, humanize.FtoaWithDigits(*s.MaxPrice, 6), cheapest.Type, cheapest.Zone,
		humanize.FtoaWithDigits(*cheapest.Price, 6))
}
