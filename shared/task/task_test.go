package task

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"golang.org/x/text/encoding/unicode"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

const fullJSON = `{
	"$schema": "schema.json",
	"id": "a.b_c-1", "name": "café ☕ \ud83d\ude00", "labels": {"team": "é", "n": 1},
	"script": "echo a\/b\n\tls <x >y\n", "startup_script_base64": "ZWNo\nbyBoaQ",
	"env": {"LR": 1.10, "BIG": 1e3, "ON": true, "GONE": null}, "secrets": {"K": "env:K"},
	"workdir": "my data", "exclude": ["*.tmp"], "outputs": ["out"],
	"machine": {"gpu": "L4", "memory": "32GiB"}, "disk": "200 GB", "container": null, "array": null,
	"region": "us-west-2", "zone": ["us-west-2a"],
	"scheduling": {"provisioning": "on_demand", "automatic_restart": false, "max_price": 0.5},
	"timeout": "1d12h", "retry": {"max": 2, "on_exit_codes": [75]},
	"checkpoint": {"every": "never", "grace": 0}
}`

const fullYAML = `# a comment
id: a.b_c-1
name: café ☕ 😀
labels: {team: é, n: 1}
script: |
  echo a/b
  	ls <x >y
startup_script_base64: "ZWNo\nbyBoaQ"
env:
  <<: {LR: 1.10, BIG: overridden}
  BIG: 1e3
  ON: true
  GONE:
secrets: {K: "env:K"}
workdir: my data
exclude: ["*.tmp"]
outputs: [out]
machine: {gpu: L4, memory: 32GiB}
disk: 200 GB
region: us-west-2
zone: [us-west-2a]
scheduling: {provisioning: on_demand, automatic_restart: false, max_price: 0.5}
timeout: 129600
retry: {max: 2, on_exit_codes: [75]}
checkpoint: {every: never, grace: 0s}
`

