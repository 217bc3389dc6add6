package ec2compute

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awserr"
	"github.com/stint-run/stint/internal/target/catalog"
	"github.com/stint-run/stint/shared/task"
)

const rightsFix = "deploy all the stacks again, and see that the region is enabled " +
	"and that no policy of your organization denies the call"

// quotas lists the vCPU quotas that the doctor reports. A task that asks for nothing special needs the first.
var quotas = []struct{ family, code string }{
	{"standard spot", "L-34B43A08"}, {"G spot", "L-3819A6DF"}, {"P2 to P4 spot", "L-7212CCBC"},
	{"P5 spot", "L-C4BD4855"},
	{"standard on-demand", "L-1216C47A"}, {"G on-demand", "L-DB2E81BA"}, {"P on-demand", "L-417A185B"},
}

// Examine checks the account. It launches nothing.
func (c *Compute) Examine(ctx context.Context) []port.Finding {
	_, err := iam.NewFromConfig(c.AWS).GetRole(ctx, &iam.GetRoleInput{RoleName: new("AWSServiceRoleForEC2Spot")})
	role := port.Found("spot role", awserr.Brief(err), rightsFix)
	if awserr.Code(err) == "NoSuchEntity" {
		role = port.Found("spot role",
			errors.New("the account has no AWSServiceRoleForEC2Spot yet, "+
				"and a first launch may be refused while EC2 makes it"), spotRoleFix)
	}
	regional, _ := catalog.InEachRegion(c.Config.Regions, func(region string) ([]port.Finding, error) {
		return []port.Finding{c.examineQuotas(ctx, region), c.examineLaunch(ctx, region)}, nil
	})
	return append([]port.Finding{role}, regional...)
}

// examineLaunch has EC2 check the rights for the very request that a task would make.
func (c *Compute) examineLaunch(ctx context.Context, region string) port.Finding {
	check := "launching in " + region
	needs := port.Needs{Regions: []string{region}, Scheduling: task.Scheduling{Provisioning: task.Spot}}
	pools, err := c.Pools(ctx, needs)
	if err != nil {
		return port.Found(check, err, rightsFix)
	}
	request, err := c.request(ctx, port.Launch{
		Owner: port.Owner{Task: "doctor", UID: "doctor"}, Pool: pools[0], Needs: needs,
	})
	if err == nil {
		request.DryRun, request.ClientToken = new(true), nil
		_, err = c.ec2.RunInstances(ctx, request, inRegion(region))
	}
	if awserr.Code(err) != "DryRunOperation" {
		return port.Found(check, classify(err), rightsFix)
	}
	if pools[0].Price == nil {
		return port.Finding{Check: check, Note: "spot prices can't be read, so costs are unknown"}
	}
	return port.Finding{Check: check}
}

func (c *Compute) examineQuotas(ctx context.Context, region string) port.Finding {
	check := "quotas in " + region
	client := servicequotas.NewFromConfig(c.AWS, func(o *servicequotas.Options) { o.Region = region })
	var notes []string
	for i, quota := range quotas {
		answer, err := client.GetServiceQuota(ctx,
			&servicequotas.GetServiceQuotaInput{ServiceCode: new("ec2"), QuotaCode: &quota.code})
		if awserr.Code(err) == "NoSuchResourceException" {
			notes = append(notes, quota.family+" unknown")
			continue
		} else if err != nil {
			return port.Found(check, awserr.Brief(err), rightsFix)
		}
		vCPUs := aws.ToFloat64(answer.Quota.Value)
		if i == 0 && vCPUs < 2 {
			return port.Found(check, fmt.Errorf("the account may have %v vCPUs of standard spot machines", vCPUs),
				"aws service-quotas request-service-quota-increase --region "+region+
					" --service-code ec2 --quota-code "+
					quota.code+" --desired-value 64")
		}
		note := fmt.Sprintf("%s %v", quota.family, vCPUs)
		if vCPUs == 0 {
			note += " (" + quota.code + ")"
		}
		notes = append(notes, note)
	}
	return port.Finding{Check: check, Note: "vCPUs: " + strings.Join(notes, ", ")}
}
