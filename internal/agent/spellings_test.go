package agent

import (
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestASecretIsMaskedHoweverRealShellsQuoteIt(t *testing.T) {
	t.Parallel()
	const script = `(set -x; : "$S" "key=$S"; T=$S) 2>&1; export -p | grep -A9 -a ' S='; ` +
		`set | grep -A9 -a '^S='; [ -z "$BASH" ] || printf '%q\n' "$S"`
	awkward := rapid.StringOfN(rapid.RuneFrom([]rune("'\"$`\\ !#~=:,*&;({[^é☃\t\n\x01\x1b")), 1, 4, -1)
	Property(t, func(t *rapid.T) {
		secret := awkward.Draw(t, "start") + "XYZ" + awkward.Draw(t, "middle") + "XYZ" + awkward.Draw(t, "end")
		shell := exec.Command(rapid.SampledFrom([]string{"bash", "sh"}).Draw(t, "shell"), "-c", script)
		shell.Env = []string{
			"S=" + secret, "PATH=/usr/bin:/bin",
			"LC_ALL=" + rapid.SampledFrom([]string{"C", "C.UTF-8"}).Draw(t, "locale"),
		}
		printed := Must(shell.Output())
		Contains(t, string(printed), "XYZ")
		if masked := string(newMasker([]string{secret}).write(printed, true)); strings.Contains(masked, "XYZ") {
			t.Fatalf("the secret %q shows in:\n%s", secret, masked)
		}
	})
}

func TestTheLongValuesOfAJSONSecretAreMasked(t *testing.T) {
	const secret = `{"type": "service_account", "password": "hunter2!x", ` +
		`"more": [{"pem": "FIRST-LINE-OF-IT\nSECOND\u002dLINE\n"}], "url": "https:\/\/user:word@host"}`
	for text, want := range map[string]string{
		"a service_account":             "a service_account",
		"login hunter2!x":               "login ***",
		"SECOND-LINE FIRST-LINE-OF-IT":  "*** ***",
		`FIRST-LINE-OF-IT\nSECOND-LINE`: "***",
		"https://user:word@host":        "***",
		`https:\/\/user:word@host`:      "***",
	} {
		Equal(t, string(newMasker([]string{secret}).write([]byte(text), true)), want)
	}
}
