package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/shared/task"
)

// Checkpoints returns the checkpoints that a task keeps, oldest first.
func (c *Client) Checkpoints(ctx context.Context, id string) ([]task.CheckpointInfo, error) {
	list, err := fetch[userapi.Checkpoints](ctx, c, http.MethodGet, taskPath(id)+"/checkpoints", nil)
	return list.Checkpoints, err
}

// Checkpoint saves a running task's workdir now. It waits up to ten seconds for a clean instant, one at which no file
// is half written. It returns once the checkpoint is committed.
func (c *Client) Checkpoint(ctx context.Context, id string) (made task.CheckpointInfo, err error) {
	path := taskPath(id) + "/checkpoints"
	request, err := fetch[userapi.CheckpointRequests](ctx, c, http.MethodPost, path, nil)
	if err != nil {
		return made, err
	}
	var list userapi.Checkpoints
	err = c.poll(ctx, true, func() (userapi.Progress, bool, error) {
		list, err = fetch[userapi.Checkpoints](ctx, c, http.MethodGet, path, nil)
		if err != nil || list.Requests.Answered < request.Asked {
			return userapi.CaughtUp, false, err
		}
		return userapi.End, true, nil
	})
	if err != nil {
		return made, err
	}
	if list.Requests.Failure != "" {
		return made, fmt.Errorf("the checkpoint failed: %s", list.Requests.Failure)
	}
	// If the requested checkpoint has already been pruned in favour of a later one, the later one serves as well.
	i := slices.IndexFunc(list.Checkpoints, func(kept task.CheckpointInfo) bool {
		return kept.Number >= list.Requests.Number
	})
	if i < 0 {
		return made, errors.New("the checkpoint was made, and has since been found damaged")
	}
	return list.Checkpoints[i], nil
}
