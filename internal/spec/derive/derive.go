// Package derive works out what follows from a spec: its secrets
// and remotes, the tasks that it waits for, and its members.
package derive

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stint-run/stint/shared/task"
)

// Remotes returns the places that a spec reads and writes, by their fields.
func Remotes(spec task.Spec) map[string]task.Remote {
	remotes := map[string]task.Remote{}
	for i, input := range spec.Inputs {
		remotes[InputField(i)] = input.From
	}
	if spec.Publish != nil {
		remotes["publish"] = *spec.Publish
	}
	return remotes
}

// IsFolder reports whether a remote is on the machine itself.
func IsFolder(r task.Remote) bool { return r.Type == "local" || strings.HasPrefix(r.URL, "file:") }

// InputField names an input's source in a spec.
func InputField(index int) string { return fmt.Sprintf("inputs[%d].from", index) }

// OptionField names an option of the remote in a field.
func OptionField(remote, key string) string { return remote + ".options." + key }

var reference = regexp.MustCompile(`^(env:[A-Za-z_]\w*|(ssm|secretsmanager|gcp):[\w./+=@-]{1,512})$`)

// Secrets returns a spec's references to secrets, by name: a variable's, or an option's field.
func Secrets(spec task.Spec) map[string]string {
	all := map[string]string{}
	maps.Copy(all, spec.Secrets)
	for field, remote := range Remotes(spec) {
		for key, value := range remote.Options {
			if reference.MatchString(value) {
				all[OptionField(field, key)] = value
			}
		}
	}
	return all
}

// SecretField returns the field of one of a spec's Secrets.
func SecretField(name string) string {
	if strings.Contains(name, ".") {
		return name
	}
	return "secrets." + name
}

// FromClient reports whether a reference is to a secret that the client hands over.
func FromClient(reference string) bool { return strings.HasPrefix(reference, "env:") }

// ClientSecrets returns the names of a spec's secrets that the client hands over, sorted.
func ClientSecrets(spec task.Spec) []string {
	all := Secrets(spec)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return !FromClient(all[name]) })
}

// SourceTask returns the id of the task whose outputs an input is, if it is that.
func SourceTask(input task.Input) (string, bool) { return strings.CutPrefix(input.From.URL, "task:") }

// SourceTasks returns the ids of the tasks whose outputs are a spec's inputs.
func SourceTasks(spec task.Spec) (ids []string) {
	for _, input := range spec.Inputs {
		if id, isTask := SourceTask(input); isTask {
			ids = append(ids, id)
		}
	}
	return ids
}

// VariesByMember reports whether an input of an array names another task for each member.
func VariesByMember(input task.Input) bool {
	id, isTask := SourceTask(input)
	return isTask && strings.Contains(id, "${")
}

// Awaited returns the ids that must succeed before a task, sorted. Those that differ
// between an array's members are left to the members.
func Awaited(spec task.Spec) []string {
	ids := slices.Clone(spec.After)
	for _, input := range spec.Inputs {
		if id, isTask := SourceTask(input); isTask && !VariesByMember(input) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// MemberID names a member of an array.
func MemberID(parent string, index int) string { return parent + "-" + strconv.Itoa(index) }

// SplitMemberID undoes MemberID, for an id of that shape.
func SplitMemberID(id string) (parent string, index int, ok bool) {
	at := strings.LastIndex(id, "-")
	index, err := strconv.Atoi(id[at+1:])
	parent = id[:max(at, 0)]
	return parent, index, err == nil && task.ValidID(parent) && MemberID(parent, index) == id
}

// Member returns the spec of an array's member: with its own id and variables, and those put into its paths.
func Member(spec task.Spec, index int) task.Spec {
	own, rest := map[string]string{"STINT_ARRAY_INDEX": strconv.Itoa(index)}, index
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(spec.Array.Matrix))) {
		values := spec.Array.Matrix[name]
		own[name], rest = values[rest%len(values)], rest/len(values)
	}
	var pairs []string
	for name, value := range own {
		pairs = append(pairs, "${"+name+"}", value)
	}
	expand := strings.NewReplacer(pairs...).Replace
	spec.ID, spec.Array, spec.Inputs = MemberID(spec.ID, index), nil, slices.Clone(spec.Inputs)
	for i := range spec.Inputs {
		in := &spec.Inputs[i]
		in.From.URL, in.From.Path, in.To = expand(in.From.URL), expand(in.From.Path), expand(in.To)
	}
	if to := spec.Publish; to != nil {
		spec.Publish = &task.Remote{URL: expand(to.URL), Type: to.Type, Path: expand(to.Path), Options: to.Options}
	}
	delete(own, "STINT_ARRAY_INDEX") // no spec may set it
	maps.Copy(own, spec.Env)
	spec.Env = own
	return spec
}
