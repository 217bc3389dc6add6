// Package kube runs a task's attempt as a Job in a Kubernetes cluster.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/stint-run/stint/internal/port"
)

// Namespace is a client for one namespace of a cluster. It uses client-go's REST client, since the typed clients link
// every API group, which would slow the start of each function.
type Namespace struct {
	name        string
	core, batch *rest.RESTClient
}

// Connect returns a client for the namespace. It makes no network call.
func Connect(config rest.Config, namespace string) (*Namespace, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Secret{}, &corev1.PodList{}, &corev1.EventList{},
		&corev1.Node{})
	scheme.AddKnownTypes(batchv1.SchemeGroupVersion, &batchv1.Job{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	metav1.AddToGroupVersion(scheme, batchv1.SchemeGroupVersion)
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = "stint"
	config.WarningHandler = rest.NoWarnings{}
	config.QPS = -1 // no rate limit in the client: the server has its own
	client := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		config.APIPath, config.GroupVersion = path, &version
		return rest.RESTClientFor(&config)
	}
	core, coreErr := client("/api", corev1.SchemeGroupVersion)
	batch, batchErr := client("/apis", batchv1.SchemeGroupVersion)
	return &Namespace{namespace, core, batch}, errors.Join(coreErr, batchErr)
}

// classify wraps an API error in the matching error of package port. Any other error leaves the outcome unknown.
func classify(err error) error {
	var kind error
	switch {
	case apierrors.IsNotFound(err):
		kind = port.ErrNotFound
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		kind = port.ErrQuota
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		kind = port.ErrDenied
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		kind = port.ErrInvalid
	case apierrors.IsTooManyRequests(err):
		kind = port.ErrThrottled
	default:
		return err
	}
	return fmt.Errorf("%w: %w", kind, err)
}

func (n *Namespace) jobs(method string) *rest.Request {
	return n.batch.Verb(method).Namespace(n.name).Resource("jobs")
}

// Remove begins to delete a Job, with its pod and its Secret.
// With linger set, the Job stays for as long as its pod does. It is no error if the Job is not found.
func (n *Namespace) Remove(ctx context.Context, name string, linger bool) error {
	policy := metav1.DeletePropagationBackground
	if linger {
		policy = metav1.DeletePropagationForeground
	}
	err := n.jobs(http.MethodDelete).Name(name).Body(&metav1.DeleteOptions{PropagationPolicy: &policy}).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return classify(err)
}

// Listed is a Job, as far as its metadata tells.
type Listed struct {
	Name, Task string
	Labels     map[string]string
	Deleting   bool
}

// Jobs returns up to limit Jobs whose label key has the given value.
func (n *Namespace) Jobs(ctx context.Context, key, value string, limit int) (jobs []Listed, err error) {
	err = listMetadata(ctx, func() *rest.Request {
		return n.jobs(http.MethodGet)
	}, key, value, limit, func(job metav1.ObjectMeta) {
		jobs = append(jobs, Listed{job.Name, job.Annotations[taskAnnotation], job.Labels, job.DeletionTimestamp != nil})
	})
	return jobs, err
}

// CountPlaced counts the pods with a label's value that have a node, up to limit.
func (n *Namespace) CountPlaced(ctx context.Context, key, value string, limit int) (count int, err error) {
	placed := func() *rest.Request {
		return n.core.Get().Namespace(n.name).Resource("pods").Param("fieldSelector",
			"spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
	}
	err = listMetadata(ctx, placed, key, value, limit, func(metav1.ObjectMeta) { count++ })
	return count, err
}

// Check returns nil if the cluster answers, and has given Stint its roles.
func (n *Namespace) Check(ctx context.Context) error {
	for _, request := range []*rest.Request{n.jobs(http.MethodGet), n.core.Get().Resource("nodes")} {
		if err := request.Name("stint-none").Do(ctx).Error(); !apierrors.IsNotFound(err) {
			return classify(err)
		}
	}
	return nil
}

func listMetadata(
	ctx context.Context, request func() *rest.Request, key, value string, limit int, visit func(metav1.ObjectMeta),
) error {
	const pageSize = 250
	for next := ""; limit > 0; {
		result := request().SetHeader("Accept",
			"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json").
			Param("labelSelector", key+"="+value).Param("limit", fmt.Sprint(min(limit, pageSize))).Param("continue",
			next).Do(ctx)
		if err := result.Error(); err != nil {
			return classify(err)
		}
		var page metav1.PartialObjectMetadataList
		data, _ := result.Raw() // its error is the one above
		if err := json.Unmarshal(data, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			visit(item.ObjectMeta)
		}
		next = page.Continue
		limit -= len(page.Items)
		if next == "" {
			break
		}
	}
	return nil
}
