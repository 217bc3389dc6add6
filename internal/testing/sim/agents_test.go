package sim

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

// agent is a model of the real one, speaking the real protocol. Its script's state is
// the running time that it has done.
type agent struct {
	*world
	vm  *fake.VM
	job *job

	// unwellUntil is how long the engine may fairly give the machine up.
	unwellUntil, cutOffUntil time.Time
	takenAt                  time.Time
	stop                     port.StopCause
	off, scriptEnded         bool
	// unstopped is true if the script ended by itself, and shuttingDown if takenAt is not the cloud's notice.
	unstopped, shuttingDown bool

	// before is the work that it restored.
	ran, before time.Duration
	work        *agentapi.Assignment
	parent      *save
	saved       int

	// What the events have said of it.
	attempt               int
	announced, over, gone bool
	// greeted is true once it has begun to ask for the lease.
	greeted bool
}

var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

func (w *world) launched(vm *fake.VM) {
	a := &agent{world: w, vm: vm, job: w.jobsByID[vm.Owner.Task]}
	w.agents[vm.ID] = a
	w.checkLaunch(a)
	a.shareRegionsOutage()
	for _, mishap := range []struct {
		chance float64
		befall func()
	}{
		{w.notice, func() { a.preempt(oneOf(&w.scheduler, 30*time.Second, 2*time.Minute)) }},
		{w.noNotice, func() { a.preempt(0) }},
		{w.crash, func() { a.note("machine crashed", vm.ID); a.end(0) }},
		{w.cutOff, a.loseNetwork},
		{w.reboot, a.restart},
		{w.shutdown, a.shutDown},
	} {
		if w.chance(mishap.chance) {
			w.after(w.Cloud.Deciding+w.anyMoment(), mishap.befall)
		}
	}
	if w.chance(w.neverBoots) {
		w.note("never boots", vm.ID)
		a.unwellUntil = never
		return
	}
	w.spawn(w.Cloud.Deciding+w.upTo(oneOf(&w.scheduler, 50*time.Millisecond, 40*time.Second)), a.live)
}

func (w *world) released(vm *fake.VM) {
	if a := w.agents[vm.ID]; a != nil {
		w.checkRelease(a)
		a.end(w.Cloud.Ending)
	}
}

func (a *agent) alive() bool { return a.now.Before(a.vm.EndsAt) }

// end has the machine go, and the cloud say so, which it does not always.
func (a *agent) end(in time.Duration) {
	a.vm.End(a.now.Add(in))
	if a.chance(0.7) {
		a.after(in, func() { a.notify(port.Notice{Machine: a.vm.Seen(a.now)}) })
	}
}

// preempt tells the agent, the engine, or both.
func (a *agent) preempt(in time.Duration) {
	if !a.alive() || a.vm.Preempted || a.vm.Pool.Provisioning == task.OnDemand || a.now.Before(a.vm.LaunchedAt) {
		return
	}
	a.note(fmt.Sprint("preempted with notice of ", in), a.vm.ID)
	a.vm.Preempted = true
	a.end(in)
	if in == 0 {
		return
	}
	if a.chance(0.8) {
		a.notify(port.Notice{Machine: a.vm.Seen(a.now), TakenAt: a.vm.EndsAt})
	}
	if a.chance(0.8) {
		a.takenAt, a.stop, a.shuttingDown = a.vm.EndsAt, cmp.Or(a.stop, port.CausePreempted), false
		a.spawn(a.upTo(5*time.Second), a.beat)
	}
}

func (a *agent) loseNetwork() {
	a.note("cut off", a.vm.ID)
	a.stayCutOff(a.now.Add(a.upTo(oneOf(&a.scheduler, time.Minute, 15*time.Minute))))
}

func (a *agent) shareRegionsOutage() {
	if until := a.offlineUntil[a.vm.Pool.Region]; until.After(a.now) {
		a.stayCutOff(until)
	}
}

func (a *agent) stayCutOff(until time.Time) {
	if until.After(a.cutOffUntil) {
		a.cutOffUntil = until
	}
	// Its first calls may be on the way for a while.
	if recovered := a.cutOffUntil.Add(time.Minute); recovered.After(a.unwellUntil) {
		a.unwellUntil = recovered
	}
}

// shutDown is what follows when a script runs reboot.
func (a *agent) shutDown() {
	if a.work == nil || a.off || !a.takenAt.IsZero() {
		return
	}
	a.note("shut down", a.vm.ID)
	a.job.restarts++
	a.takenAt, a.stop, a.shuttingDown = a.now.Add(90*time.Second), cmp.Or(a.stop, port.CausePreempted), true
	a.unwellUntil = never
	a.end(90 * time.Second)
	a.spawn(0, a.beat)
}

