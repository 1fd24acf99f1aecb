package registry

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"skiff/master/kinds"
	"skiff/master/store"
)

const (
	// futureWait is how long a read waits for a revision that does not exist yet.
	futureWait = 3 * time.Second
	// serveBatch bounds what one call to a conversion webhook carries.
	serveBatch = 500
)

// Page is the answer to a list.
type Page struct {
	Items []kinds.Object
	Meta  metav1.ListMeta
}

// position is what a continue token holds. A zero Revision means the newest.
type position struct {
	Revision int64  `json:"rv"`
	After    string `json:"after"`
}

func (p position) token() string {
	text, _ := json.Marshal(p)
	return base64.RawURLEncoding.EncodeToString(text)
}

func parseToken(token string) (p position, err error) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	if err != nil || p.After == "" || p.Revision < 0 {
		return p, apierrors.NewBadRequest("invalid continue token: it was not issued by this server")
	}
	return p, nil
}

// Get returns an object that is at least as new as resourceVersion.
func (r *Registry) Get(ctx context.Context, call *Call, resourceVersion string) (kinds.Object, error) {
	if _, err := r.reach(ctx, resourceVersion); err != nil {
		return nil, err
	}
	if compute := call.Resource.compute; compute != nil {
		for _, obj := range compute(ctx, call.Namespace, call.Object) {
			if obj.GetName() == call.Object {
				return obj, nil
			}
		}
		return nil, apierrors.NewNotFound(call.Resource.GroupResource(), call.Object)
	}
	entry := call.Resource.Table.Get(call.Namespace, call.Object)
	if entry == nil {
		return nil, apierrors.NewNotFound(call.Resource.GroupResource(), call.Object)
	}
	obj, err := call.Resource.serveOne(entry)
	if err != nil {
		return nil, err
	}
	return call.show(obj, false)
}

func parseRevision(resourceVersion string) (int64, error) {
	if resourceVersion == "" {
		return 0, nil
	}
	revision, err := strconv.ParseUint(resourceVersion, 10, 63)
	if err != nil {
		return 0, apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("resourceVersion"), resourceVersion, err.Error())})
	}
	return int64(revision), nil
}

// reach waits briefly for the view to show a version, and returns its revision.
func (r *Registry) reach(ctx context.Context, resourceVersion string) (int64, error) {
	revision, err := parseRevision(resourceVersion)
	if err != nil || revision <= r.Store.Revision() {
		return revision, err
	}
	ctx, cancel := context.WithTimeout(ctx, futureWait)
	defer cancel()
	if r.Store.WaitFor(ctx, revision) != nil {
		tooLarge := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", revision, r.Store.Revision()), 1)
		tooLarge.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
		return 0, tooLarge
	}
	return revision, nil
}

// List returns the objects that the options select, a page at a time.
func (r *Registry) List(ctx context.Context, call *Call, options *metainternalversion.ListOptions) (Page, error) {
	selected, err := newSelector(call, options)
	if err != nil {
		return Page{}, err
	}
	if compute := call.Resource.compute; compute != nil {
		return Page{Items: slices.DeleteFunc(compute(ctx, call.Namespace, ""), func(obj kinds.Object) bool { return !selected.matches(obj) })}, nil
	}
	start, err := r.startOf(ctx, options)
	if err != nil {
		return Page{}, err
	}
	limit := options.Limit
	if options.ResourceVersion == "0" && options.Continue == "" {
		limit = 0 // as from upstream's cache
	}
	page, err := call.Resource.list(ctx, selected, start, limit)
	if !errors.Is(err, store.ErrExpired) {
		return page, err
	}
	if options.Continue == "" {
		return Page{}, apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. Start a new list, or use the continue token in this response for the rest as it is now.")
	expired.ErrStatus.Continue = position{After: start.After}.token()
	return Page{}, expired
}

func (r *Registry) startOf(ctx context.Context, options *metainternalversion.ListOptions) (position, error) {
	if options.Continue != "" {
		if options.ResourceVersion != "" && options.ResourceVersion != "0" {
			return position{}, apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
		}
		start, err := parseToken(options.Continue)
		if err == nil {
			_, err = r.reach(ctx, strconv.FormatInt(start.Revision, 10))
		}
		return start, err
	}
	revision, err := r.reach(ctx, options.ResourceVersion)
	if options.ResourceVersionMatch == metav1.ResourceVersionMatchExact || options.ResourceVersionMatch == "" && options.Limit > 0 {
		return position{Revision: revision}, err
	}
	return position{}, err
}

func (r *Resource) list(ctx context.Context, selected selector, at position, limit int64) (Page, error) {
	var page Page
	for {
		found, err := r.candidates(ctx, selected.query, at, limit)
		if err != nil {
			return Page{}, err
		}
		at.Revision = found.Revision
		page.Meta.ResourceVersion = strconv.FormatInt(at.Revision, 10)
		for waiting := found.Entries; len(waiting) > 0; {
			batch := waiting[:min(len(waiting), serveBatch)]
			objects, err := r.serve(batch...)
			if err != nil {
				return Page{}, err
			}
			for i, obj := range objects {
				if selected.matches(obj) {
					page.Items = append(page.Items, obj)
				}
				at.After = batch[i].Path
				if left := int64(len(waiting) - i - 1 + found.Beyond); limit > 0 && int64(len(page.Items)) == limit && left > 0 {
					if page.Meta.Continue = at.token(); selected.selectsAll() {
						page.Meta.RemainingItemCount = &left
					}
					return page, nil
				}
			}
			waiting = waiting[len(batch):]
		}
		if found.Beyond == 0 {
			return page, nil
		}
	}
}

func (r *Resource) candidates(ctx context.Context, query store.Query, at position, limit int64) (store.Page, error) {
	query.After = at.After
	if at.Revision == 0 {
		return r.Table.Select(query), nil
	}
	if limit > 0 {
		limit = max(limit, serveBatch)
	}
	return r.Table.SelectAt(ctx, query, at.Revision, limit)
}
