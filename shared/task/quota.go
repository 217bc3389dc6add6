package task

// Quota reports the usage of one quota.
type Quota struct {
	Name string `json:"name"`
	// Waiting counts the tasks in its queue.
	Waiting int          `json:"waiting"`
	Limits  []QuotaLimit `json:"limits"`
}

// QuotaLimit is one limit of a quota, with its usage. Flavor, Machine and Provisioning, unless empty, narrow down the
// machines that it counts.
type QuotaLimit struct {
	Flavor       string       `json:"flavor"`
	Machine      string       `json:"machine"`
	Provisioning Provisioning `json:"provisioning"`
	// Resource is machines, cpus or gpus.
	Resource string `json:"resource"`
	Used     int    `json:"used"`
	Limit    int    `json:"limit"`
}
