package settings

import (
	"testing"

	"github.com/stint-run/stint/internal/target/config"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestResolve(t *testing.T) {
	resolve := func(text string) (config.Config, error) {
		return Deployment{Region: "ap-south-1"}.Resolve(Must(config.Parse([]byte(text))))
	}
	Equal(t, Must(resolve("")).Regions, []string{"ap-south-1"})
	c := Must(resolve(
		"regions: [us-east, us-east-1, us-west, eu-north, eu-west]\nnetworks: {eu-west: {vpc: v, subnets: s}}"))
	Equal(t, c.Regions, []string{"us-east-1", "us-west-2", "eu-north-1", "eu-west-1"})
	Equal(t, c.Networks["eu-west-1"].VPC, "v")
	for text, want := range map[string]string{
		"retention: 30": "at least 1h", "regions: us-east-1a": "no region of this cloud",
		"networks: {eu-west: {vpc: v, subnets: s}}": "not one of the regions",
	} {
		_, err := resolve(text)
		Contains(t, err.Error(), want)
	}
}
