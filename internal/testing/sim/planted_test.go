//go:build planted

package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

// bug is an edit of one of the orchestrator's files, and what the checker must then say.
type bug struct {
	file string
	// edits holds pairs of old and new text.
	edits   []string
	verdict string
}

const lifecycle = "internal/lifecycle/"

var bugs = map[string]bug{
	"no lease check": {lifecycle + "lease.go", []string{
		"if m.Phase == Releasing {\n\t\treturn nil, ErrOver", "if false {\n\t\treturn nil, ErrOver",
		"err == nil && m.Phase != Working", "false",
	}, "promise 3"},
	"the lease moves while it is held": {lifecycle + "lease.go", []string{
		"if m.Phase == Ready && s.Holder() == nil {", "if m.Phase == Ready {\nif holder := s.Holder(); holder != nil {\ns.release(holder)\n}",
	}, "promise 3"},
	"a rebooted machine starts again": {lifecycle + "lease.go", []string{`m.Boot != "" && m.Boot != in.Boot`, "false"}, "a second time"},
	"acknowledge before the commit":   {"intake.go", []string{"default:\n\t\treturn err", "default:\n\t\treturn nil"}, "is no task"},
	"dead letters are left":           {"sweep.go", []string{"s.deadLetters(ctx, u.d.Intake, u.Intake)", ""}, "is no task"},
	"the sweep wakes nobody":          {"sweep.go", []string{"return s.wake(ctx, id, v.task.WakeAt)", "return nil"}, "promise [12]"},
	"the sweep trusts a failed read":  {"sweep.go", []string{"if ignoreNotFound(err) != nil {\n\t\t\ts.note(err)", "if false {\n\t\t\ts.note(err)"}, "healthy machine"},
	"a new token on retry":            {"drive.go", []string{"Owner: ref.Owner,", "Owner: port.Owner{Task: ref.Owner.Task, UID: ref.Owner.UID, Launch: m.Launch + 100*m.Tries},"}, "promise 2"},
	"a new request on retry":          {"drive.go", []string{"StopAt: m.StopAt", "StopAt: m.StopAt.Add(v.now().Sub(m.AskedAt))"}, "two different requests"},
	"released without the cloud's word": {"drive.go", []string{
		"return v.inspect(ctx, action.Machine), nil\n\tcase lifecycle.Inspect",
		"return lifecycle.Observed{Launch: action.Machine.Launch, Machine: port.Machine{State: port.Ended}}, nil\n\tcase lifecycle.Inspect",
	}, "promise 2"},
	`"not found" is believed at once`: {lifecycle + "watch.go", []string{" && !m.SettleAt.After(in.AskedAt)", ""}, "promise 2|healthy machine"},
	"the gateway is not probed":       {"drive.go", []string{"v.d.ProbeGateway(ctx) == nil", "true"}, "healthy machine"},
	"a conflict counts as a commit":   {"engine.go", []string{"if err == nil {\n\t\t\treturn out.Refusal", "if err == nil || errors.Is(err, port.ErrConflict) {\n\t\t\treturn out.Refusal"}, "promise|was refused|healthy machine"},
	"an event is not committed":       {"engine.go", []string{"range out.Events {", "range out.Events[:min(2, len(out.Events))] {"}, "promise 5"},
	"pruning takes a save under way":  {"tidy.go", []string{" || !v.task.Settled(key)", ""}, "promise 4"},
	"pruning forgets shared packs":    {"tidy.go", []string{"append(packs, kept.Key)", "append(packs[len(packs)-1:], kept.Key)"}, "promise 4"},
	"exit 0 after SIGTERM is success": {lifecycle + "end.go", []string{`succeeded := in.Stopped == "" && `, "succeeded := "}, "ended as succeeded"},
	"success overtakes a cancel":      {lifecycle + "end.go", []string{"case s.Ending == task.ReasonCancelled:\n\tcase succeeded:", "case succeeded:"}, "was cancelled"},
	"a late cancel reopens a task": {lifecycle + "end.go", []string{
		"\ts.stop(task.ReasonCancelled)", "\tif s.Status.State == task.StateSucceeded {\ns.Status.State = task.StateRunning\n}\ns.stop(task.ReasonCancelled)",
	}, "promise [15]"},
	"a machine's stop time ignores the budget": {lifecycle + "place.go", []string{"s.capByBudget(&m)", ""}, "its budget was"},
	"a move breaks before it makes":            {lifecycle + "launch.go", []string{"s.supersede(m)", "s.supersede(m)\nif holder := s.steady(); holder != nil {\ns.takeOver(m, holder)\n}"}, "before the next machine had booted|healthy machine"},
	"failed news counts as told":               {"drive.go", []string{"Failed: err != nil", "Failed: false"}, "never announced"},
	"a full quota admits":                      {lifecycle + "quota.go", []string{`room.Obstacle(idle, admission.SlotOf(o.Pool)) == ""`, "true"}, "was passed"},
	"a task that has ended keeps its slot":     {lifecycle + "end.go", []string{"Waiters.Owed = nil, nil,", "Waiters.Owed = s.Slot, nil,"}, "leaked a slot|long after"},
	"waiters are not told":                     {lifecycle + "end.go", []string{"Awaits{}, true", "Awaits{}, false"}, "long after"},
	"every member has the whole budget":        {lifecycle + "share.go", []string{"free / float64(min(s.places(), s.affordable()))", "s.Rules.Budget", "return int(min(max(t.free(), 0)/max(a.Need, leastShare), float64(a.Size)))", "return a.Size"}, "its budget was"},
	"grants for any key":                       {"grants.go", []string{"return ok && keyTail.MatchString(tail)", `return ok || tail != ""`}, "promise 6"},
}

// TestPlantedBugsAreCaught builds the simulation with each bug laid over the source.
func TestPlantedBugsAreCaught(t *testing.T) {
	for name, b := range bugs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path, dir := Must(filepath.Abs("../../../orchestrator/"+b.file)), t.TempDir()
			source := string(Must(os.ReadFile(path)))
			for i := 0; i < len(b.edits); i += 2 {
				if strings.Count(source, b.edits[i]) != 1 {
					t.Fatalf("%s no longer has %q just once", b.file, b.edits[i])
				}
				source = strings.Replace(source, b.edits[i], b.edits[i+1], 1)
			}
			overlay := Must(json.Marshal(map[string]map[string]string{"Replace": {path: dir + "/bug.go"}}))
			WriteFiles(t, dir, map[string]string{"bug.go": source, "overlay.json": string(overlay)})
			out, _ := exec.Command("go", "test", "-overlay", dir+"/overlay.json", "-vet=off", "-run", "TestPromises", ".", "-tasks", "20000").CombinedOutput()
			caught := regexp.MustCompile(`seed \d+: at [\d:.]+: (.*)`).FindSubmatch(out)
			if caught == nil || !regexp.MustCompile(b.verdict).Match(caught[1]) {
				t.Fatalf("not caught as %q:\n%.1500s", b.verdict, out)
			}
			t.Logf("%s", caught[0])
		})
	}
}
