package secrets

import (
	"crypto/rand"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awstest"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func canned(t *testing.T, answers ...string) Store {
	config, _ := awstest.Canned(t, answers...)
	return Store{
		SSM: ssm.NewFromConfig(config), Manager: secretsmanager.NewFromConfig(config), Path: "stint-internal/stint/",
		Prefix: "ml/",
	}
}

func TestNoPrefixReachesStintsOwnSecrets(t *testing.T) {
	for _, test := range [][3]string{
		{"", "ssm:ml/a", "set secret_prefix"},
		{"/ml/", "ssm:mlx/a", "not under"},
		{"ml/", "ssm:ml/../stint-internal/stint/key", "not under"},
		{"stint", "ssm:/stint-internal/stint/key", "reserved"},
		{"a", "ssm:/aws/reference/secretsmanager/any", "reserved"},
	} {
		_, err := Store{Prefix: test[0]}.Resolve(t.Context(), test[1])
		Is(t, err, port.ErrDenied)
		Contains(t, err.Error(), test[2])
	}
}

func TestAValueThatNoVariableCanHoldIsRefused(t *testing.T) {
	_, err := canned(t, `{"SecretBinary": "AP8="}`).Resolve(t.Context(), "secretsmanager:ml/a")
	Is(t, err, port.ErrInvalid)
	_, err = canned(t, `{"__type": "DecryptionFailure"}`).Resolve(t.Context(), "secretsmanager:ml/a")
	Is(t, err, port.ErrDenied)
}

func TestSecretsPastTheLimitAreRefused(t *testing.T) {
	values := map[string]string{}
	for range 3000 {
		values[rand.Text()] = rand.Text()
	}
	Is(t, Store{}.Put(t.Context(), "group", values), port.ErrInvalid)
}

func TestTwoFunctionsThatRaceGetOneKey(t *testing.T) {
	s := canned(t, `{"__type": "ParameterNotFound"}`, `{"__type": "ParameterAlreadyExists"}`,
		`{"Parameter": {"Value": "the winner's"}}`)
	Equal(t, string(Must(s.Key(t.Context(), true))), "the winner's")
}

// What is stored must open in every later release.
func TestFormat1Opens(t *testing.T) {
	s := canned(t, `{"Parameter": {"Value": "H4sIAAAAAAAAA6tWSssvyk0sUbIy1FEqS8wpTS1WsqpWclSyUkpSqq3lAgAX9dLlIAAAAA=="}}`)
	Equal(t, Must(s.Get(t.Context(), "group")), map[string]string{"A": "b"})
}
