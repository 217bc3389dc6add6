// Package awserr reads the errors of the AWS SDK.
package awserr

import (
	"errors"

	"github.com/aws/smithy-go"
)

// Code returns the service's code for an error, or "" if it gave no answer.
func Code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// Brief returns the service's own code and message, without the SDK's description of the call.
func Brief(err error) error {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return errors.New(answer.ErrorCode() + ": " + answer.ErrorMessage())
	}
	return err
}
