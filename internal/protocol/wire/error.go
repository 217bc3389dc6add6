package wire

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/stint-run/stint/shared/task"
)

// Code is the kind of an Error.
type Code string

// The codes. Only CodeUnavailable is worth a retry.
const (
	CodeInvalid     Code = "invalid"
	CodeTooLarge    Code = "too_large"
	CodeDenied      Code = "denied"
	CodeNotFound    Code = "not_found"
	CodeIDConflict  Code = "id_conflict"
	CodeConflict    Code = "conflict"
	CodeOver        Code = "attempt_over"
	CodeNoSpace     Code = "no_space"
	CodeUnavailable Code = "unavailable"
)

var httpStatus = map[Code]int{
	CodeInvalid:     http.StatusBadRequest,
	CodeTooLarge:    http.StatusRequestEntityTooLarge,
	CodeDenied:      http.StatusForbidden,
	CodeNotFound:    http.StatusNotFound,
	CodeIDConflict:  http.StatusConflict,
	CodeConflict:    http.StatusConflict,
	CodeOver:        http.StatusGone,
	CodeNoSpace:     http.StatusInsufficientStorage,
	CodeUnavailable: http.StatusServiceUnavailable,
}

// Error is the body of every failed call.
type Error struct {
	Code     Code           `json:"code"`
	Message  string         `json:"message"`
	Problems []task.Problem `json:"problems,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError converts any error to an Error. An error of unknown kind gets CodeUnavailable.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if e, ok := errors.AsType[*task.InvalidError](err); ok {
		return &Error{Code: CodeInvalid, Message: e.Error(), Problems: e.Problems}
	}
	return &Error{Code: CodeUnavailable, Message: err.Error()}
}

// Is reports whether err has the code.
func Is(err error, code Code) bool { return err != nil && AsError(err).Code == code }
