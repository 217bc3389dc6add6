package main

import (
	"cmp"
	"context"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/stint-run/stint/internal/cli/targets"
	"github.com/stint-run/stint/shared/client"
)

type stint struct{}

// connection is what resources and data sources get from the provider.
type connection struct {
	*client.Client
	// unnamed is true if the target is local only because none was named.
	unnamed bool
}

func (stint) Metadata(_ context.Context, _ provider.MetadataRequest, response *provider.MetadataResponse) {
	response.TypeName = "stint"
}

func (stint) Schema(_ context.Context, _ provider.SchemaRequest, response *provider.SchemaResponse) {
	response.Schema = schema.Schema{Attributes: map[string]schema.Attribute{
		"target": schema.StringAttribute{
			Optional: true, Description: "A name from `stint target ls`. By default STINT_TARGET, or else local.",
		},
		"url": schema.StringAttribute{
			Optional: true, Description: "A deployment's API, in place of a target's name.",
		},
		"program": schema.StringAttribute{
			Optional: true, Description: "The stint program, for the local target. By default it is found on the PATH.",
		},
	}}
}

func (stint) Configure(ctx context.Context, request provider.ConfigureRequest, response *provider.ConfigureResponse) {
	var given struct {
		Target  types.String `tfsdk:"target"`
		URL     types.String `tfsdk:"url"`
		Program types.String `tfsdk:"program"`
	}
	// A URL that depends on another resource may be unknown yet. It must not be mistaken for the local target.
	response.Diagnostics.Append(request.Config.Get(ctx, &given)...)
	if response.Diagnostics.HasError() || !request.Config.Raw.IsFullyKnown() {
		return
	}
	if !given.Target.IsNull() && !given.URL.IsNull() {
		response.Diagnostics.AddError("Conflicting target and url", "Give only one of them.")
		return
	}
	name := cmp.Or(given.Target.ValueString(), os.Getenv("STINT_TARGET"))
	target := targets.Target{URL: given.URL.ValueString()}
	var err error
	if target.URL == "" {
		target, err = targets.Named(name)
	}
	c := connection{unnamed: name == "" && target.URL == ""}
	if err == nil {
		c.Client, err = target.Client(given.Program.ValueString())
	}
	if !failed(&response.Diagnostics, "The target can't be used", err) {
		response.ResourceData, response.DataSourceData = c, c
	}
}

func (stint) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{func() resource.Resource { return &taskResource{} }}
}

func (stint) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{
		func() datasource.DataSource { return &statusSource{} },
		func() datasource.DataSource { return &eventsSource{} },
	}
}

func failed(diagnostics *diag.Diagnostics, summary string, err error) bool {
	if err != nil {
		diagnostics.AddError(summary, err.Error())
	}
	return diagnostics.HasError()
}

func (c connection) missing(diagnostics *diag.Diagnostics) bool {
	if c.Client == nil {
		diagnostics.AddError("The target is not known yet", "Apply what gives the provider's url first, with -target.")
	}
	return diagnostics.HasError()
}
