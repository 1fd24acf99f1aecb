package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
)

const (
	firstPause, longestPause = 100 * time.Millisecond, 8 * time.Second
	// patience is for a busy API, or a resource that is not ready. A lost connection gets less.
	patience, connectionPatience = 3 * time.Minute, 5 * time.Second
	// callTimeout is more than the two minutes for which an operation's wait may hold a call.
	callTimeout = 3 * time.Minute
)

// Failed reports whether Google answered with this HTTP status.
func Failed(err error, status int) bool {
	failure, answered := errors.AsType[*googleapi.Error](err)
	return answered && failure.Code == status
}

// because compares loosely: a call says resourceNotReady, and an operation RESOURCE_NOT_READY.
func because(err error, reason string) bool {
	failure, answered := errors.AsType[*googleapi.Error](err)
	return answered && slices.ContainsFunc(failure.Errors, func(item googleapi.ErrorItem) bool {
		return strings.Contains(strings.ToLower(strings.ReplaceAll(item.Reason, "_", "")), reason)
	})
}

// InUse reports whether a deletion failed because another resource refers to that one.
func InUse(err error) bool { return because(err, "inusebyanotherresource") }

// absent holds only if Compute Engine itself says that this very resource does not exist.
// A proxy's page, or a project that is not found, is a 404 too.
func absent(err error, name string) bool {
	return Failed(err, http.StatusNotFound) && because(err, "notfound") && strings.Contains(err.Error(), "/"+name+"'")
}

func patienceFor(err error) time.Duration {
	switch failure, answered := errors.AsType[*googleapi.Error](err); {
	case !answered:
		return connectionPatience
	case failure.Code == http.StatusTooManyRequests, because(err, "ratelimitexceeded"), because(err, "resourcenotready"):
		return patience
	case failure.Code >= http.StatusInternalServerError:
		return patience / 6
	}
	return 0
}

// Poll calls try, with growing pauses, until it asks for no more time than has passed, or ctx ends.
func Poll(ctx context.Context, try func() (worthWaiting time.Duration, err error)) error {
	for began, pause := time.Now(), firstPause; ; pause = min(2*pause, longestPause) {
		worthWaiting, err := try()
		if err == nil || time.Since(began) >= worthWaiting {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(pause/2 + rand.N(pause)):
		}
	}
}

// Call makes a call that is safe to repeat, and repeats it after a passing fault.
func Call[T any](ctx context.Context, call func(context.Context) (T, error)) (answer T, err error) {
	err = Poll(ctx, func() (time.Duration, error) {
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		answer, err = call(attempt)
		return patienceFor(err), err
	})
	return answer, err
}

// change starts an operation. Google carries out only one of the calls with the same request ID.
type change func(ctx context.Context, requestID string) (*compute.Operation, error)

// waiter returns the operation once it is done, or after a while.
type waiter func(context.Context, *compute.Operation) (*compute.Operation, error)

// finish makes a change, and returns once it has worked or failed.
func (wait waiter) finish(ctx context.Context, start change) error {
	return Poll(ctx, func() (time.Duration, error) {
		requestID := uuid.NewString()
		operation, err := Call(ctx, func(ctx context.Context) (*compute.Operation, error) { return start(ctx, requestID) })
		for err == nil && operation.Status != "DONE" {
			pending := operation
			operation, err = Call(ctx, func(ctx context.Context) (*compute.Operation, error) { return wait(ctx, pending) })
		}
		if err != nil || operation.Error == nil {
			return 0, err
		}
		failure := &googleapi.Error{Code: int(operation.HttpErrorStatusCode)}
		for _, cause := range operation.Error.Errors {
			failure.Message, failure.Errors = cause.Message, append(failure.Errors, googleapi.ErrorItem{Reason: cause.Code, Message: cause.Message})
		}
		if because(failure, "resourcenotready") || because(failure, "rateexceeded") {
			return patience, failure
		}
		return 0, failure
	})
}

// explained is Google's error in one line, with what to do about it.
type explained struct {
	doing string
	cause error
}

// Explain says what was being done. It keeps nil.
func Explain(err error, format string, details ...any) error {
	if err == nil {
		return nil
	}
	return explained{fmt.Sprintf(format, details...), err}
}

func (e explained) Unwrap() error { return e.cause }

func (e explained) Error() string {
	text := e.cause.Error()
	if failure, answered := errors.AsType[*googleapi.Error](e.cause); answered {
		text = cmp.Or(strings.TrimSuffix(failure.Message, "."), http.StatusText(failure.Code))
	}
	switch {
	case because(e.cause, "quotaexceeded"):
		text += "; raise that quota, or ask for less"
	case because(e.cause, "poolexhausted"):
		text += "; try again later, or name other zones or another machine-type"
	}
	return e.doing + ": " + text
}
