package standin

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
)

// lag is how long an operation takes that nobody waits for. A wait ends it at once, so a
// client that waits is quick, and one that does not finds its resource not ready.
const lag = 500 * time.Millisecond

// change is what an operation does. Each part is optional.
type change struct {
	// failure is what it will end with, in place of slowly and commit.
	failure error
	// slowly is called without the cloud's lock.
	slowly       func()
	commit, undo func()
}

type operation struct {
	shown  compute.Operation
	hurry  func()
	done   chan struct{}
	waited bool
}

// operate keeps the target from other use until the change is made.
func (c *Cloud) operate(r *request, target string, busy *bool, work change) json.RawMessage {
	c.serial++
	name, place := fmt.Sprintf("operation-%d", c.serial), scope(target)
	hurried := make(chan struct{})
	o := &operation{hurry: sync.OnceFunc(func() { close(hurried) }), done: make(chan struct{}), shown: compute.Operation{
		Kind: "compute#operation", Id: c.serial, Name: name, OperationType: r.verb, Status: "RUNNING", User: r.Caller, InsertTime: now(),
		TargetLink: linkRoot + target, SelfLink: linkRoot + place + "/operations/" + name, ClientOperationId: r.query.Get("requestId"),
	}}
	if strings.HasPrefix(place, "zones/") {
		o.shown.Zone = linkRoot + place
	} else if place != "global" {
		o.shown.Region = linkRoot + place
	}
	if r.fault == FailedOperation {
		work.failure = refuse(http.StatusServiceUnavailable, "INTERNAL_ERROR", "Internal error. Please try again or contact Google Support.")
	}
	c.operations[pathOf(o.shown.SelfLink)], *busy = o, true
	c.background.Go(func() {
		defer close(o.done)
		select {
		case <-hurried:
		case <-time.After(lag):
		case <-c.closing:
			return
		}
		if work.failure == nil && work.slowly != nil {
			work.slowly()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		*busy = false
		c.finish(o, work)
	})
	return encode(o.shown)
}

func (c *Cloud) finish(o *operation, work change) {
	o.shown.Status, o.shown.Progress, o.shown.EndTime = "DONE", 100, now()
	last := work.commit
	if failure, ok := errors.AsType[*refusal](work.failure); ok {
		last = work.undo
		o.shown.HttpErrorStatusCode, o.shown.HttpErrorMessage = int64(failure.status), strings.ToUpper(http.StatusText(failure.status))
		o.shown.Error = &compute.OperationError{Errors: []*compute.OperationErrorErrors{{Code: failure.reason, Message: failure.message}}}
	}
	if last != nil {
		last()
	}
	c.rewire()
}

func now() string { return time.Now().Format("2006-01-02T15:04:05.000-07:00") }

func (c *Cloud) answerForOperation(r *request) (json.RawMessage, error) {
	if r.verb != "get" && r.verb != "wait" {
		return nil, errNotSimulated
	}
	path := strings.TrimSuffix(r.Path, "/wait")
	o := c.operations[path]
	if o == nil {
		return nil, notFound(path)
	}
	// Google warns that a wait "might return after zero seconds".
	if early := !o.waited && strings.Contains(o.shown.TargetLink, "/instances/"); r.verb == "wait" && !early {
		o.hurry()
		c.mu.Unlock()
		<-o.done
		c.mu.Lock()
	}
	o.waited = true
	return encode(o.shown), nil
}

// repeated returns the operation of an earlier request with the same ID.
func (c *Cloud) repeated(r *request) (json.RawMessage, error) {
	id := r.query.Get("requestId")
	if id == "" {
		return nil, nil
	}
	if parsed, err := uuid.Parse(id); err != nil || parsed == uuid.Nil {
		return nil, fmt.Errorf("the requestId %q is no UUID", id)
	}
	for _, o := range c.operations {
		if o.shown.ClientOperationId == id {
			return encode(o.shown), nil
		}
	}
	return nil, nil
}

// settle ends the operations that run.
func (c *Cloud) settle() {
	c.mu.Lock()
	all := slices.Collect(maps.Values(c.operations))
	c.mu.Unlock()
	for _, o := range all {
		o.hurry()
		<-o.done
	}
}
