package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/shared/task"
)

// Observation is what the cluster shows of one Job.
type Observation struct {
	// Machine has no Ref. It is Pending until the pod has a node, and Ended once the pod will do no more.
	port.Machine
	Labels    map[string]string
	CreatedAt time.Time
	// Deleting is true while the Job's deletion waits for its pod.
	Deleting bool
	// NodeLabels holds the labels of the pod's node, if that node exists.
	NodeLabels map[string]string
	// Unschedulable is the scheduler's explanation of why the pod has no node.
	Unschedulable string
	// PullTrouble is why a pod on a node has no image yet, and StartedAt when it began to try.
	PullTrouble string
	StartedAt   time.Time

	// subject is the UID of the pod, or of the Job while it has none.
	subject string
}

// Observe reads the state of a Job and its pod. It returns port.ErrNotFound if there is no such Job.
func (n *Namespace) Observe(ctx context.Context, name string) (Observation, error) {
	// The pods are read after the Job.
	// If the Job has counted a finished pod and then no pod is found, the pod was lost.
	var job batchv1.Job
	var pods corev1.PodList
	err := n.jobs(http.MethodGet).Name(name).Do(ctx).Into(&job)
	if err == nil {
		err = n.core.Get().Namespace(n.name).Resource("pods").Param("labelSelector",
			batchv1.ControllerUidLabel+"="+string(job.UID)).Do(ctx).Into(&pods)
	}
	if err != nil {
		return Observation{}, classify(err)
	}
	s := Observation{
		Labels: job.Labels, CreatedAt: job.CreationTimestamp.Time, Deleting: job.DeletionTimestamp != nil,
		subject: string(job.UID),
	}
	s.State = port.Pending
	if len(pods.Items) > 0 {
		err = n.observePod(ctx, &pods.Items[0], &s)
	} else if job.Status.Failed+job.Status.Succeeded > 0 {
		s.end("its pod was evicted or deleted", true)
	}
	for _, condition := range job.Status.Conditions {
		if condition.Reason == batchv1.JobReasonDeadlineExceeded && (s.State == port.Ended || len(pods.Items) == 0) {
			s.end("it reached its own time limit", false)
		}
	}
	return s, err
}

func (s *Observation) end(why string, preempted bool) {
	s.State, s.Detail, s.Preempted = port.Ended, why, preempted
}

func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	at := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if at < 0 {
		return corev1.PodCondition{}
	}
	return pod.Status.Conditions[at]
}

func (n *Namespace) observePod(ctx context.Context, pod *corev1.Pod, s *Observation) error {
	scheduled := conditionOf(pod, corev1.PodScheduled)
	s.subject = string(pod.UID)
	if pod.Spec.NodeName == "" {
		s.Unschedulable = cmp.Or(scheduled.Message, "the scheduler has not placed it")
		return nil
	}
	s.State, s.LaunchedAt = port.Alive, scheduled.LastTransitionTime.UTC()
	for _, ip := range pod.Status.PodIPs {
		s.Addresses = append(s.Addresses, ip.IP)
	}
	var node corev1.Node
	err := n.core.Get().Resource("nodes").Name(pod.Spec.NodeName).Do(ctx).Into(&node)
	if err != nil && !apierrors.IsNotFound(err) {
		return classify(err)
	}
	s.NodeLabels = node.Labels
	unreachable := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
	switch {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		s.podEnded(pod)
	case err != nil:
		s.end("its node "+pod.Spec.NodeName+" is gone", true)
	case unreachable:
		s.end("its node "+pod.Spec.NodeName+" no longer answers", true)
	default:
		s.checkContainerStarts(pod)
	}
	return nil
}

// checkContainerStarts notes any container that the kubelet can't start.
func (s *Observation) checkContainerStarts(pod *corev1.Pod) {
	s.StartedAt = s.LaunchedAt
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if ended := container.State.Terminated; ended != nil {
			s.StartedAt = ended.FinishedAt.UTC()
		}
		waiting := cmp.Or(container.State.Waiting, &corev1.ContainerStateWaiting{})
		trouble := fmt.Sprintf("the image %s can't be started: %s: %s",
			container.Image, waiting.Reason, waiting.Message)
		switch waiting.Reason {
		case "InvalidImageName", "ErrImageNeverPull":
			s.Fail(task.ReasonContainer, trouble)
		case "ErrImagePull", "ImagePullBackOff", "CreateContainerError", "CreateContainerConfigError":
			s.PullTrouble = trouble
		}
	}
}

// Fail ends the machine, for a cause that lies in the task.
func (s *Observation) Fail(reason task.Reason, why string) {
	s.State, s.Failure, s.Detail = port.Ended, reason, why
}

func (s *Observation) podEnded(pod *corev1.Pod) {
	s.end(strings.TrimSpace("its pod ended "+pod.Status.Reason+" "+pod.Status.Message), false)
	disruption := conditionOf(pod, corev1.DisruptionTarget)
	// A pod that outgrew its node would do so again.
	// So its eviction counts as a loss, since the number of losses is limited and the number of preemptions is not.
	ownDoing := strings.Contains(pod.Status.Message, "Container "+taskContainer+" was using")
	// The kubelet gives the pod itself a reason only when it evicts it, turns it away or shuts down.
	if disruption.Status == corev1.ConditionTrue || pod.Status.Reason != "" || pod.DeletionTimestamp != nil {
		s.end("its pod was evicted: "+
			cmp.Or(pod.Status.Message, disruption.Message, pod.Status.Reason, "it was deleted"), !ownDoing)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		ended := container.State.Terminated
		if ended == nil {
			continue
		}
		if ended.FinishedAt.After(s.LaunchedAt) {
			s.EndedAt = ended.FinishedAt.UTC()
		}
		switch {
		case s.Preempted || ownDoing:
		case ended.Reason == "ContainerStatusUnknown" || ended.Reason == "Unknown":
			s.end("its node restarted", true)
		case ended.Reason == "OOMKilled":
			s.Fail(task.ReasonOutOfMemory,
				"its pod was killed for using too much memory"+memoryLimit(pod)+"; ask for more in machine")
		case ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun":
			s.Fail(task.ReasonContainer, "the container could not be started: "+ended.Message)
		case ended.ExitCode != 0:
			s.Detail = strings.TrimSpace(fmt.Sprintf("its container %s exited with code %d %s",
				container.Name, ended.ExitCode, ended.Message))
		}
	}
}

func memoryLimit(pod *corev1.Pod) string {
	if limit := pod.Spec.Containers[0].Resources.Limits.Memory(); !limit.IsZero() {
		return " (OOMKilled, at a limit of " + limit.String() + ")"
	}
	return " (OOMKilled)"
}

// Events returns the messages about a Pending launch's pod, or its Job if it has none, joined by reason.
func (n *Namespace) Events(ctx context.Context, s Observation) (map[string]string, error) {
	var events corev1.EventList
	err := n.core.Get().Namespace(n.name).Resource("events").Param("fieldSelector",
		"involvedObject.uid="+s.subject).Do(ctx).Into(&events)
	messages := map[string]string{}
	for _, event := range events.Items {
		if event.Reason == "FailedCreate" { // each such event repeats the last with another pod's name, so keep one
			messages[event.Reason] = ""
		}
		messages[event.Reason] = strings.TrimSpace(messages[event.Reason] + " " + event.Message)
	}
	return messages, classify(err)
}