var full = Spec{
	ID: "a.b_c-1", Name: "café ☕ 😀", Labels: map[string]string{"team": "é", "n": "1"},
	Script: "echo a/b\n\tls <x >y\n", StartupScriptBase64: "ZWNo\nbyBoaQ",
	Env: map[string]string{"LR": "1.10", "BIG": "1e3", "ON": "true"}, Secrets: map[string]string{"K": "env:K"},
	Workdir: "my data", Exclude: []string{"*.tmp"}, Outputs: []string{"out"},
	Machine: Machine{GPU: "L4", Memory: 32 << 30}, Disk: 200e9, Region: []string{"us-west-2"},
	Zone:       []string{"us-west-2a"},
	Scheduling: Scheduling{Provisioning: OnDemand, AutomaticRestart: new(false), MaxPrice: new(0.5)},
	Timeout:    Duration(36 * time.Hour), Retry: Retry{2, []int{75}},
	Checkpoint: Checkpoint{Every: Never, Grace: new(Duration(0))},
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string { return Must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)) }
	}
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	for name, save := range map[string]func(string) string{
		"as it is":    func(s string) string { return s },
		"BOM":         func(s string) string { return "\uFEFF" + s },
		"CRLF":        crlf,
		"blank lines": func(s string) string { return "\n\n" + s + "\n\n" },
		"PowerShell":  func(s string) string { return utf16(unicode.LittleEndian)(crlf(s)) },
		"UTF-16 BE":   utf16(unicode.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			Equal(t, Must(Parse([]byte(save(fullJSON)))), full)
			Equal(t, Must(Parse([]byte(save(fullYAML)))), full)
		})
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		``:                                    "it is empty",
		`"text"`:                              "must be an object, not text",
		`{}`:                                  "line 1: script: is required",
		`{"script": " \n"}`:                   "script: is required and must not be empty",
		`{"script": 5}`:                       "line 1: script: must be text, not a number",
		`{"script": "a", "script_file": "b"}`: "only one of script and script_file",
		`{"script_base64": "echo hi!"}`:       "script_base64: is not base64",
		"{\"script\": \"a\",\n\"script\": \"b\"}": "line 2: script: repeated key",
		"{\"script\": \"a\",\n}":                  "line 2: invalid JSON: invalid character '}' looking for beginning of object key string (remove the comma",
		"{\"script\": \"a\" // why\n}":            "JSON has no comments",
		`{"script": "a"} x`:                       "invalid JSON",
		`{"script": "a"}}`:                        "invalid JSON",
		"script: a\nname: caf\xe9":                "line 2: this is not UTF-8",
		"env:\n\tA: b":                            "spaces, not tabs",
		"script: a\nexclude:\n- !keep":            "line 3: YAML reads !keep as a tag",
		"script: a\n---\nscript: b":               "there are 2 tasks",
		"script: echo a: b":                       `line 1: invalid YAML: mapping values are not allowed in this context (text that has ": "`,
		"{ // why\n\"script\": \"a\"}":            "JSON has no comments",
		"```yaml\nscript: a\n```":                 "remove the ``` lines",
		"name:\u00a0a\nscript: a":                 "no-break spaces",
		`{"script": "a\u0000"}`:                   "use script_base64",
		"script: &a [*a]":                         "nesting",

		"script: a\ntimout: 1":                       `line 2: timout: unknown field; did you mean "timeout"?`,
		"script: a\nbudget: 1":                       `did you mean "budget_usd"?`,
		"script: a\nretry:\n  Max: 1":                `line 3: retry.Max: unknown field; did you mean "max"?`,
		"script: a\ntimeout: 5 minutes":              `timeout: "5 minutes" is not a duration`,
		"script: a\ntimeout: 0":                      "timeout: must be above zero",
		"script: a\ntimeout: -1s":                    "timeout: -1s is negative",
		"script: a\ntimeout: 1e30":                   "ten years",
		"script: a\ncheckpoint: {every: 0}":          "checkpoint.every: must be above zero",
		"script: a\ndisk: 200":                       "disk: \"200\" is not a size with a unit",
		"script: a\nid: a/b":                         "id: \"a/b\" must be",
		"script: a\nid: ..":                          "id: \"..\" must be",
		"script: a\noutputs: [a/../../b]":            "outputs[0]: \"a/../../b\" must be a relative path",
		"script: a\nexclude: ['[']":                  "exclude[0]",
		"script: a\nenv: {A=B: c}":                   "env.A=B: a variable's name",
		"script: a\nenv: {STINT_ZONE: c}":            "env.STINT_ZONE: is set by Stint",
		"script: a\nenv: {A: [1]}":                   "env.A: must be text, not a list",
		"script: a\nsecrets: {K: 'ssm:arn:aws:x'}":   "secrets.K: ssm: must be followed by a name",
		"script: a\nretry: {max: 1.5}":               "retry.max: must be a whole number",
		"script: a\nretry: {on_exit_codes: [1]}":     "retry.max: is needed",
		"script: a\nregion: a, b":                    "give several as a list",
		"script: a\nscheduling: {provisioning: spt}": `did you mean "spot"?`,

		"script: a\ndeadline: 2030-01-31":                       "nor a time with its zone",
		"script: a\ndeadline: 0":                                "deadline: \"0\" is neither",
		"script: a\nestimate: 0":                                "estimate: must be above zero",
		"script: a\nbudget_usd: 0":                              "budget_usd: must be above zero",
		"script: a\nscheduling: {automatic_restart: true}":      "scheduling.automatic_restart: true can't be used with spot",
		"script: a\nscheduling: {on_host_maintenance: migrate}": "scheduling.on_host_maintenance: migrate can't be used with spot",
		"script: a\nscheduling: {fallback_after: 1m}":           "scheduling.fallback_after: is only for provisioning: auto",
	} {
		_, err := Parse([]byte(text))
		if _, ok := errors.AsType[*InvalidError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: the error is %v, want %q in it", text, err, want)
		}
	}
}

func TestADeadlineBringsAutoAndAnEstimateALongerTimeout(t *testing.T) {
	for fields, want := range map[string]string{
		"estimate: 48h\ndeadline: 60h":                   `{"provisioning":"auto"},"timeout":"96h","estimate":"48h","deadline":"60h"`,
		"deadline: 2030-01-31T20:00:00+02:00":            `{"provisioning":"auto"},"timeout":"24h","deadline":"2030-01-31T18:00:00Z"`,
		"scheduling: {provisioning: auto}":               `{"provisioning":"auto","fallback_after":"10m"}`,
		"deadline: 90\nscheduling: {provisioning: spot}": `{"provisioning":"spot"},"timeout":"24h","deadline":"1m30s"`,
	} {
		written := Must(Must(Parse([]byte("script: a\n" + fields))).WithDefaults().MarshalJSON())
		Contains(t, string(written), want)
		Equal(t, Must(Must(Parse(written)).WithDefaults().MarshalJSON()), written)
	}
}

