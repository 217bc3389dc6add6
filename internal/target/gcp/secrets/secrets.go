// Package secrets is the secret store on Secret Manager.
package secrets

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"google.golang.org/api/secretmanager/v1"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/gcp/gerr"
	"github.com/stint-run/stint/internal/target/vault"
	"github.com/stint-run/stint/shared/task"
)

// internal begins the names of the secrets that Stint keeps. No task may read them.
const internal = "stint_internal_"

var secretName = regexp.MustCompile(`^[\w-]{1,255}$`)

// Store is a port.Secrets.
type Store struct {
	Manager                     *secretmanager.Service
	Project, Region, Deployment string
	// Prefix begins the names that tasks may read.
	Prefix string
}

var _ port.Secrets = Store{}

func (s Store) path(name string) string { return "projects/" + s.Project + "/secrets/" + name }

func (s Store) nameOf(group string) string { return internal + s.Deployment + "_upload_" + group }

// Put implements port.Secrets.
func (s Store) Put(ctx context.Context, group string, values map[string]string) error {
	packed, err := vault.Pack(values)
	if err != nil {
		return err
	}
	// The secret is replicated in one named region, which an organization's policy on locations allows.
	secret := &secretmanager.Secret{Replication: &secretmanager.Replication{
		UserManaged: &secretmanager.UserManaged{Replicas: []*secretmanager.Replica{{Location: s.Region}}},
	}}
	_, err = s.Manager.Projects.Secrets.Create("projects/"+s.Project,
		secret).SecretId(s.nameOf(group)).Context(ctx).Do()
	if err != nil && gerr.Status(err) != http.StatusConflict {
		return err
	}
	return s.addVersion(ctx, s.nameOf(group), packed)
}

func (s Store) addVersion(ctx context.Context, name string, data []byte) error {
	version := &secretmanager.AddSecretVersionRequest{
		Payload: &secretmanager.SecretPayload{Data: base64.StdEncoding.EncodeToString(data)},
	}
	_, err := s.Manager.Projects.Secrets.AddVersion(s.path(name), version).Context(ctx).Do()
	return err
}

func (s Store) read(ctx context.Context, name, version string) ([]byte, error) {
	answer, err := s.Manager.Projects.Secrets.Versions.Access(s.path(name) + "/versions/" + version).Context(ctx).Do()
	if gerr.Status(err) == http.StatusNotFound {
		return nil, port.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(answer.Payload.Data)
}

// Get implements port.Secrets.
func (s Store) Get(ctx context.Context, group string) (map[string]string, error) {
	packed, err := s.read(ctx, s.nameOf(group), "latest")
	if err != nil {
		return nil, err
	}
	return vault.Unpack(packed)
}

// Delete implements port.Secrets.
func (s Store) Delete(ctx context.Context, group string) error {
	_, err := s.Manager.Projects.Secrets.Delete(s.path(s.nameOf(group))).Context(ctx).Do()
	if gerr.Status(err) != http.StatusNotFound {
		return err
	}
	return nil
}

// Key returns the deployment's key, which is the first version of a secret.
// Terraform makes that secret empty, so that the key is not in its state.
// With create set, Key adds a version if there is none. Callers that race to add one all read the same first version.
func (s Store) Key(ctx context.Context, create bool) ([]byte, error) {
	name := internal + s.Deployment + "_key"
	key, err := s.read(ctx, name, "1")
	if create && errors.Is(err, port.ErrNotFound) {
		if err = s.addVersion(ctx, name, []byte(rand.Text()+rand.Text())); err == nil {
			key, err = s.read(ctx, name, "1")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the deployment's key, %s: %w", name, err)
	}
	return key, nil
}

// Admit refuses the references that Resolve would refuse.
func (s Store) Admit(spec task.Spec) []task.Problem { return vault.Admit(spec, s.allow) }

func (s Store) allow(reference string) error {
	switch name, ours := strings.CutPrefix(reference, "gcp:"); {
	case !ours:
		return errors.New("on Google Cloud a secret is env:NAME or gcp:NAME")
	case s.Prefix == "":
		return vault.ErrNoPrefix
	case !secretName.MatchString(name):
		return errors.New("a secret's name is letters, digits, _ and -")
	case !strings.HasPrefix(name, s.Prefix):
		return fmt.Errorf("its name does not begin with the deployment's secret_prefix, %s", s.Prefix)
	case strings.HasPrefix(name, internal):
		return errors.New("that name is reserved")
	}
	return nil
}

// Resolve implements port.Secrets.
func (s Store) Resolve(ctx context.Context, reference string) (string, error) {
	if err := s.allow(reference); err != nil {
		return "", fmt.Errorf("%w: %w", port.ErrDenied, err)
	}
	value, err := s.read(ctx, strings.TrimPrefix(reference, "gcp:"), "latest")
	// A version that is disabled or destroyed is a 400.
	if code := gerr.Status(err); code == http.StatusForbidden || code == http.StatusBadRequest {
		return "", fmt.Errorf("%w: %w", port.ErrDenied, gerr.Brief(err))
	}
	return vault.Text(string(value), err)
}
