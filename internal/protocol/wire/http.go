// Package wire holds what the users' API and the agents' API share: errors, grants, retries and JSON over HTTP.
package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stint-run/stint/shared/task"
)

// MaxRequestBytes is the size limit of a request's body.
const MaxRequestBytes = 1 << 20

// ReadBody reads a request's body, up to MaxRequestBytes.
func ReadBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, MaxRequestBytes+1))
	if len(body) > MaxRequestBytes {
		return nil, Errorf(CodeTooLarge, "larger than the size limits of %d KiB a task and %d KiB a request",
			task.MaxBytes>>10, MaxRequestBytes>>10)
	}
	return body, err
}

// ReadJSON decodes a request's body. An empty one is the zero value.
func ReadJSON[T any](r *http.Request) (T, error) {
	var v T
	body, err := ReadBody(r)
	if err != nil || len(body) == 0 {
		return v, err
	}
	if err := json.Unmarshal(body, &v); err != nil {
		return v, Errorf(CodeInvalid, "the request's body: %v", err)
	}
	return v, nil
}

// Reply answers with v, or with err if there is one.
func Reply[T any](w http.ResponseWriter, v T, err error) {
	if err != nil {
		Fail(w, err)
		return
	}
	WriteJSON(w, http.StatusOK, v)
}

// Fail answers with an Error.
func Fail(w http.ResponseWriter, err error) {
	e := AsError(err)
	WriteJSON(w, httpStatus[e.Code], e)
}

// WriteJSON answers with a status and a body.
func WriteJSON[T any](w http.ResponseWriter, status int, v T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // a caller that hung up will ask again
}

// Endpoint calls the API or the gateway. It does not retry.
type Endpoint struct {
	HTTP *http.Client
	URL  string
	// Token, unless empty, is sent as a bearer token.
	Token string
}

// Signed returns the endpoint of a deployment's API. sign, unless nil, adds the caller's credentials to each request.
func Signed(url string, sign func(*http.Request) error) Endpoint {
	// Following a redirect would sign a request to another host with the caller's credentials.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return Endpoint{HTTP: &http.Client{Transport: signer(sign), CheckRedirect: stay}, URL: strings.TrimRight(url, "/")}
}

type signer func(*http.Request) error

func (sign signer) RoundTrip(request *http.Request) (*http.Response, error) {
	if sign != nil {
		request = request.Clone(request.Context())
		if err := sign(request); err != nil {
			return nil, Errorf(CodeDenied, "signing the request: %v", err)
		}
	}
	return http.DefaultTransport.RoundTrip(request)
}

// Do returns the body and headers of a successful answer.
func (e Endpoint) Do(ctx context.Context, method, path string, body []byte) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, e.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, nil, Errorf(CodeInvalid, "%v", err)
	}
	if len(body) > 0 {
		request.Header.Set("Content-Type", "application/json")
	}
	if e.Token != "" {
		request.Header.Set("Authorization", "Bearer "+e.Token)
	}
	response, err := e.HTTP.Do(request)
	if err != nil {
		if cause := errors.Unwrap(err); cause != nil {
			err = cause // without the URL, which says nothing on the local target
		}
		return nil, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = failure(response, answer)
	}
	return answer, response.Header, err
}

func failure(response *http.Response, body []byte) error {
	var e Error
	if json.Unmarshal(body, &e) == nil && httpStatus[e.Code] == response.StatusCode {
		return &e
	}
	// Something in front of Stint answered.
	return &ForeignError{response.StatusCode, fmt.Sprintf("%s: %.200s", response.Status, bytes.TrimSpace(body))}
}

// ForeignError is an answer that did not come from Stint, such as a proxy's.
// Its code is CodeUnavailable, because an agent must not give up on such an answer.
type ForeignError struct {
	Status  int
	Message string
}

func (e *ForeignError) Error() string { return e.Message }

// Post sends request as JSON and decodes the answer.
func Post[Answer, Request any](ctx context.Context, e Endpoint, path string, request Request) (Answer, error) {
	var answer Answer
	body, err := json.Marshal(request)
	if err == nil {
		body, _, err = e.Do(ctx, http.MethodPost, path, body)
	}
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer, err
}
