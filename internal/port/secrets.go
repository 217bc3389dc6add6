package port

import "context"

// Secrets keeps the values that clients hand over for a task's life, apart from the Store.
type Secrets interface {
	// Put saves values by name as one group, in place of any before.
	Put(ctx context.Context, group string, values map[string]string) error
	// Get returns ErrNotFound if there is no such group.
	Get(ctx context.Context, group string) (map[string]string, error)
	// Delete removes a group. One that is missing is no error.
	Delete(ctx context.Context, group string) error
}
