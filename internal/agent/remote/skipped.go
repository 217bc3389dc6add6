package remote

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	"github.com/rclone/rclone/fs"
)

// skipped holds the first log message in which a bucket's backend says that it left a name out of a listing. The
// backend reports this only in its log. The variable can be global because a process has one log and does one copy.
var skipped = make(chan string, 1)

// watchLog silences rclone, and keeps what it says of skipped names.
var watchLog = sync.OnceFunc(func() { fs.SetLogger(skipHandler{slog.DiscardHandler}) })

type skipHandler struct{ slog.Handler }

func (skipHandler) Enabled(context.Context, slog.Level) bool { return true }

func (skipHandler) Handle(_ context.Context, record slog.Record) error {
	if strings.Contains(record.Message, "failed to URL decode") ||
		strings.Contains(record.Message, "Odd name received") {
		select {
		case skipped <- record.Message:
		default:
		}
	}
	return nil
}

// takeSkipped returns the message about a skipped name, if there is one.
func takeSkipped() string {
	select {
	case message := <-skipped:
		return message
	default:
		return ""
	}
}
