package porttest

import (
	"crypto/rand"
	"testing"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testing/testkit"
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

	// This value is too large for one SSM parameter, and contains braces that SSM refuses.
	large := map[string]string{"KEY": "{{ssm:x}}"}
	for range 1000 {
		large["KEY"] += rand.Text()
	}
	OK(t, s.Put(t.Context(), "large", large))
	Equal(t, Must(s.Get(t.Context(), "large")), large)
	OK(t, s.Put(t.Context(), "large", large))
	OK(t, s.Delete(t.Context(), "large"))
	_, err = s.Get(t.Context(), "large")
	Is(t, err, port.ErrNotFound)
}