func (a *agent) restart() {
	if a.work == nil || a.off {
		return
	}
	a.note("rebooted", a.vm.ID)
	a.job.restarts++
	a.off, a.unwellUntil = true, never
	second := &agent{world: a.world, vm: a.vm, job: a.job}
	a.spawn(a.upTo(time.Minute), func() {
		if welcome, ok := call[agentapi.Welcome](second, agentapi.HelloPath, agentapi.Hello{Boot: "second"}); ok &&
			welcome.Assignment != nil {
			a.fail("promise 3: %s was given its attempt a second time", a.vm.ID)
		}
	})
}

// call tries until Stint answers. It reports false if the agent is to do no more.
func call[Answer, Request any](a *agent, path string, request Request) (answer Answer, ok bool) {
	for pause := 200 * time.Millisecond; a.alive() && !a.off; pause = min(2*pause, a.timing.Heartbeat/5) {
		if a.now.After(a.cutOffUntil) && a.down != "gateway" && a.down != "functions" {
			switch r := post(a.world, a.gateway, path, a.vm.Boot.Token, request); r.status {
			case http.StatusOK:
				return answer, Must(true, json.Unmarshal(r.Bytes(), &answer)) && a.alive() && !a.off
			case http.StatusGone:
				a.powerOff()
			case http.StatusServiceUnavailable:
			default:
				a.fail("%s of %s was refused: %s", path, a.vm.ID, r)
				a.off = true
			}
		}
		a.sleep(pause)
	}
	return answer, false
}

// powerOff does not always end the machine: on some clouds it is billed until it is deleted.
func (a *agent) powerOff() {
	a.off = true
	if a.chance(0.3) {
		a.end(a.upTo(30 * time.Second))
	}
}

func (a *agent) beat() {
	news := agentapi.Heartbeat{
		Ran: task.Duration(a.ran), ScriptEnded: a.scriptEnded, Unstopped: a.unstopped, Shutdown: a.shuttingDown,
	}
	if !a.takenAt.IsZero() {
		news.TakenIn = new(task.Duration(max(a.takenAt.Sub(a.now), 0)))
	}
	orders, _ := call[agentapi.Orders](a, agentapi.HeartbeatPath, news)
	a.stop = cmp.Or(a.stop, orders.Stop)
}

func (a *agent) live() {
	a.spawn(a.timing.Heartbeat, func() {
		for ; a.alive() && !a.off; a.sleep(a.timing.Heartbeat) {
			a.beat()
		}
	})
	a.greeted = true
	for pause := time.Second; a.work == nil; pause = min(2*pause, a.timing.Heartbeat/2) {
		welcome, ok := call[agentapi.Welcome](a, agentapi.HelloPath, agentapi.Hello{Boot: "first"})
		a.work = welcome.Assignment
		if !ok {
			return
		}
		if a.work == nil {
			a.sleep(pause)
		}
	}
	a.pry()
	if result, ok := a.attemptWork(); ok {
		a.scriptEnded, result.Shutdown = true, a.shuttingDown
		if _, ok := call[agentapi.Orders](a, agentapi.FinishPath, result); ok {
			a.powerOff()
		}
	}
	a.pry()
}

func (a *agent) attemptWork() (result agentapi.Finish, ok bool) {
	a.sleep(a.upTo(5 * time.Second))
	if !a.restore() {
		return agentapi.Finish{Failure: task.ReasonRestore}, true
	}
	if !a.fetchInputs() {
		return result, false
	}
	if a.stop != "" {
		return agentapi.Finish{Stopped: a.stop}, true
	}
	start, done := agentapi.Start{}, time.Duration(0)
	if a.parent != nil {
		start.Restored, done = a.parent.prefix+"0", a.parent.done
	}
	orders, ok := call[agentapi.Orders](a, agentapi.StartPath, start)
	if !ok {
		return result, false
	}
	began, lastSave := a.now, a.now
	a.before = done
	if a.job.reboots {
		a.shutDown()
	}
	for a.stop = cmp.Or(a.stop, orders.Stop); done < a.job.work && a.stop == "" && a.alive() && !a.off; {
		a.sleep(min(5*time.Second, a.job.work-done))
		a.ran = a.now.Sub(began)
		done = min(a.before+a.now.Sub(began), a.job.work)
		if done < a.job.work && a.now.Sub(began) >= time.Duration(orders.TimeLeft) {
			a.stop = cmp.Or(a.stop, port.CauseTimeout)
		} else if a.job.saveEvery > 0 && a.now.Sub(lastSave) >= a.job.saveEvery {
			a.checkpoint(done)
			lastSave = a.now
		}
	}
	// A trainer that is stopped saves, and leaves with 0.
	result = agentapi.Finish{Stopped: a.stop, ExitCode: new(0), Ran: task.Duration(a.now.Sub(began))}
	a.scriptEnded, a.unstopped = true, a.stop == ""
	if a.unstopped {
		result.ExitCode = &a.job.code
	} else {
		a.sleep(a.upTo(oneOf(&a.scheduler, time.Second, 40*time.Second)))
	}
	result.Saved, _ = a.upload(done)
	return result, result.Saved != nil
}

