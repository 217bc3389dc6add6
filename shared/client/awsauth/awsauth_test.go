package awsauth

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestOnlyAFunctionURLHasARegion(t *testing.T) {
	Equal(t, Region("https://abc123.lambda-url.eu-north-1.on.aws/"), "eu-north-1")
	Equal(t, Region("https://abc123.lambda-url.eu-north-1.on.aws.example.com/"), "")
}

func TestARequestIsSignedForLambdaAndKeepsItsBody(t *testing.T) {
	request := Must(http.NewRequest(http.MethodPost, "https://function.invalid/v1/tasks", strings.NewReader("body")))
	OK(t, Signer(credentials.NewStaticCredentialsProvider("key", "secret", "session"), "eu-north-1")(request))
	Contains(t, request.Header.Get("Authorization"), "/eu-north-1/lambda/aws4_request", "x-amz-security-token")
	Equal(t, string(Must(io.ReadAll(request.Body))), "body")
}
