package orchestrator

import (
	"context"
	"strings"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/orchestrator/internal/record"
	"github.com/stint-run/stint/shared/task"
)

const (
	// maxListReads bounds one request that filters. Its caller goes on from the cursor.
	maxListReads = 8
	searchPage   = 250
)

func (u users) List(ctx context.Context, query userapi.TaskQuery) (userapi.TaskPage, error) {
	page := userapi.TaskPage{Tasks: []task.Status{}, Next: query.Cursor}
	size, search := 0, strings.ToLower(query.Search)
	statuses := statusReader{u.Engine, map[string]*time.Time{}}
	for range maxListReads {
		listing := port.Listing{
			Kind: record.Tasks.Name, Group: string(query.State), Before: page.Next, Limit: query.Limit,
		}
		if search != "" {
			listing.Limit = max(listing.Limit, searchPage)
		}
		records, err := u.d.Store.List(ctx, listing)
		if err != nil {
			return page, err
		}
		for _, listed := range records {
			if past, isMember := pastMembers(listed.Order); isMember && query.NoMembers {
				page.Next = past
				continue
			}
			page.Next = listed.Order
			t, err := record.Tasks.Decode(listed.Data)
			if err != nil {
				return page, err
			}
			if mentions(t.Status, search) {
				status, err := statuses.statusToShow(ctx, &t)
				if err != nil {
					return page, err
				}
				page.Tasks = append(page.Tasks, status)
				size += len(listed.Data)
			}
			if len(page.Tasks) == query.Limit || size > maxPageBytes {
				return page, nil
			}
		}
		if len(records) < listing.Limit {
			page.Next = ""
			break
		}
	}
	return page, nil
}

func mentions(status task.Status, lower string) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), lower) }
	for key, value := range status.Labels {
		if has(key + "=" + value) {
			return true
		}
	}
	return has(status.ID) || has(status.Name)
}
