package secrets

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awserr"
	"github.com/stint-run/stint/internal/target/aws/settings"
	"github.com/stint-run/stint/internal/target/vault"
	"github.com/stint-run/stint/shared/task"
)

// Admit refuses the references that Resolve would refuse.
func (s Store) Admit(spec task.Spec) []task.Problem { return vault.Admit(spec, s.allow) }

// allow returns an error unless tasks may read the secret.
// IAM can't enforce this, since the same role also reads Stint's own secrets.
func (s Store) allow(reference string) error {
	service, name, _ := strings.Cut(reference, ":")
	name, prefix := strings.TrimPrefix(name, "/"), strings.TrimPrefix(s.Prefix, "/")
	lower := strings.ToLower(name)
	switch {
	case service != "ssm" && service != "secretsmanager":
		return errors.New("on AWS a secret is env:NAME, ssm:NAME or secretsmanager:NAME")
	case prefix == "":
		return vault.ErrNoPrefix
	case !strings.HasPrefix(name, prefix) || strings.Contains(name, "..") || strings.Contains(name, ":"):
		return fmt.Errorf("its name is not under the deployment's secret_prefix, %s", s.Prefix)
	case strings.HasPrefix(lower, settings.InternalSecrets), strings.HasPrefix(lower, "aws/"):
		// Names under aws/reference/ can reach any secret.
		return errors.New("that name is reserved")
	}
	return nil
}

// Resolve implements port.Secrets.
func (s Store) Resolve(ctx context.Context, reference string) (value string, err error) {
	if err := s.allow(reference); err != nil {
		return "", fmt.Errorf("%w: %w", port.ErrDenied, err)
	}
	if service, name, _ := strings.Cut(reference, ":"); service == "ssm" {
		if strings.Contains(name, "/") { // a parameter's name that contains a slash must begin with one
			name = "/" + strings.TrimPrefix(name, "/")
		}
		value, err = s.parameter(ctx, name)
	} else {
		var data []byte
		data, err = s.secret(ctx, name)
		value = string(data)
	}
	switch awserr.Code(err) {
	case "AccessDeniedException", "DecryptionFailure", "InvalidKeyId":
		return "", fmt.Errorf("%w: %w", port.ErrDenied, awserr.Brief(err))
	case "ValidationException", "InvalidParameterException":
		return "", fmt.Errorf("%w: %w", port.ErrInvalid, awserr.Brief(err))
	}
	return vault.Text(value, err)
}
