package orchestrator

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/internal/storage/checkpoint"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// uploadLasts is how long an upload waits for its task before the sweep deletes it.
const uploadLasts = 24 * time.Hour

var uploadID = regexp.MustCompile(`^[a-z0-9]{16,64}$`)

func uploadKey(id string) port.Key { return port.Key{Kind: kindUpload, ID: id} }

func (u users) OpenUpload(ctx context.Context, id string, upload userapi.NewUpload) (userapi.Upload, error) {
	if !uploadID.MatchString(id) {
		return userapi.Upload{}, wire.Errorf(wire.CodeInvalid, "an upload's id is 16 to 64 random lower-case letters and digits")
	}
	if upload.Shared && len(upload.Secrets) > 0 {
		return userapi.Upload{}, wire.Errorf(wire.CodeInvalid, "a shared upload holds no secrets")
	}
	// The record comes first, so that the sweep finds whatever follows.
	err := u.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: port.Record{
		Key:  uploadKey(id),
		Data: encode(storedUpload{versioned: current, Secrets: slices.Sorted(maps.Keys(upload.Secrets)), Shared: upload.Shared}),
		Due:  u.now().Add(uploadLasts),
	}}}})
	if errors.Is(err, port.ErrConflict) {
		var first storedUpload
		if first, _, err = u.openUpload(ctx, id); err == nil && len(first.Secrets) == 0 && len(upload.Secrets) > 0 {
			err = wire.Errorf(wire.CodeConflict, "upload %s was opened with no secrets", id) // so none would be deleted
		}
	}
	if err == nil && len(upload.Secrets) > 0 {
		err = errors.Join(u.d.Secrets.Put(ctx, id, upload.Secrets), u.undoLateSecrets(ctx, id))
	}
	if errors.Is(err, port.ErrInvalid) {
		err = wire.Errorf(wire.CodeTooLarge, "secrets: %v", err)
	}
	return userapi.Upload{Prefix: lifecycle.UploadPrefix(id), Shared: upload.Shared, ManifestFormat: checkpoint.PagedFormat}, err
}

// undoLateSecrets is for a slow copy of a request, which may write secrets after their
// task has deleted them. If it dies before this, they go when the task expires.
func (e *Engine) undoLateSecrets(ctx context.Context, id string) error {
	upload, _, err := get[storedUpload](ctx, e.d.Store, uploadKey(id))
	if ignoreNotFound(err) != nil || err == nil && !upload.Closed {
		return err
	}
	if upload.Task != "" {
		v, err := e.visit(ctx, upload.Task)
		if ignoreNotFound(err) != nil || err == nil && !v.task.Status.State.Final() {
			return err
		}
	}
	return e.d.Secrets.Delete(ctx, id)
}

// openUpload reads an upload that no task has claimed.
func (e *Engine) openUpload(ctx context.Context, id string) (storedUpload, port.Record, error) {
	upload, record, err := get[storedUpload](ctx, e.d.Store, uploadKey(id))
	if errors.Is(err, port.ErrNotFound) || err == nil && upload.Closed {
		err = wire.Errorf(wire.CodeConflict, "upload %.64s is unknown, expired or used by a task", id)
	}
	return upload, record, err
}

func (u users) UploadGrants(ctx context.Context, id string, request wire.GrantRequest) (wire.Grants, error) {
	if _, _, err := u.openUpload(ctx, id); err != nil {
		return wire.Grants{}, err
	}
	return u.grant(ctx, request, map[string][]string{http.MethodPut: {lifecycle.UploadPrefix(id)}})
}

// claimUpload returns the write that gives an upload to a task.
func (e *Engine) claimUpload(ctx context.Context, s userapi.Submission) (port.Write, error) {
	upload, record, err := e.openUpload(ctx, s.Upload)
	if err != nil {
		return port.Write{}, err
	}
	if upload.Shared {
		return port.Write{}, wire.Errorf(wire.CodeInvalid, "upload %s is shared, so it is given as shared_upload", s.Upload)
	}
	if !slices.Equal(upload.Secrets, derive.ClientSecrets(s.Spec)) {
		return port.Write{}, wire.Errorf(wire.CodeInvalid, "secrets: the upload has values for %v, which are not the task's", upload.Secrets)
	}
	upload.Closed, upload.Task = true, s.Spec.ID
	record.Data, record.Due = encode(upload), time.Time{}
	return port.Write{Record: record}, nil
}

// joinUpload returns the write that counts one more task among the users of a shared upload.
func (e *Engine) joinUpload(ctx context.Context, id string) (port.Write, error) {
	upload, record, err := get[storedUpload](ctx, e.d.Store, uploadKey(id))
	if errors.Is(err, port.ErrNotFound) || err == nil && (!upload.Shared || upload.Closed && upload.Users == 0) {
		err = wire.Errorf(wire.CodeConflict, "upload %.64s is unknown, expired or not shared", id)
	}
	upload.Closed = true
	upload.Users++
	record.Data, record.Due = encode(upload), time.Time{}
	return port.Write{Record: record}, err
}

// leaveUpload returns the write that counts one task less. The last to leave hands the upload to the sweep.
func (e *Engine) leaveUpload(ctx context.Context, id string) (port.Write, error) {
	upload, record, err := get[storedUpload](ctx, e.d.Store, uploadKey(id))
	upload.Users--
	record.Data = encode(upload)
	if upload.Users <= 0 {
		record.Due = e.now()
	}
	return port.Write{Record: record}, err
}

// dropUpload deletes an upload, unless a task has claimed it.
func (e *Engine) dropUpload(ctx context.Context, id string) error {
	upload, record, err := get[storedUpload](ctx, e.d.Store, uploadKey(id))
	if err != nil || record.Due.IsZero() {
		return ignoreNotFound(err)
	}
	// Closing it first keeps a task from claiming what is half deleted.
	upload.Closed = true
	record.Data, record.Due = encode(upload), e.now()
	if err := e.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: record}}}); err != nil {
		return err
	}
	record.Version++
	if err := e.deleteUploaded(ctx, id, upload); err != nil {
		return err
	}
	return e.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: record, Delete: true}}})
}

// deleteUploaded spares the secret store where it can, since that takes few writes a second.
func (e *Engine) deleteUploaded(ctx context.Context, id string, upload storedUpload) error {
	err := e.deletePrefix(ctx, lifecycle.UploadPrefix(id))
	if len(upload.Secrets) > 0 {
		err = errors.Join(err, e.d.Secrets.Delete(ctx, id))
	}
	return err
}
