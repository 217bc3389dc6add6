package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/shared/task"
)

// Checkpoint is a committed manifest. Those of the first release have no time, kind or count of files.
type Checkpoint struct {
	Number int    `json:"number"`
	Key    string `json:"key"`
	SHA256 string `json:"sha256"`
	// Work is the script's running time that it holds, and Bytes the workdir's size.
	Work  time.Duration `json:"work,omitempty"`
	Bytes int64         `json:"bytes,omitempty"`
	Files int           `json:"files,omitempty"`
	// At is in seconds since 1970, which keeps the record short.
	At   int64               `json:"at,omitempty"`
	Kind task.CheckpointKind `json:"kind,omitempty"`
	// Caught names the first few files that were in the middle of a write.
	Caught []string `json:"caught,omitempty"`
}

func (c Checkpoint) isClean() bool { return len(c.Caught) == 0 }

// Checkpoint returns the kept checkpoint with a number.
func (t *Task) Checkpoint(number int) (Checkpoint, bool) {
	if i := slices.IndexFunc(t.Checkpoints, func(c Checkpoint) bool { return c.Number == number }); i >= 0 {
		return t.Checkpoints[i], true
	}
	return Checkpoint{}, false
}

// Describe returns what users are told of one of the task's checkpoints.
func (t *Task) Describe(c Checkpoint) task.CheckpointInfo {
	info := task.CheckpointInfo{
		Number: c.Number, Time: time.Unix(c.At, 0).UTC(), Kind: cmp.Or(c.Kind, task.CheckpointUnknown),
		Clean: c.isClean(), Caught: c.Caught, Files: c.Files, Bytes: c.Bytes,
	}
	if rest, own := strings.CutPrefix(c.Key, t.DataPrefix()); own {
		_, _ = fmt.Sscanf(rest, "%d/", &info.Attempt) // the engine made the key
	}
	if c.Number == 0 {
		info.Time = t.Status.SubmittedAt
	}
	return info
}

// Commit is the holder offering a checkpoint.
type Commit struct {
	Launch int
	agentapi.Saved
}

func (in Commit) apply(s *step) error {
	m, err := s.hearHolder(in.Launch)
	if err != nil {
		return err
	}
	return s.commit(m, in.Saved)
}

func (s *step) commit(m *Machine, saved agentapi.Saved) error {
	key := fmt.Sprintf("%s%d/0", s.AttemptPrefix(m.Attempt), saved.Save)
	head := ""
	if len(s.Checkpoints) > 0 {
		head = s.Checkpoints[0].Key
	}
	if key == head {
		return nil
	}
	// Pruning relies on both: only the parent's packs are shared, and the objects of
	// a save up to m.Save that nothing names are garbage.
	if m.StartedAt.IsZero() || saved.Parent != head || saved.Save <= m.Save {
		return ErrOutOfTurn
	}
	c := Checkpoint{
		Key: key, SHA256: saved.SHA256, Work: s.measure(m, saved), Bytes: max(saved.Bytes, 0), Files: max(saved.Files, 0), Kind: saved.Kind,
	}
	for _, name := range saved.Caught[:min(len(saved.Caught), agentapi.MaxCaught)] {
		c.Caught = append(c.Caught, clipTo(name, maxCaughtBytes))
	}
	if saved.Save > m.Save+1 {
		s.madeGarbage()
	}
	s.addCheckpoint(c, isTrusted(m, saved))

	e := s.emit(task.EventCheckpointed, m, "checkpoint %d: %s, %s uploaded%s",
		s.Status.Checkpoints, english.Plural(saved.Files, "file", ""), humanize.IBytes(uint64(max(saved.Uploaded, 0))), remarksOn(c, saved))
	e.Checkpoint, e.Bytes, e.Repeats = new(s.Status.Checkpoints), saved.Uploaded, max(m.FailedSaves-1, 0)
	m.Save, m.FailedSaves, s.Losses = saved.Save, 0, 0
	s.answerRequests(saved.Request, s.Status.Checkpoints, "")
	s.noteInterval(m, saved)
	if len(saved.Abandoned) > 0 {
		s.warn(m, "these files may have been half written when a machine was taken away, and the script has not written them since: "+
			strings.Join(saved.Abandoned, ", ")+"; if it skips files that exist, write each under a temporary name and rename it")
	}
	if time.Duration(saved.Worked) >= agentapi.Probation {
		s.Rollback = nil
	}
	return nil
}

