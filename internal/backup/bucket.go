package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// A bucket is a Store in an S3-compatible service.
type bucket struct {
	client       *minio.Client
	name, prefix string // the prefix is empty, or ends in a slash
}

// openBucket reads AWS's variables and files. It never asks a cloud's metadata service.
func openBucket(name, prefix string) (Store, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("AWS_ENDPOINT_URL must look like https://HOST:PORT")
	}
	keys := credentials.NewEnvAWS()
	if found, _ := keys.GetWithContext(nil); found.SignerType.IsAnonymous() { // Reading variables cannot fail.
		keys = credentials.NewFileAWSCredentials("", "")
		if found, err := keys.GetWithContext(nil); err != nil || found.AccessKeyID == "" {
			// The library's error may quote a line of the file.
			return nil, errors.New("no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give AWS_PROFILE's in ~/.aws/credentials")
		}
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if prefix != "" {
		prefix += "/"
	}
	return bucket{client, name, prefix}, err
}

func (b bucket) String() string { return "s3://" + b.name + "/" + b.prefix }

func (b bucket) Put(ctx context.Context, path string, data []byte) error {
	// The service checks the digest, so damage on the way is found now and not at the restore.
	options := minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true, DisableContentSha256: true}
	if _, err := b.client.PutObject(ctx, b.name, b.prefix+path, bytes.NewReader(data), int64(len(data)), options); err != nil {
		return fmt.Errorf("writing %s%s: %w", b, path, err)
	}
	return nil
}

func (b bucket) Get(ctx context.Context, path string) ([]byte, error) {
	object, err := b.client.GetObject(ctx, b.name, b.prefix+path, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	return readAll(object, b.String()+path)
}

func (b bucket) List(ctx context.Context, folder string) (map[string]int64, error) {
	if folder != "" {
		folder += "/"
	}
	sizes := map[string]int64{}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + folder}) {
		if object.Err != nil {
			return nil, fmt.Errorf("listing %s%s: %w", b, folder, object.Err)
		}
		if !strings.HasSuffix(object.Key, "/") {
			sizes[strings.TrimPrefix(object.Key, b.prefix)] = object.Size
		}
	}
	return sizes, ctx.Err() // The listing just ends when its context does.
}

func (b bucket) RemoveAll(ctx context.Context, folder string) error {
	sizes, err := b.List(ctx, folder)
	for path := range sizes {
		err = errors.Join(err, b.client.RemoveObject(ctx, b.name, b.prefix+path, minio.RemoveObjectOptions{}))
	}
	return err
}
