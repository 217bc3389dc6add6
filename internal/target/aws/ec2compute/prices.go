package ec2compute

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/aws-sdk-go-v2/service/pricing/types"

	"github.com/stint-run/stint/internal/target/catalog"
	"github.com/stint-run/stint/shared/task"
)

const (
	spotLife     = time.Hour
	onDemandLife = 7 * 24 * time.Hour
	// pricingRegion is one of the few that have the Pricing API. It answers for all.
	pricingRegion = "us-east-1"
)

// prices holds USD an hour by type and zone. A price for all zones is under "".
type prices map[string]map[string]float64

// add records a price, unless it is malformed or zero. The price list has zeros for what is not for sale.
func (p prices) add(machine, zone, text string) {
	if price, err := strconv.ParseFloat(text, 64); err == nil && price > 0 {
		if p[machine] == nil {
			p[machine] = map[string]float64{}
		}
		p[machine][zone] = price
	}
}

func (p prices) of(machine, zone string) *float64 {
	for _, place := range []string{zone, ""} {
		if price, known := p[machine][place]; known {
			return &price
		}
	}
	return nil
}

func (c *Compute) prices(ctx context.Context, region string, provisioning task.Provisioning) (prices, error) {
	life, fetch := spotLife, c.spotPrices
	if provisioning == task.OnDemand {
		life, fetch = onDemandLife, c.onDemandPrices
	}
	return catalog.Cached(ctx, c.cache, region+"/"+string(provisioning), life,
		func(ctx context.Context) (prices, error) { return fetch(ctx, region) })
}

// spotPrices asks for the history from now on, which is each pool's present price.
func (c *Compute) spotPrices(ctx context.Context, region string) (prices, error) {
	found, newest := prices{}, map[[2]string]time.Time{}
	input := &ec2.DescribeSpotPriceHistoryInput{
		ProductDescriptions: []string{"Linux/UNIX", "Linux/UNIX (Amazon VPC)"}, StartTime: new(c.Now()),
	}
	for pages := ec2.NewDescribeSpotPriceHistoryPaginator(c.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx, inRegion(region))
		if err != nil {
			return nil, classify(err)
		}
		for _, p := range page.SpotPriceHistory {
			pool := [2]string{string(p.InstanceType), aws.ToString(p.AvailabilityZone)}
			if at := aws.ToTime(p.Timestamp); !at.Before(newest[pool]) {
				newest[pool] = at
				found.add(pool[0], pool[1], aws.ToString(p.SpotPrice))
			}
		}
	}
	return found, nil
}

// product holds the few fields of a price list entry that Stint reads.
type product struct {
	Product struct {
		Attributes struct {
			InstanceType string `json:"instanceType"`
		} `json:"attributes"`
	} `json:"product"`
	Terms struct {
		OnDemand map[string]struct {
			PriceDimensions map[string]struct {
				Unit         string               `json:"unit"`
				PricePerUnit struct{ USD string } `json:"pricePerUnit"`
			} `json:"priceDimensions"`
		}
	} `json:"terms"`
}

func (c *Compute) onDemandPrices(ctx context.Context, region string) (prices, error) {
	input := &pricing.GetProductsInput{ServiceCode: new("AmazonEC2"), MaxResults: new(int32(100))}
	for _, term := range [][2]string{
		{"regionCode", region}, {"operatingSystem", "Linux"}, {"preInstalledSw", "NA"},
		{"tenancy", "Shared"}, {"capacitystatus", "Used"}, {"marketoption", "OnDemand"},
	} {
		input.Filters = append(input.Filters, types.Filter{
			Type: types.FilterTypeTermMatch, Field: &term[0], Value: &term[1],
		})
	}
	found := prices{}
	client := pricing.NewFromConfig(c.AWS, func(o *pricing.Options) { o.Region = pricingRegion })
	for pages := pricing.NewGetProductsPaginator(client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify(err)
		}
		for _, entry := range page.PriceList {
			var p product
			if err := json.Unmarshal([]byte(entry), &p); err != nil {
				return nil, err
			}
			for _, term := range p.Terms.OnDemand {
				for _, dimension := range term.PriceDimensions {
					if dimension.Unit == "Hrs" {
						found.add(p.Product.Attributes.InstanceType, "", dimension.PricePerUnit.USD)
					}
				}
			}
		}
	}
	return found, nil
}
