// Command terraform-provider-stint runs Stint tasks from Terraform and OpenTofu.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
)

func main() {
	options := providerserver.ServeOpts{Address: "stint.local/stint-run/stint"}
	if err := providerserver.Serve(context.Background(), func() provider.Provider { return stint{} },
		options); err != nil {
		log.Fatal(err)
	}
}
