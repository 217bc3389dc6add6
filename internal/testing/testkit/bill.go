package testkit

import "testing"

// HoursInAMonth is the length of a month in the clouds' price lists.
const HoursInAMonth = 730

// Bill counts what is used, by name.
type Bill map[string]float64

// Dollars returns the total cost, given the price of each item by name.
func (b Bill) Dollars(prices Bill) (sum float64) {
	for item, used := range b {
		sum += used * prices[item]
	}
	return sum
}

// Report reports the bill as a benchmark's result.
func (b Bill) Report(to *testing.B, prices Bill) {
	to.ReportMetric(0, "ns/op")
	to.ReportMetric(b.Dollars(prices), "USD")
	for item, used := range b {
		to.ReportMetric(used, item)
	}
}
