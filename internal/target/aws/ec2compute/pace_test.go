package ec2compute

import (
	"testing"
	"time"

	"github.com/stint-run/stint/internal/target/memory"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestALaunchWithADeadlineGetsATurnWhenNoOtherDoes(t *testing.T) {
	now := time.Now()
	c := &Compute{Options: Options{Store: memory.NewStore(), Now: func() time.Time { return now }}}
	turns := func(hasDeadline bool) (count int) {
		for ; ; count++ {
			if _, err := c.takeTurn(t.Context(), "region", hasDeadline); err != nil {
				return count
			}
		}
	}
	Equal(t, turns(false), 15)
	Equal(t, turns(true), 20)
	now = now.Add(time.Second)
	Equal(t, turns(false), 0)
	Equal(t, turns(true), 2)
}
