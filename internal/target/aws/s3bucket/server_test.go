//go:build s3

package s3bucket

import (
	"testing"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/port/porttest"
	"github.com/stint-run/stint/internal/target/aws/s3test"
)

func TestBucket(t *testing.T) {
	server := s3test.Start(t)
	porttest.Bucket(t, func(t *testing.T) port.Bucket { return New(server.Client, server.NewBucket(t)) })
}
