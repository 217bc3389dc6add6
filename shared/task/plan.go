package task

// Plan is what a task would be given if it were submitted now.
type Plan struct {
	// Pools are in the order in which they would be tried.
	Pools []PlannedPool `json:"pools"`
	// Why says why the first is first. It is empty if the task would try none now.
	Why string `json:"why"`
	// ExpectedCostUSD is for the estimate on the first pool, and OnDemandCostUSD on the same type on demand.
	// Each is nil without an estimate or a price. For an array they are for one member.
	ExpectedCostUSD     *float64 `json:"expected_cost_usd"`
	OnDemandCostUSD     *float64 `json:"on_demand_cost_usd"`
	DeadlineUnreachable bool     `json:"deadline_unreachable"`
}

// PlannedPool is a machine type in a place.
type PlannedPool struct {
	// Zone, for a cluster, is its name or the zones that its scheduler chooses from.
	Zone         string       `json:"zone"`
	Machine      string       `json:"machine"`
	Provisioning Provisioning `json:"provisioning"`
	Flavor       string       `json:"flavor"`
	// Price is in USD an hour. ExpectedPrice is for an hour of work, with boots and transfer.
	// Both are nil when unknown.
	Price         *float64 `json:"price"`
	ExpectedPrice *float64 `json:"expected_price"`
	// Later is true for one that would be tried only after a wait for the others.
	Later bool `json:"later"`
}