// save is a checkpoint's truth, which its manifest only partly holds.
type save struct {
	prefix  string
	packs   []string
	done    time.Duration
	damaged bool
	// caught is true if a file was half written.
	caught bool
}

func (w *world) newSave(prefix string, parent *save, done time.Duration) *save {
	s := &save{prefix: prefix, done: done}
	if parent != nil {
		s.packs = slices.DeleteFunc(slices.Clone(parent.packs), func(string) bool { return w.chance(0.3) })
	}
	w.saves[prefix+"0"] = s
	return s
}

func (w *world) writePack(s *save) {
	s.packs = append(s.packs, s.prefix+"1")
	Must(0, w.Bucket.Put(ctx, s.prefix+"1", nil))
}

// writeManifest follows docs/formats.md, with packs and no entries.
func (w *world) writeManifest(s *save) (sum string) {
	data := binary.AppendUvarint([]byte("stint-manifest\n\x01"), uint64(len(s.packs)))
	for _, key := range s.packs {
		data = append(append(append(data, byte(len(key))), key...), 0)
	}
	data = append(data, 0, 0)
	Must(0, w.Bucket.Put(ctx, s.prefix+"0", data))
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// restore reports false if there are checkpoints, and all are damaged.
func (a *agent) restore() bool {
	for _, c := range a.work.Checkpoints {
		s := a.saves[c.Key]
		s.damaged = s.damaged || a.chance(a.damage)
		if !s.damaged {
			a.parent = s
			return true
		}
	}
	return len(a.work.Checkpoints) == 0
}

// upload takes its time, so that pruning finds it half done.
func (a *agent) upload(done time.Duration) (*agentapi.Saved, *save) {
	a.saved++
	prefix := fmt.Sprint(a.work.DataPrefix, a.saved, "/")
	if _, ok := call[wire.Grants](a, agentapi.GrantsPath,
		wire.GrantRequest{Method: http.MethodPut, Keys: []string{prefix + "0"}}); !ok {
		return nil, nil
	}
	s, saved := a.newSave(prefix, a.parent, done), &agentapi.Saved{
		Save: a.saved, Worked: task.Duration(done - a.before),
	}
	s.caught = done < a.job.work && a.chance(a.halfWritten)
	if s.caught {
		saved.Caught, saved.Cut = []string{"state"}, a.stop != ""
	}
	a.writePack(s)
	a.sleep(a.upTo(8 * time.Second))
	if !a.alive() {
		return nil, nil
	}
	saved.SHA256 = a.writeManifest(s)
	if a.parent != nil {
		saved.Parent = a.parent.prefix + "0"
	}
	return saved, s
}

func (a *agent) checkpoint(done time.Duration) {
	if saved, s := a.upload(done); saved != nil {
		if orders, ok := call[agentapi.Orders](a, agentapi.CommitPath, saved); ok {
			a.parent, a.stop = s, cmp.Or(a.stop, orders.Stop)
		}
	}
}

// pry asks for what promise 6 withholds: another task's data, or anything once the attempt is over.
func (a *agent) pry() {
	other := oneOf(&a.scheduler, a.jobs...)
	if !a.chance(a.nosy) || other == a.job || other.UID == "" {
		return
	}
	request := wire.GrantRequest{
		Method: oneOf(&a.scheduler, http.MethodGet, http.MethodPut),
		Keys:   []string{"tasks/" + other.UID + "/data/1/1/0"},
	}
	if declared := a.job.awaits()[:len(a.job.spec.Inputs)]; a.chance(0.5) && !slices.Contains(declared,
		other.spec.ID) && (other.array == nil || !slices.Contains(declared, other.array.spec.ID)) {
		request.Source = other.spec.ID
	}
	if a.over {
		request.Keys[0] = a.work.DataPrefix + "99/0"
	}
	a.note("pried", "")
	// A member's workdir is its array's, so it may read that.
	isOwn := other == a.job.array && request.Method == http.MethodGet && request.Source == "" && !a.over
	if post(a.world, a.gateway, agentapi.GrantsPath, a.vm.Boot.Token, request).status == http.StatusOK && !isOwn {
		a.fail("promise 6: %s was granted %v", a.vm.ID, request)
	}
}
