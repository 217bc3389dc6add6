package testkit

import "testing"

// HoursInAMonth is as the clouds count.
const HoursInAMonth = 730

// Bill counts what is used, by name.
type Bill map[string]float64

// Dollars is the total at prices of the same names.
func (b Bill) Dollars(prices Bill) (sum float64) {
	for item, used := range b {
		sum += used * prices[item]
	}
	return sum
}

// Report makes it a benchmark's result.
func (b Bill) Report(to *testing.B, prices Bill) {
	to.ReportMetric(0, "ns/op")
	to.ReportMetric(b.Dollars(prices), "USD")
	for item, used := range b {
		to.ReportMetric(used, item)
	}
}
