package memory

import (
	"testing"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/port/porttest"
)

func TestStore(t *testing.T) { porttest.Store(t, func(*testing.T) port.Store { return NewStore() }) }
