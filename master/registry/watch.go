package registry

import (
	"context"
	"errors"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/store"
)

// bookmarkInterval is well inside the time for which history is kept.
const bookmarkInterval = time.Minute

// Notice is one event of a watch.
type Notice struct {
	Type   watch.EventType
	Object kinds.Object
	// Shared, if set, is where watchers keep their encodings of the notice.
	Shared *store.Event
}

// Watch is a watch that has been accepted.
type Watch struct {
	registry  *Registry
	resource  *Resource
	selected  selector
	after     int64
	initial   bool
	endMark   bool
	bookmarks bool
}

// Watch checks a request to watch. Errors after this point belong in the stream.
func (r *Registry) Watch(call *Call, options *metainternalversion.ListOptions) (*Watch, error) {
	selected, err := newSelector(call, options)
	if err != nil {
		return nil, err
	}
	after, err := parseRevision(options.ResourceVersion)
	if err != nil {
		return nil, err
	}
	w := &Watch{
		registry: r, resource: call.Resource, selected: selected, after: after, bookmarks: options.AllowWatchBookmarks,
		initial: ptr.Deref(options.SendInitialEvents, after == 0),
		endMark: options.AllowWatchBookmarks && ptr.Deref(options.SendInitialEvents, false),
	}
	if !w.initial && after == 0 {
		w.after = r.Store.Revision()
	}
	return w, nil
}

// Run sends batches of notices until ctx ends or the client has to start again.
// The first batch comes at once, and may be empty.
func (w *Watch) Run(ctx context.Context, send func([]Notice) error) error {
	watcher, first, err := w.begin(ctx)
	if errors.Is(err, store.ErrExpired) {
		return apierrors.NewResourceExpired("too old resource version: " + strconv.FormatInt(w.after, 10))
	} else if err != nil {
		return err
	}
	defer watcher.Stop()
	if err := send(first); err != nil {
		return err
	}
	var retired <-chan struct{}
	if w.resource.Custom != nil {
		retired = w.resource.Custom.Retired()
	}
	var due <-chan time.Time
	if w.bookmarks {
		ticker := time.NewTicker(bookmarkInterval)
		defer ticker.Stop()
		due = ticker.C
	}
	for ending := false; !ending; {
		mark := false
		select {
		case <-watcher.Ready():
		case <-due:
			mark = true
		case <-retired:
			ending = true
		case <-ctx.Done():
			ending, mark = true, w.bookmarks && errors.Is(ctx.Err(), context.DeadlineExceeded)
		}
		notices, err := w.take(watcher, mark)
		if errors.Is(err, store.ErrTooSlow) {
			return nil // the client resumes from what it has seen
		}
		if err == nil && len(notices) > 0 {
			err = send(notices)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Watch) begin(ctx context.Context) (*store.Watcher, []Notice, error) {
	if !w.initial {
		watcher, err := w.resource.Table.Watch(w.selected.query, w.after)
		return watcher, nil, err
	}
	if _, err := w.registry.reach(ctx, strconv.FormatInt(w.after, 10)); err != nil {
		return nil, nil, err
	}
	page, err := w.resource.list(ctx, w.selected, position{}, 0)
	if err != nil {
		return nil, nil, err
	}
	if w.after, err = parseRevision(page.Meta.ResourceVersion); err != nil {
		return nil, nil, err
	}
	notices := make([]Notice, len(page.Items), len(page.Items)+1)
	for i, obj := range page.Items {
		notices[i] = Notice{Type: watch.Added, Object: obj}
	}
	if w.endMark {
		mark := w.bookmark(w.after)
		mark.Object.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		notices = append(notices, mark)
	}
	watcher, err := w.resource.Table.Watch(w.selected.query, w.after)
	return watcher, notices, err
}

func (w *Watch) bookmark(revision int64) Notice {
	obj := w.resource.New()
	obj.SetResourceVersion(strconv.FormatInt(revision, 10))
	return Notice{Type: watch.Bookmark, Object: obj}
}

func (w *Watch) take(watcher *store.Watcher, mark bool) ([]Notice, error) {
	events, revision, err := watcher.Take()
	if err != nil {
		return nil, err
	}
	notices := make([]Notice, 0, len(events))
	for _, event := range events {
		notice, err := w.translate(event)
		if err != nil {
			return nil, err
		}
		if notice.Type != "" {
			notices = append(notices, notice)
		}
	}
	if mark {
		notices = append(notices, w.bookmark(revision))
	}
	return notices, nil
}

// translate says what a change means to this watcher, which may be nothing.
func (w *Watch) translate(event *store.Event) (Notice, error) {
	obj, err := w.visible(event.New)
	if err != nil {
		return Notice{}, err
	}
	if obj != nil && event.Old != nil && w.selected.selectsAll() {
		return Notice{watch.Modified, obj, event}, nil
	}
	old, err := w.visible(event.Old)
	switch {
	case err != nil:
		return Notice{}, err
	case obj != nil && old != nil:
		return Notice{watch.Modified, obj, event}, nil
	case obj != nil:
		return Notice{watch.Added, obj, event}, nil
	case old != nil:
		return Notice{watch.Deleted, atVersion(old, strconv.FormatInt(event.Revision, 10)), event}, nil
	}
	return Notice{}, nil
}

func (w *Watch) visible(entry *store.Entry) (kinds.Object, error) {
	if entry == nil {
		return nil, nil
	}
	obj, err := w.resource.serveOne(entry)
	if err != nil || !w.selected.matches(obj) {
		return nil, err
	}
	return obj, nil
}
