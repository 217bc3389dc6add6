package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

// AllowsIdentity reports whether a task may ask for an identity. "" means no identity, and is always allowed.
func (c Config) AllowsIdentity(identity string) bool {
	return identity == "" || slices.Contains(c.Identities, identity)
}

// OnCloud returns the configuration with the cloud's own region names in place of the generic ones, and with the region
// home if it names no region. It refuses settings that are wrong on any cloud.
func (c Config) OnCloud(home string, generic map[string]string, valid *regexp.Regexp) (Config, error) {
	if c.Retention != 0 && time.Duration(c.Retention) < time.Hour {
		return c, fmt.Errorf(
			"retention: %s would delete results before they are fetched; give at least 1h, with its unit", c.Retention)
	}
	asked, networks := c.Regions, c.Networks
	if len(asked) == 0 {
		asked = []string{home}
	}
	c.Regions, c.Networks = nil, map[string]Network{}
	for _, name := range asked {
		region := cmp.Or(generic[name], name)
		if !valid.MatchString(region) {
			return c, fmt.Errorf("regions: %s is no region of this cloud, nor one of %v",
				name, slices.Sorted(maps.Keys(generic)))
		}
		if !slices.Contains(c.Regions, region) {
			c.Regions = append(c.Regions, region)
		}
	}
	for name, network := range networks {
		region := cmp.Or(generic[name], name)
		c.Networks[region] = network
		if !slices.Contains(c.Regions, region) {
			return c, fmt.Errorf("networks.%s: it is not one of the regions %v", name, c.Regions)
		}
	}
	return c, nil
}