// maxCaughtBytes bounds a name in the task's record.
const maxCaughtBytes = 200

func remarksOn(c Checkpoint, saved agentapi.Saved) (remarks string) {
	if !c.isClean() {
		remarks += "; not clean: " + c.whyUnclean()
	}
	if saved.Warning != "" {
		remarks += "; " + saved.Warning
	}
	return remarks
}

func (c Checkpoint) whyUnclean() string {
	return strings.Join(c.Caught, ", ") + " may be half written"
}

// addCheckpoint makes c the newest, and lets go of those that need not be kept.
func (s *step) addCheckpoint(c Checkpoint, trusted bool) {
	s.Status.Checkpoints++
	s.Status.LastCheckpointAt = new(s.now)
	c.Number, c.At = s.Status.Checkpoints, s.now.Unix()
	if trusted {
		s.Trusted = c.Number
	}
	s.Checkpoints = slices.Concat([]Checkpoint{c}, s.Checkpoints)
	kept := s.worthKeeping()
	if len(kept) < len(s.Checkpoints) {
		s.madeGarbage()
	}
	s.Checkpoints = kept
}

// noteInterval tells of an interval that the agent has lengthened, and again each time that it has doubled.
func (s *step) noteInterval(m *Machine, saved agentapi.Saved) {
	if interval := time.Duration(saved.Interval); interval > 2*m.Interval {
		m.Interval = interval
		s.emit(task.EventCheckpointSlowed, m, "the script was paused for %s, so checkpoints are now about %s apart; to shorten the pause, exclude what need not be saved",
			describe(time.Duration(saved.Held)), describe(interval.Round(100*time.Millisecond)))
	}
}

// saveFailed gives an event to the first of a run of failures.
func (s *step) saveFailed(m *Machine, failure *agentapi.SaveFailure) {
	if failure == nil || m.Phase != Working {
		return
	}
	s.answerRequests(failure.Request, 0, failure.Message)
	if failure.Save <= m.Save {
		return
	}
	m.Save = failure.Save
	s.madeGarbage()
	if m.FailedSaves++; m.FailedSaves == 1 {
		s.emit(task.EventCheckpointFailed, m, "a checkpoint failed: %s", failure.Message)
	}
}

// Garbage tracks objects that no kept checkpoint may need.
type Garbage struct {
	// Made counts the occasions that may have left some, Pruned those dealt with.
	Made   int       `json:"made,omitempty"`
	Pruned int       `json:"pruned,omitempty"`
	NextAt time.Time `json:"next_at,omitzero"`
}

// madeGarbage lets some gather, since each pruning costs requests.
func (s *step) madeGarbage() {
	if s.Garbage.Made == s.Garbage.Pruned && !s.Status.State.Final() {
		s.Garbage.NextAt = s.now.Add(s.timing.Prune)
	}
	s.Garbage.Made++
}

func (t *Task) needsTidying() bool {
	return t.Garbage.Made > t.Garbage.Pruned || t.Origin.HasSecrets && t.Status.State.Final()
}

// TidyDue reports whether Tidy is owed now.
func (t *Task) TidyDue(now time.Time) bool { return t.needsTidying() && !t.Garbage.NextAt.After(now) }

// Settled reports whether a data object belongs to a save that can no longer be
// committed. If no kept checkpoint names it, then none ever will, so this stays
// true however old t is.
func (t *Task) Settled(key string) bool {
	rest, ok := strings.CutPrefix(key, t.DataPrefix())
	if !ok {
		return true // the upload, which was whole before the task began
	}
	var attempt, save int
	if _, err := fmt.Sscanf(rest, "%d/%d/", &attempt, &save); err != nil {
		return false
	}
	holder := t.Holder()
	return t.AttemptOver(attempt) || holder != nil && holder.Attempt == attempt && save <= holder.Save
}

// Tidied answers Tidy.
type Tidied struct {
	// Made is Garbage.Made of the state that was pruned for.
	Made           int
	SecretsDeleted bool
	Failed         bool
}

func (in Tidied) apply(s *step) error {
	s.Origin.HasSecrets = s.Origin.HasSecrets && !in.SecretsDeleted
	if !in.Failed {
		s.Garbage.Pruned = max(s.Garbage.Pruned, in.Made)
	}
	if in.Failed || !s.Status.State.Final() {
		s.Garbage.NextAt = s.now.Add(s.timing.Prune)
	}
	return nil
}
