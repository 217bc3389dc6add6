// Package gerr reads the errors of Google's REST clients.
package gerr

import (
	"errors"

	"google.golang.org/api/googleapi"
)

// Status returns the HTTP status of an error, or 0 if the service gave no answer.
func Status(err error) int {
	if answer, ok := errors.AsType[*googleapi.Error](err); ok {
		return answer.Code
	}
	return 0
}

// Brief returns the service's own message, without the details that follow it.
func Brief(err error) error {
	if answer, ok := errors.AsType[*googleapi.Error](err); ok && answer.Message != "" {
		return errors.New(answer.Message)
	}
	return err
}
