package orchestrator

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stint-run/stint/internal/protocol/wire"
)

const grantLasts = 15 * time.Minute

// Below its prefix a key is only numbers, so it can't climb out.
var keyTail = regexp.MustCompile(`^\d{1,12}(/\d{1,12}){0,2}$`)

// grant signs a request if every key is under a prefix that is allowed for its method.
func (e *Engine) grant(
	ctx context.Context, request wire.GrantRequest, allowed map[string][]string,
) (wire.Grants, error) {
	if len(request.Keys) > wire.MaxGrants {
		return wire.Grants{}, wire.Errorf(wire.CodeInvalid, "more than the limit of %d keys", wire.MaxGrants)
	}
	for _, key := range request.Keys {
		if !slices.ContainsFunc(allowed[request.Method], func(prefix string) bool {
			tail, ok := strings.CutPrefix(key, prefix)
			return ok && keyTail.MatchString(tail)
		}) {
			return wire.Grants{}, wire.Errorf(wire.CodeDenied, "no grant to %.10s %.200q", request.Method, key)
		}
	}
	grants, err := e.d.Bucket.Grant(ctx, request.Method, grantLasts, request.Keys...)
	return wire.Grants{Grants: grants}, err
}
