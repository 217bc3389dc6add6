// Package s3test runs SeaweedFS, an S3 server that checks signatures, on loopback for tests.
package s3test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// Key is both the access key's id and its secret.
const Key = "test"

// Server is a running S3 server.
type Server struct {
	URL    string
	Client *s3.Client
}

// Client returns a client that reads no configuration, and so can reach only url.
func Client(url string) *s3.Client {
	return s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: &url, UsePathStyle: true,
		// As config.LoadDefaultConfig sets them.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenSupported,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: Key, SecretAccessKey: Key}, nil
		}),
	})
}

// Start needs weed on the PATH. The server ends with the test.
func Start(t testing.TB) Server {
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"s3.json": fmt.Sprintf(
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %[1]q}], `+
			`"actions": ["Admin", "Read", "Write", "List"]}]}`, Key)})
	args := []string{
		"server", "-dir", dir, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=4096", "-volume.max=200", "-filer.maxMB=16",
		"-s3", "-s3.config", filepath.Join(dir, "s3.json"), "-s3.port.iceberg=0",
		"-filer.localSocket", filepath.Join(dir, "f"), "-s3.localSocket", filepath.Join(dir, "s"),
	}
	var s Server
	var held []net.Listener
	for _, flag := range []string{
		"master.port.grpc", "master.port", "volume.port.grpc", "volume.port", "filer.port.grpc", "filer.port",
		"s3.port.grpc", "s3.port",
	} {
		listener := Must(net.Listen("tcp", "127.0.0.1:0"))
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		args = append(args, "-"+flag+"="+port)
		held = append(held, listener)
		s.URL = "http://127.0.0.1:" + port
	}
	for _, listener := range held {
		OK(t, listener.Close())
	}
	weed := exec.Command("weed", args...)
	weed.Dir = dir
	if err := weed.Start(); err != nil {
		t.Fatalf("%v; `.ci/tools s3` installs it", err)
	}
	t.Cleanup(func() {
		OK(t, weed.Process.Kill())
		_ = weed.Wait() // the error only says that the server was killed
	})
	s.Client = Client(s.URL)
	Eventually(t, "the S3 server", func() bool {
		_, err := s.Client.ListBuckets(t.Context(), nil)
		return err == nil
	})
	return s
}

// NewBucket makes an empty bucket that is ready for writes, and returns its name.
func (s Server) NewBucket(t testing.TB) string {
	name, first := "b"+wire.RandomID(), new("first")
	Must(s.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &name}))
	Eventually(t, "the bucket's volumes", func() bool {
		_, err := s.Client.PutObject(t.Context(),
			&s3.PutObjectInput{Bucket: &name, Key: first, Body: bytes.NewReader(make([]byte, 1<<20))})
		return err == nil
	})
	Must(s.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &name, Key: first}))
	return name
}
