package port

import "context"

// Secrets keeps the values that clients hand over for a task's life, apart from the Store.
type Secrets interface {
	// Put saves named values as one group, replacing any earlier group of that name. It returns ErrInvalid if they are
	// larger than the target can keep.
	Put(ctx context.Context, group string, values map[string]string) error
	// Get returns ErrNotFound if there is no such group.
	Get(ctx context.Context, group string) (map[string]string, error)
	// Delete removes a group. One that is missing is no error.
	Delete(ctx context.Context, group string) error
	// Resolve reads a secret that the user keeps in the cloud, such as ssm:NAME. It returns
	// ErrNotFound, ErrDenied or ErrInvalid, with the reason, if trying again is of no use.
	Resolve(ctx context.Context, reference string) (string, error)
}
