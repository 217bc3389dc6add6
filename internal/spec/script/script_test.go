package script

import (
	"os/exec"
	"strings"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestBody(t *testing.T) {
	for _, test := range []struct{ text, encoded, want string }{
		{text: "\uFEFF#!/bin/sh\r\nls\r\n", want: "#!/bin/sh\nls\n"},
		{text: "bHM=", want: "bHM="}, // never decoded by guess
		{encoded: "bH\r\n M=", want: "ls"},
		{encoded: "bHM", want: "ls"},
		{encoded: "//5sAHMADQAKAA==", want: "ls\n"}, // UTF-16
		{encoded: "AA0K/w==", want: "\x00\r\n\xff"}, // binary
		{encoded: "6Q0K", want: "\xe9\n"},           // Latin-1
	} {
		Equal(t, string(Must(Body(test.text, test.encoded))), test.want)
	}
}

func TestCommand(t *testing.T) {
	Equal(t, Command([]byte("ls"), "p"), []string{"bash", "-e", "p"})
	Equal(t, Command([]byte("#!/bin/sh\nls"), "p"), []string{"/bin/sh", "p"})
	Equal(t, Command([]byte("#! /usr/bin/env -S python3 -u\n"), "p"), []string{"/usr/bin/env", "-S python3 -u", "p"})
}

func TestQuotedArgumentsStayText(t *testing.T) {
	args := []string{"a b", "", "it's", `"$HOME"`, "$(id); *", "line\nbreak", "\\", "carriage\r\nreturn"}
	body := Must(Body(Quote(append([]string{"printf", "%s|"}, args...)), ""))
	Equal(t, string(Must(exec.Command("bash", "-c", string(body)).Output())), strings.Join(args, "|")+"|")
}
