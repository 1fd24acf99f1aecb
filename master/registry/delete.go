package registry

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/store"
)

// deleteWorkers lets a collection's deletions share disk syncs.
const deleteWorkers = 16

// Deletion is the outcome of a delete.
type Deletion struct {
	// Object is nil if it could not be read.
	Object kinds.Object
	// Gone is false while a grace period or a finalizer holds the object.
	Gone bool
}

// Delete removes an object, or marks it for removal.
func (r *Registry) Delete(ctx context.Context, call *Call, options *metav1.DeleteOptions) (Deletion, error) {
	return untilSettled(func() (Deletion, error) {
		entry, old, err := call.read()
		if entry != nil && entry.Err != nil && ptr.Deref(options.IgnoreStoreReadErrorWithClusterBreakingPotential, false) {
			_, err = r.commit(ctx, &Request{Call: call}, entry, nil)
			return Deletion{Gone: true}, err
		}
		if err != nil {
			return Deletion{}, err
		}
		request := &Request{Call: call, Operation: admission.Delete, Old: old}
		defer request.finish()
		if err := call.checkPreconditions(old, options.Preconditions); err != nil {
			return Deletion{}, err
		}
		if err := r.Admission.Mutate(ctx, request); err != nil {
			return Deletion{}, err
		}
		if err := r.Admission.Validate(ctx, request); err != nil {
			return Deletion{}, err
		}
		return r.remove(ctx, request, entry, deepCopy(old), options)
	})
}

func (c *Call) checkPreconditions(obj kinds.Object, wanted *metav1.Preconditions) error {
	switch {
	case wanted == nil:
	case wanted.UID != nil && *wanted.UID != obj.GetUID():
		return c.conflict("the UID in the precondition (%s) does not match the UID in record (%s). The object might have been deleted and then recreated", *wanted.UID, obj.GetUID())
	case wanted.ResourceVersion != nil && *wanted.ResourceVersion != obj.GetResourceVersion():
		return c.conflict("the ResourceVersion in the precondition (%s) does not match the ResourceVersion in record (%s). The object might have been modified", *wanted.ResourceVersion, obj.GetResourceVersion())
	}
	return nil
}

// remove takes obj over: it is a copy of the entry's object.
func (r *Registry) remove(ctx context.Context, request *Request, entry *store.Entry, obj kinds.Object, options *metav1.DeleteOptions) (Deletion, error) {
	resource := request.Resource
	gone := resource.markDeleted(obj, options, time.Now())
	if gone {
		if old, ok := request.Old.(kinds.Object); ok && resource.GracePeriod == nil {
			obj = old
		}
		_, err := r.commit(ctx, request, entry, nil)
		return Deletion{obj, true}, err
	}
	stored, err := resource.toStored(obj)
	if err == nil && (len(request.Ledgers) > 0 || !resource.Table.Same(entry, stored)) {
		entry, err = r.commit(ctx, request, entry, stored)
	}
	if err != nil {
		return Deletion{}, err
	}
	obj, err = resource.serveOne(entry)
	return Deletion{Object: obj}, err
}

// markDeleted records a delete request in obj, and reports whether it can go now.
func (r *Resource) markDeleted(obj kinds.Object, options *metav1.DeleteOptions, now time.Time) (gone bool) {
	var grace int64
	if since := obj.GetDeletionTimestamp(); since == nil {
		if r.GracePeriod != nil {
			grace = r.GracePeriod(obj, options.GracePeriodSeconds)
		}
		obj.SetDeletionTimestamp(new(metav1.NewTime(now.Add(seconds(grace))).Rfc3339Copy()))
		if r.MarkDeleting != nil {
			r.MarkDeleting(obj)
		} else if generation := obj.GetGeneration(); generation > 0 {
			obj.SetGeneration(generation + 1)
		}
	} else if grace = ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0); grace > 0 {
		shorter := ptr.Deref(options.GracePeriodSeconds, grace)
		if shorter < 0 {
			shorter = 1
		}
		if shorter >= grace {
			return false
		}
		deadline := since.Add(seconds(shorter - grace))
		if deadline.Before(now) {
			deadline, shorter = now, min(shorter, 1)
		}
		obj.SetDeletionTimestamp(new(metav1.NewTime(deadline).Rfc3339Copy()))
		grace = shorter
	}
	if r.MarkDeleting == nil {
		obj.SetDeletionGracePeriodSeconds(&grace)
	}
	if r.Stored() != kinds.Events.Kind { // an event owns nothing
		r.recordPropagation(obj, options)
	}
	return grace == 0 && !r.held(obj)
}

func seconds(count int64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60 // more would overflow
	return time.Duration(max(min(count, century), -century)) * time.Second
}

// recordPropagation leaves the finalizer that tells the garbage collector what to do.
func (r *Resource) recordPropagation(obj kinds.Object, options *metav1.DeleteOptions) {
	finalizers := obj.GetFinalizers()
	isPolicy := func(name string) bool {
		return name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
	}
	policy, orphan := ptr.Deref(options.PropagationPolicy, ""), options.OrphanDependents //nolint:staticcheck // old clients still send it
	var wanted string
	switch {
	case ptr.Deref(orphan, false), policy == metav1.DeletePropagationOrphan:
		wanted = metav1.FinalizerOrphanDependents
	case policy == metav1.DeletePropagationForeground:
		wanted = metav1.FinalizerDeleteDependents
	case orphan != nil, policy != "":
	case slices.ContainsFunc(finalizers, isPolicy):
		return
	case r.OrphanByDefault:
		wanted = metav1.FinalizerOrphanDependents
	}
	finalizers = slices.DeleteFunc(finalizers, func(name string) bool { return isPolicy(name) && name != wanted })
	if wanted != "" && !slices.Contains(finalizers, wanted) {
		finalizers = append(finalizers, wanted)
	}
	if len(finalizers) == 0 {
		finalizers = nil
	}
	obj.SetFinalizers(finalizers)
}

// DeleteCollection deletes what List would return, and returns that.
func (r *Registry) DeleteCollection(ctx context.Context, call *Call, which *metainternalversion.ListOptions, options *metav1.DeleteOptions) (Page, error) {
	page, err := r.List(ctx, call, which)
	if err != nil {
		return Page{}, err
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(deleteWorkers)
	for _, obj := range page.Items {
		one := *call
		one.Namespace, one.Object = obj.GetNamespace(), obj.GetName()
		workers.Go(func() error {
			if _, err := r.Delete(ctx, &one, options); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	return page, workers.Wait()
}