func TestAllMistakesAreReportedOnceAndASecretIsNotRepeated(t *testing.T) {
	_, err := Parse([]byte("script: 'a'\ntimeout: soon\nsecrets:\n  K: hunter2\noutputs:\n  - ok\n  - /abs\n"))
	invalid, _ := errors.AsType[*InvalidError](err)
	var found []string
	for _, p := range invalid.Problems {
		found = append(found, fmt.Sprint(p.Line, " ", p.Field))
	}
	Equal(t, found, []string{"2 timeout", "4 secrets.K", "7 outputs[1]"})
	Equal(t, strings.Contains(err.Error(), "hunter2"), false)
}

func TestLimits(t *testing.T) {
	big := strings.Repeat("x", MaxBytes)
	laughs := "a0: &a0 [x, x]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for name, test := range map[string]struct{ text, want string }{
		"JSON":         {`{"script": "` + big + `"}`, "256 KiB"},
		"YAML":         {"script: " + big, "256 KiB"},
		"one of many":  {`[{"script": "a"}, {"script": "` + big + `"}]`, "256 KiB"},
		"as JSON":      {"script: a" + strings.Repeat(`"`, MaxBytes/2), "256 KiB"},
		"aliases":      {laughs, "256 KiB"},
		"file":         {strings.Repeat(big, 129), "32 MiB"},
		"JSON nesting": {`{"env":` + strings.Repeat("[", 100000), "nesting is deeper than the limit of 32"},
		"YAML nesting": {"env: " + strings.Repeat("[", 100000), "nesting is deeper than the limit of 32"},
		"brackets":     {strings.Repeat("[", 100000), "nesting is deeper than the limit of 32"},
	} {
		if _, err := ParseAll([]byte(test.text)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: the error is %.200v, want %q in it", name, err, test.want)
		}
	}
}

func TestManyTasksMayTogetherPassTheLimitOfOne(t *testing.T) {
	script := strings.Repeat("<", MaxBytes-100)
	one := `{"script": "` + script + `"}`
	for _, text := range []string{
		one + "\r\n\r\n" + one + "\n", "[" + one + ",\n" + one + "]",
		"---\nscript: " + script + "\n---\nscript: " + script + "\n---\n",
		"# list\n- script: " + script + "\n- script: " + script,
	} {
		specs := Must(ParseAll([]byte(text)))
		Equal(t, len(specs), 2)
		Equal(t, specs[1].Script, script)
	}
}

func TestShorthands(t *testing.T) {
	Equal(t, Must(Parse([]byte("{script: true, machine: m+t4}"))),
		Spec{Script: "true", Machine: Machine{Types: []string{"m+t4"}}})
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "2d": 48 * time.Hour, "0.5d": 12 * time.Hour,
		"0.1": 100 * time.Millisecond, "1ns": time.Millisecond,
	} {
		var d Duration
		OK(t, d.UnmarshalText([]byte(text)))
		Equal(t, time.Duration(d), want)
	}
}

func TestSchema(t *testing.T) {
	var schema jsonschema.Schema
	OK(t, json.Unmarshal(Must(Schema()), &schema))
	resolved := Must(schema.Resolve(nil))
	for text, valid := range map[string]bool{
		strings.Replace(fullJSON, `"array": null,`, "", 1): true,
		string(Must(json.Marshal(full.WithDefaults()))):    true,
		`{"script": "a", "after": "b", "array": {"matrix": {"A": [1, "x"]}}, "publish": "gs://b", "inputs": [{"from": {"type": "s3", "options": {"a": true}}, "to": "c"}]}`: true,
		`{"script": "a", "inputs": [{"from": "task:b"}]}`: false,
		`{"script": "a", "machine": ["s", "m"]}`:          true,
		`{"script_file": "a", "script": null}`:            true,
		`{}`:                                              false,
		`{"script": "a", "script_file": "b"}`:             false,
		`{"script": "a", "timout": 1}`:                    false,
		`{"script": "a", "timeout": "soon"}`:              false,
	} {
		var value any
		OK(t, json.Unmarshal([]byte(text), &value))
		if err := resolved.Validate(value); (err == nil) != valid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

// FuzzParse checks that whatever is accepted comes through the store unchanged.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{fullJSON, fullYAML, "script: a\nmachine: [s, m]", `[{"script": "a"}]`, "a: &a [*a]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := Parse(data)
		if err != nil {
			if invalid, ok := errors.AsType[*InvalidError](err); !ok || len(invalid.Problems) == 0 {
				t.Fatalf("an error that names no problem: %v", err)
			}
			return
		}
		stored := Must(spec.WithDefaults().MarshalJSON())
		var again Spec
		OK(t, json.Unmarshal(stored, &again))
		Equal(t, string(Must(again.MarshalJSON())), string(stored))
	})
}
