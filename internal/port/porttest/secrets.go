package porttest

import (
	"testing"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testkit"
)

// Secrets tests an empty secret store.
func Secrets(t *testing.T, s port.Secrets) {
	_, err := s.Get(t.Context(), "one")
	Is(t, err, port.ErrNotFound)
	values := map[string]string{"KEY": "line\n'two' \"é\"", "EMPTY": ""}
	OK(t, s.Put(t.Context(), "one", map[string]string{"OLD": "x"}))
	OK(t, s.Put(t.Context(), "one", values))
	OK(t, s.Put(t.Context(), "one2", map[string]string{"KEY": "other"}))
	Equal(t, Must(s.Get(t.Context(), "one")), values)
	OK(t, s.Delete(t.Context(), "one"))
	OK(t, s.Delete(t.Context(), "one"))
	_, err = s.Get(t.Context(), "one")
	Is(t, err, port.ErrNotFound)
	Equal(t, Must(s.Get(t.Context(), "one2"))["KEY"], "other")
}
