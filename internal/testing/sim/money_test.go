package sim

import "time"

// cost is what the job's machines may have been billed for, up to a time. Of one that the
// cloud has forgotten, only its stop time is known.
func (j *job) cost(until time.Time) (all float64) {
	for _, a := range j.machines {
		end := a.vm.EndsAt
		if until.Sub(end) > time.Hour {
			end = a.vm.Boot.StopAt
		}
		if a.vm.LaunchedAt.Before(until) {
			all += *a.vm.Pool.Price * min(end.Sub(a.vm.LaunchedAt), until.Sub(a.vm.LaunchedAt)).Hours()
		}
	}
	return all
}

// costAlone leaves out the time in which an earlier machine still lived. While Stint can't
// act, each machine has only its own stop time, which knows of no later one.
func (j *job) costAlone() (all float64) {
	var until time.Time
	for _, member := range j.members {
		all += member.costAlone()
	}
	for _, a := range j.machines {
		from := a.vm.LaunchedAt
		if from.Before(until) {
			from = until
		}
		if a.vm.EndsAt.After(from) {
			all, until = all+*a.vm.Pool.Price*a.vm.EndsAt.Sub(from).Hours(), a.vm.EndsAt
		}
	}
	return all
}

// outOfMoney is true once the budget has little more than a boot and a stop left, at the
// prices of the job's machines. Launches in doubt count too, until they are known to have made none.
func (j *job) outOfMoney(now time.Time) bool {
	const bootAndStop = 15 * time.Minute
	rate := 1.0
	for _, a := range j.machines {
		if now.Sub(a.vm.EndsAt) < bootAndStop {
			rate += *a.vm.Pool.Price
		}
	}
	return j.spec.BudgetUSD > 0 && j.cost(now)+rate*bootAndStop.Hours() >= j.spec.BudgetUSD
}
