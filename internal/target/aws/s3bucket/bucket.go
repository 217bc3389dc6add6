// Package s3bucket is the bucket on Amazon S3.
//
// Its role needs s3:GetObject, s3:PutObject and s3:DeleteObject on the objects, and
// s3:ListBucket on the bucket with no condition on the prefix: without that, S3
// answers 403 for a missing object, and it can't be told from a refusal.
package s3bucket

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awserr"
)

// maxDeletes is the most keys in one DeleteObjects call.
const maxDeletes = 1000

// Bucket is a port.Bucket.
type Bucket struct {
	client *s3.Client
	signer *s3.PresignClient
	name   *string
}

var _ port.Bucket = (*Bucket)(nil)

// New returns the named bucket.
func New(client *s3.Client, name string) *Bucket {
	return &Bucket{client, s3.NewPresignClient(client), &name}
}

// Grant implements port.Bucket.
// A URL expires early if the credentials that signed it expire, and its holder then asks for another.
func (b *Bucket) Grant(ctx context.Context, method string, ttl time.Duration, keys ...string) ([]port.Grant, error) {
	return port.GrantEach(keys, func(key string) (port.Grant, error) { return b.grant(ctx, method, key, ttl) })
}

func (b *Bucket) grant(ctx context.Context, method, key string, ttl time.Duration) (port.Grant, error) {
	grant := port.Grant{Expires: time.Now().Add(ttl).Truncate(time.Second)}
	var signed *v4.PresignedHTTPRequest
	var err error
	switch method {
	case http.MethodGet:
		signed, err = b.signer.PresignGetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key},
			s3.WithPresignExpires(ttl))
	case http.MethodPut:
		// The condition is signed, so the holder can't leave it out.
		signed, err = b.signer.PresignPutObject(ctx,
			&s3.PutObjectInput{Bucket: b.name, Key: &key, IfNoneMatch: new("*")}, s3.WithPresignExpires(ttl))
	default:
		err = fmt.Errorf("there are no grants for %s", method)
	}
	if err != nil {
		return port.Grant{}, err
	}
	grant.URL, grant.Headers = signed.URL, map[string]string{}
	for name, values := range signed.SignedHeader {
		if name != "Host" {
			grant.Headers[name] = values[0]
		}
	}
	return grant, nil
}

// Put implements port.Bucket.
// S3's 409 for two concurrent writes is not reported as ErrConflict, since the other write may yet fail.
func (b *Bucket) Put(ctx context.Context, key string, data []byte) error {
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: b.name, Key: &key, Body: bytes.NewReader(data), IfNoneMatch: new("*"),
	})
	if awserr.Code(err) == "PreconditionFailed" {
		return port.ErrConflict
	}
	return err
}

// Open implements port.Bucket.
func (b *Bucket) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key})
	if awserr.Code(err) == "NoSuchKey" {
		return nil, port.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return object.Body, nil
}

// List implements port.Bucket.
func (b *Bucket) List(ctx context.Context, prefix string) ([]string, error) {
	var keys []string
	for pages := s3.NewListObjectsV2Paginator(b.client,
		&s3.ListObjectsV2Input{Bucket: b.name, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			keys = append(keys, aws.ToString(object.Key))
		}
	}
	return keys, nil
}

// Delete implements port.Bucket.
func (b *Bucket) Delete(ctx context.Context, keys []string) (err error) {
	for batch := range slices.Chunk(keys, maxDeletes) {
		err = cmp.Or(err, b.deleteBatch(ctx, batch))
	}
	return err
}

// deleteBatch fails unless S3 confirms each key.
// A single key can fail in an answer with the status 200, and a throttled answer can be an empty 200.
func (b *Bucket) deleteBatch(ctx context.Context, keys []string) error {
	request := &types.Delete{}
	for _, key := range keys {
		request.Objects = append(request.Objects, types.ObjectIdentifier{Key: &key})
	}
	answer, err := b.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: b.name, Delete: request})
	switch {
	case err != nil:
		return err
	case len(answer.Errors) > 0:
		first := answer.Errors[0]
		return fmt.Errorf("deleting %s: %s: %s", aws.ToString(first.Key), aws.ToString(first.Code),
			aws.ToString(first.Message))
	case len(answer.Deleted) < len(keys):
		return fmt.Errorf("S3 confirmed %d of %d deletions", len(answer.Deleted), len(keys))
	}
	return nil
}
