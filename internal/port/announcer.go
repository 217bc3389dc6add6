package port

import (
	"context"

	"github.com/stint-run/stint/shared/task"
)

// News is what an announcement is about.
type News string

// The kinds of news.
const (
	Preempted News = "preempted"
	Finished  News = "finished"
)

// Announcer publishes news of tasks to users' own subscribers. After an error the engine publishes the same news again.
type Announcer interface {
	Announce(ctx context.Context, news News, status task.Status) error
}
