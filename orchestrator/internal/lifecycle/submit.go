package lifecycle

import (
	"cmp"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/shared/task"
)

// Submitted is the first input of every task, given with the zero Task.
type Submitted struct {
	// Spec has its id and defaults. For a rejected task it may have the id alone.
	Spec   task.Spec
	UID    string
	Origin Origin
	// Workdir is the SHA-256 of the upload's manifest, if it has one.
	Workdir string
	// Files and Bytes are the size of that workdir, as its client tells it.
	Files int
	Bytes int64
	// Resumes, unless nil, is the task whose last checkpoint, or that of Origin.ResumedAt, takes the place of a workdir.
	Resumes  *Task
	Announce bool
	// Quota is nil where machines are not counted.
	Quota *port.Quota
	// Rejected, unless empty, ends the task at once, and Why explains it.
	Rejected task.Reason
	Why      string
}

func (in Submitted) apply(s *step) error {
	s.UID, s.Origin = in.UID, in.Origin
	s.Rules = rulesOf(in.Spec)
	s.Rules.Announce = in.Announce
	s.Status = newStatus(in.Spec.ID, in.Spec.Name, in.Spec.Labels, s.now)
	s.Status.DeadlineAt = in.Spec.Deadline.From(s.now)
	if in.Quota != nil {
		s.Status.Quota = in.Quota.Name
	}
	if in.Spec.Array != nil {
		s.Array = &Array{Size: in.Spec.Array.Size(), Window: Window(in.Spec, in.Quota)}
	}
	if in.Workdir != "" {
		prefix := UploadPrefix(cmp.Or(in.Origin.SharedUpload, in.Origin.Upload))
		s.Checkpoints = []Checkpoint{{Key: prefix + "0", SHA256: in.Workdir, Kind: task.CheckpointUpload, Files: in.Files, Bytes: in.Bytes}}
		if in.Origin.SharedUpload != "" {
			s.Origin.Borrowed = []string{prefix}
		}
	}
	if in.Resumes != nil {
		s.inherit(in.Resumes)
	}
	s.enter(task.StateQueued, "", s.emit(task.EventSubmitted, nil, "submitted%s", s.resumeNote()))
	if in.Rejected != "" {
		s.end(task.StateRejected, in.Rejected, "%s", in.Why)
	}
	s.await(derive.Awaited(in.Spec))
	return nil
}

// Window has twice as many members live as the quota lets run, so that some always stand in
// its queue. Under a budget those would only tie up money.
func Window(spec task.Spec, quota *port.Quota) int {
	most := maxWindow
	if quota != nil {
		if most = max(*quota.Limits[0].Machines, 1); spec.BudgetUSD == 0 {
			most *= 2
		}
	}
	return min(cmp.Or(spec.Array.MaxParallel, most), most, maxWindow)
}

// maxWindow bounds the record of an array's parent.
const maxWindow = 1000

func newStatus(id, name string, labels map[string]string, at time.Time) task.Status {
	if labels == nil {
		labels = map[string]string{}
	}
	return task.Status{ID: id, Name: name, Labels: labels, Addresses: []string{}, CostUSD: new(0.0), OnDemandCostUSD: new(0.0), SubmittedAt: at}
}

func rulesOf(spec task.Spec) Rules {
	r := Rules{
		Timeout: time.Duration(spec.Timeout), Retry: spec.Retry, Grace: spec.Checkpoint.Grace, InCluster: spec.Kubernetes != nil,
		Priority: spec.Priority, Estimate: time.Duration(spec.Estimate), Budget: spec.BudgetUSD, Auto: spec.Scheduling.Provisioning == task.Auto,
		Keep: spec.Checkpoint.Keep, FinishOnNotice: spec.Checkpoint.OnNotice == task.OnNoticeFinish,
	}
	if r.Auto {
		r.CheckpointEvery = time.Duration(max(spec.Checkpoint.Every, 0))
	}
	if after := spec.Scheduling.FallbackAfter; after != nil {
		r.FallbackAfter = time.Duration(*after)
	}
	return r
}
