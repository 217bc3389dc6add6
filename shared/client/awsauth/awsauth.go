// Package awsauth signs a client's requests for a deployment on AWS.
package awsauth

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

var functionHost = regexp.MustCompile(`^[a-z0-9]+\.lambda-url\.([a-z0-9-]+)\.on\.aws$`)

// Region returns the region of a Lambda function URL, or "" for any other URL.
func Region(apiURL string) string {
	if u, err := url.Parse(apiURL); err == nil {
		if match := functionHost.FindStringSubmatch(u.Hostname()); match != nil {
			return match[1]
		}
	}
	return ""
}

// Signer returns a function for client.Options.Sign. The region is the deployment's.
func Signer(credentials aws.CredentialsProvider, region string) func(*http.Request) error {
	signer := v4.NewSigner()
	return func(request *http.Request) error {
		keys, err := credentials.Retrieve(request.Context())
		if err != nil {
			return fmt.Errorf("no AWS credentials; set AWS_PROFILE, or run `aws sso login` (%w)", err)
		}
		hash := sha256.New()
		if request.GetBody != nil {
			body, err := request.GetBody()
			if err != nil {
				return err
			}
			defer body.Close()
			if _, err := io.Copy(hash, body); err != nil {
				return err
			}
		}
		return signer.SignHTTP(request.Context(), keys, request, hex.EncodeToString(hash.Sum(nil)), "lambda",
			region, time.Now())
	}
}
