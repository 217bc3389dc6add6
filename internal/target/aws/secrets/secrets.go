// Package secrets is the secret store on SSM Parameter Store and Secrets Manager.
//
// A group of secrets is stored as one SecureString parameter, which is free.
// A group that is too large for a parameter is stored in Secrets Manager.
package secrets

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awserr"
	"github.com/stint-run/stint/internal/target/vault"
)

const maxParameterBytes = 4 << 10

// Store is a port.Secrets.
type Store struct {
	SSM     *ssm.Client
	Manager *secretsmanager.Client
	// Path is the prefix of the deployment's own secrets, and Prefix is the prefix of the secrets that tasks may read.
	Path, Prefix string
}

var _ port.Secrets = Store{}

func (s Store) name(group string) string { return s.Path + "uploads/" + group }

// Put implements port.Secrets.
func (s Store) Put(ctx context.Context, group string, values map[string]string) error {
	packed, err := vault.Pack(values)
	if err != nil {
		return err
	}
	// The value is in base64 both because it is binary and because SSM refuses a value that contains {{.
	if encoded := base64.StdEncoding.EncodeToString(packed); len(encoded) <= maxParameterBytes {
		return s.putParameter(ctx, s.name(group), encoded, true)
	}
	_, err = s.Manager.CreateSecret(ctx, &secretsmanager.CreateSecretInput{
		Name: new(s.name(group)), SecretBinary: packed,
	})
	if awserr.Code(err) == "ResourceExistsException" {
		_, err = s.Manager.PutSecretValue(ctx, &secretsmanager.PutSecretValueInput{
			SecretId: new(s.name(group)), SecretBinary: packed,
		})
	}
	if err != nil {
		return err
	}
	return s.deleteParameter(ctx, group) // Get reads the parameter first, so an old one would hide the secret
}

func (s Store) putParameter(ctx context.Context, name, value string, overwrite bool) error {
	_, err := s.SSM.PutParameter(ctx, &ssm.PutParameterInput{
		Name: new("/" + name), Value: &value, Type: types.ParameterTypeSecureString, Overwrite: &overwrite,
	})
	return err
}

// Get implements port.Secrets.
func (s Store) Get(ctx context.Context, group string) (map[string]string, error) {
	var packed []byte
	encoded, err := s.parameter(ctx, "/"+s.name(group))
	if err == nil {
		packed, err = base64.StdEncoding.DecodeString(encoded)
	} else if errors.Is(err, port.ErrNotFound) {
		packed, err = s.secret(ctx, s.name(group))
	}
	if err != nil {
		return nil, err
	}
	return vault.Unpack(packed)
}

func (s Store) parameter(ctx context.Context, name string) (string, error) {
	answer, err := s.SSM.GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: new(true)})
	if awserr.Code(err) == "ParameterNotFound" {
		return "", port.ErrNotFound
	} else if err != nil {
		return "", err
	}
	return aws.ToString(answer.Parameter.Value), nil
}

func (s Store) secret(ctx context.Context, name string) ([]byte, error) {
	answer, err := s.Manager.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &name})
	switch code := awserr.Code(err); {
	// InvalidRequestException means that the secret is marked for deletion.
	case code == "ResourceNotFoundException", code == "InvalidRequestException":
		return nil, port.ErrNotFound
	case err != nil:
		return nil, err
	case answer.SecretString != nil:
		return []byte(*answer.SecretString), nil
	}
	return answer.SecretBinary, nil
}

// Delete implements port.Secrets.
func (s Store) Delete(ctx context.Context, group string) error {
	_, err := s.Manager.DeleteSecret(ctx, &secretsmanager.DeleteSecretInput{
		SecretId: new(s.name(group)), ForceDeleteWithoutRecovery: new(true),
	})
	if awserr.Code(err) == "ResourceNotFoundException" {
		err = nil
	}
	return errors.Join(err, s.deleteParameter(ctx, group))
}

func (s Store) deleteParameter(ctx context.Context, group string) error {
	_, err := s.SSM.DeleteParameter(ctx, &ssm.DeleteParameterInput{Name: new("/" + s.name(group))})
	if awserr.Code(err) == "ParameterNotFound" {
		return nil
	}
	return err
}

// Key returns the deployment's key. With create set it makes the key if there is none,
// which CloudFormation can't do for a SecureString.
func (s Store) Key(ctx context.Context, create bool) ([]byte, error) {
	name := s.Path + "key"
	key, err := s.parameter(ctx, "/"+name)
	if create && errors.Is(err, port.ErrNotFound) {
		key = rand.Text() + rand.Text()
		err = s.putParameter(ctx, name, key, false)
		if awserr.Code(err) == "ParameterAlreadyExists" {
			key, err = s.parameter(ctx, "/"+name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the deployment's key, /%s: %w", name, err)
	}
	return []byte(key), nil
}
