package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/stint-run/stint/internal/cli/targets"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

type taskResource struct{ connection }

var idPath = path.Root("id")

func (*taskResource) Metadata(_ context.Context, _ resource.MetadataRequest, response *resource.MetadataResponse) {
	response.TypeName = "stint_task"
}

func (r *taskResource) Configure(_ context.Context, request resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	r.connection, _ = request.ProviderData.(connection)
}

func (*taskResource) ValidateConfig(
	_ context.Context, request resource.ValidateConfigRequest, response *resource.ValidateConfigResponse,
) {
	if !request.Config.Raw.IsFullyKnown() {
		return // Terraform validates again once every value is known
	}
	_, err := specOf(request.Config.Raw)
	invalid, ok := errors.AsType[*task.InvalidError](err)
	if !ok {
		failed(&response.Diagnostics, "Invalid task", err)
		return
	}
	for _, problem := range invalid.Problems {
		summary := "Invalid task"
		if strings.HasPrefix(problem.Message, "give only one of") {
			summary = "Conflicting attributes"
		}
		problem.Line = 0
		if name := strings.FieldsFunc(problem.Field, func(r rune) bool { return r == '.' || r == '[' }); len(name) > 0 {
			response.Diagnostics.AddAttributeError(path.Root(name[0]), summary, problem.String())
		} else {
			response.Diagnostics.AddError(summary, problem.String())
		}
	}
}

// ModifyPlan replaces the task if anything that is configured has
// changed, and otherwise plans nothing: a task can't be updated.
func (r *taskResource) ModifyPlan(
	ctx context.Context, request resource.ModifyPlanRequest, response *resource.ModifyPlanResponse,
) {
	if request.Plan.Raw.IsNull() {
		return
	}
	if request.State.Raw.IsNull() {
		r.checkAtPlan(ctx, request.Config.Raw, &response.Diagnostics)
		return
	}
	config, state := fieldsOf(request.Config.Raw), fieldsOf(request.State.Raw)
	for name, value := range config {
		if name != "id" && name != "scheduling" && !value.Equal(state[name]) {
			response.RequiresReplace.Append(path.Root(name))
		}
	}
	configured := configuredBefore(ctx, request.Private, &response.Diagnostics)
	if schedulingChanged(config["scheduling"], state["scheduling"], configured) {
		response.RequiresReplace.Append(schedulingPath)
	}
	if len(response.RequiresReplace) == 0 {
		response.Plan.Raw = request.State.Raw
		return
	}
	r.checkAtPlan(ctx, request.Config.Raw, &response.Diagnostics)
	response.Diagnostics.Append(response.Plan.SetAttribute(ctx, idPath, types.StringUnknown())...)
	response.Diagnostics.Append(forgetUnset(ctx, &response.Plan, config["scheduling"])...)
}

// checkAtPlan reports at plan time what would make the submission fail, since at apply time the task that it replaces
// is cancelled first. Missing files and variables only get a warning, because the apply may have them.
func (r *taskResource) checkAtPlan(ctx context.Context, config tftypes.Value, diagnostics *diag.Diagnostics) {
	if r.Client == nil || !config.IsFullyKnown() {
		return
	}
	spec, err := specOf(config)
	if err == nil && r.unnamed {
		err = targets.CheckLocal(spec, `name one in the provider's target, or say target = "local"`)
	}
	if failed(diagnostics, "Invalid task", err) ||
		failed(diagnostics, "The target can't run the task", r.Admit(ctx, spec)) {
		return
	}
	if err := client.Check(spec, client.SubmitOptions{}); err != nil {
		diagnostics.AddWarning("The task can't be submitted as things stand",
			err.Error()+"\n\nIf it replaces another, that one is cancelled first.")
	}
}

func (r *taskResource) Create(ctx context.Context, request resource.CreateRequest, response *resource.CreateResponse) {
	spec, err := specOf(request.Config.Raw)
	if r.missing(&response.Diagnostics) || failed(&response.Diagnostics, "Invalid task", err) {
		return
	}
	status, err := r.Submit(ctx, spec, client.SubmitOptions{Warn: func(message string) {
		response.Diagnostics.AddWarning("About the task", message)
	}})
	if failed(&response.Diagnostics, "The task was not submitted", err) {
		return
	}
	status = r.awaitFirstMachine(ctx, status)
	config := fieldsOf(request.Config.Raw)["scheduling"]
	configured := setFields(config)
	response.State.Raw = request.Config.Raw
	response.Diagnostics.Append(response.State.SetAttribute(ctx, idPath, status.ID)...)
	response.Diagnostics.Append(rememberConfigured(ctx, response.Private, configured)...)
	response.Diagnostics.Append(readBack(ctx, &response.State, configured, spec.WithDefaults().Scheduling,
		status.Scheduling)...)
}

// awaitFirstMachine waits briefly for the task's first launch, so that the scheduling values that are read back from
// the machine are in the state from the start.
func (r *taskResource) awaitFirstMachine(ctx context.Context, status task.Status) task.Status {
	const patience, pause = 20 * time.Second, 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for status.Scheduling == nil && status.Reason == "" && status.Members == nil && !status.State.Final() {
		time.Sleep(pause)
		newer, err := r.Status(ctx, status.ID)
		if err != nil {
			break // the task exists, and a refresh reads the rest
		}
		status = newer
	}
	return status
}

// Read keeps a task that has expired in the state.
// Otherwise an apply a month later would run it, and bill for it, again.
func (r *taskResource) Read(ctx context.Context, request resource.ReadRequest, response *resource.ReadResponse) {
	var id string
	response.Diagnostics.Append(request.State.GetAttribute(ctx, idPath, &id)...)
	if response.Diagnostics.HasError() || r.Client == nil {
		return
	}
	status, err := r.Status(ctx, id)
	if errors.Is(err, client.ErrNotFound) {
		response.Diagnostics.AddWarning("The task is gone", fmt.Sprintf(
			"%s has expired, or is on another target. It is not run again, unless you apply with -replace.", id))
	} else if !failed(&response.Diagnostics, "The task can't be read", err) {
		configured := configuredBefore(ctx, request.Private, &response.Diagnostics)
		response.Diagnostics.Append(readBack(ctx, &response.State, configured, task.Scheduling{}, status.Scheduling)...)
	}
}

func (*taskResource) Update(_ context.Context, request resource.UpdateRequest, response *resource.UpdateResponse) {
	// After ModifyPlan, the only updates left are to metadata, such as marking a value as sensitive.
	response.State.Raw = request.State.Raw
}

// Delete cancels the task and waits for it to end, so that a replacement does not run beside the old task.
func (r *taskResource) Delete(ctx context.Context, request resource.DeleteRequest, response *resource.DeleteResponse) {
	var id string
	response.Diagnostics.Append(request.State.GetAttribute(ctx, idPath, &id)...)
	if r.missing(&response.Diagnostics) {
		return
	}
	_, err := r.Cancel(ctx, id)
	if err == nil {
		_, err = r.Wait(ctx, id)
	}
	if !errors.Is(err, client.ErrNotFound) {
		failed(&response.Diagnostics, "The task was not cancelled", err)
	}
}
