package main

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/stint-run/stint/shared/task"
)

// The state of scheduling mixes what was configured with what was read back. The private state
// says which is which, so that taking a value out of the configuration counts as a change.

var schedulingPath = path.Root("scheduling")

type scheduling struct {
	Provisioning      *string  `tfsdk:"provisioning"`
	FallbackAfter     *string  `tfsdk:"fallback_after"`
	MaxPrice          *float64 `tfsdk:"max_price"`
	AutomaticRestart  *bool    `tfsdk:"automatic_restart"`
	OnHostMaintenance *string  `tfsdk:"on_host_maintenance"`
}

const configuredKey = "configured_scheduling"

type private interface {
	GetKey(ctx context.Context, key string) ([]byte, diag.Diagnostics)
	SetKey(ctx context.Context, key string, value []byte) diag.Diagnostics
}

func rememberConfigured(ctx context.Context, p private, names []string) diag.Diagnostics {
	data, _ := json.Marshal(names) // a list of strings always encodes
	return p.SetKey(ctx, configuredKey, data)
}

func configuredBefore(ctx context.Context, p private, diagnostics *diag.Diagnostics) (names []string) {
	data, problems := p.GetKey(ctx, configuredKey)
	diagnostics.Append(problems...)
	if len(data) > 0 {
		failed(diagnostics, "The private state is damaged", json.Unmarshal(data, &names))
	}
	return names
}

func setFields(object tftypes.Value) (names []string) {
	for name, value := range fieldsOf(object) {
		if !value.IsNull() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// schedulingChanged reports whether the configured scheduling differs from the state.
// Configuring a value that equals the one that was read back is not a change.
func schedulingChanged(config, state tftypes.Value, configuredBefore []string) bool {
	now, wanted, has := setFields(config), fieldsOf(config), fieldsOf(state)
	return !config.IsKnown() ||
		slices.ContainsFunc(now, func(name string) bool { return !wanted[name].Equal(has[name]) }) ||
		slices.ContainsFunc(configuredBefore, func(name string) bool { return !slices.Contains(now, name) })
}

// forgetUnset marks the scheduling fields that are not configured as unknown in the plan, since they are read back
// again from the new task.
func forgetUnset(ctx context.Context, plan *tfsdk.Plan, config tftypes.Value) (diagnostics diag.Diagnostics) {
	if !config.IsKnown() {
		return nil
	}
	set := setFields(config)
	for name, unknown := range map[string]attr.Value{
		"provisioning": types.StringUnknown(), "fallback_after": types.StringUnknown(),
		"max_price":         types.Float64Unknown(),
		"automatic_restart": types.BoolUnknown(), "on_host_maintenance": types.StringUnknown(),
	} {
		if !slices.Contains(set, name) {
			diagnostics.Append(plan.SetAttribute(ctx, schedulingPath.AtName(name), unknown)...)
		}
	}
	return diagnostics
}

// readBack fills in the scheduling fields that are not configured, from the defaults and from what the task reports.
// A known value is kept while the task has no machine, and a provisioning of auto stays auto.
func readBack(
	ctx context.Context, state *tfsdk.State, configured []string, defaults task.Scheduling, reported *task.Scheduling,
) diag.Diagnostics {
	var was *scheduling
	diagnostics := state.GetAttribute(ctx, schedulingPath, &was)
	was, reported = cmp.Or(was, &scheduling{}), cmp.Or(reported, &task.Scheduling{})
	now := scheduling{
		Provisioning:  cmp.Or(text(defaults.Provisioning), text(reported.Provisioning), was.Provisioning),
		FallbackAfter: was.FallbackAfter, MaxPrice: cmp.Or(reported.MaxPrice, was.MaxPrice),
		AutomaticRestart:  cmp.Or(reported.AutomaticRestart, was.AutomaticRestart),
		OnHostMaintenance: cmp.Or(text(reported.OnHostMaintenance), was.OnHostMaintenance),
	}
	if was.Provisioning != nil && *was.Provisioning == string(task.Auto) {
		now.Provisioning = was.Provisioning
	}
	if was.FallbackAfter == nil && defaults.FallbackAfter != nil {
		now.FallbackAfter = new(defaults.FallbackAfter.String())
	}
	kept := fieldsOf(fieldsOf(state.Raw)["scheduling"])
	diagnostics.Append(state.SetAttribute(ctx, schedulingPath, now)...)
	all := fieldsOf(state.Raw)
	fields := fieldsOf(all["scheduling"])
	for _, name := range configured {
		fields[name] = kept[name] // keep the configured value exactly, with no rounding
	}
	all["scheduling"] = tftypes.NewValue(all["scheduling"].Type(), fields)
	state.Raw = tftypes.NewValue(state.Raw.Type(), all)
	return diagnostics
}

// text returns nil for "".
func text[T ~string](value T) *string {
	if value == "" {
		return nil
	}
	return new(string(value))
}
