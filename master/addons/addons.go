// Package addons keeps the manifests of a folder applied, and deletes the objects
// that it made from manifests which have gone. Start at keeper.sync.
package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	manager = "skiff-addons"
	// settling lets a file be written, or a burst of changes end.
	settling = 100 * time.Millisecond
	// A fault is reported once it has lasted, since a kind is served only a moment after its definition is made.
	faultPatience = time.Second
	longestRetry  = time.Minute
)

// target is where an object is stored.
type target struct {
	table           *store.Table
	namespace, name string
}

func (t target) String() string {
	return t.table.Resource.String() + "/" + store.Path(t.namespace, t.name)
}

func (t target) anywhere() target { return target{table: t.table, name: t.name} }

type keeper struct {
	dir    string
	actor  registry.Actor
	events control.Recorder
	files  *fsnotify.Watcher
	loop   *control.Loop[struct{}]
	stale  atomic.Bool

	// Only sync uses these.
	contents contents
	applied  map[target]application
	unwanted map[target]time.Time
	troubles map[string]*trouble

	// mu is taken by the view's handler.
	mu     sync.Mutex
	wanted map[target]bool
	made   map[target]bool
	// holding is set while an object waits to be pruned until it is empty.
	holding bool
}

type trouble struct {
	since    time.Time
	reported string
}

// Start keeps the manifests in dir, an absolute path, applied. The folder may come later.
func Start(ctx context.Context, h *control.Host, dir string) {
	k := &keeper{
		dir: dir, events: h.Recorder(manager, fileKind),
		actor:   h.ActorAs(&user.DefaultInfo{Name: "system:" + manager, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}, manager),
		applied: map[target]application{}, unwanted: map[target]time.Time{}, troubles: map[string]*trouble{}, made: map[target]bool{},
	}
	k.loop = control.NewLoop(ctx, h, "addons", 1, k.sync)
	h.Store.OnChange(ctx, k.objectChanged)
	k.stale.Store(true)
	k.loop.Add(struct{}{})
}

func (k *keeper) read(ctx context.Context) {
	watch := func(dir string) (err error) {
		if k.files == nil {
			if k.files, err = fsnotify.NewWatcher(); err == nil {
				go k.followFiles(ctx)
			}
		}
		if err == nil {
			err = k.files.Add(dir)
		}
		if err != nil {
			return fmt.Errorf("watch %s: %w", dir, err)
		}
		return nil
	}
	err := watch(filepath.Dir(k.dir))
	if k.contents = readFolder(k.dir, watch); err != nil {
		k.contents.faults["."] = err
	}
}

func (k *keeper) followFiles(ctx context.Context) {
	defer func() { _ = k.files.Close() }()
	for {
		select {
		case event := <-k.files.Events:
			if !strings.HasPrefix(event.Name, k.dir) {
				continue
			}
		case err := <-k.files.Errors:
			slog.Debug("changes to the add-ons were missed", "error", err)
		case <-ctx.Done():
			return
		}
		k.stale.Store(true)
		k.loop.AddAfter(struct{}{}, settling)
	}
}

func (k *keeper) objectChanged(table *store.Table, old, obj kinds.Object) {
	latest := control.Latest(old, obj)
	at := target{table, latest.GetNamespace(), latest.GetName()}
	k.mu.Lock()
	defer k.mu.Unlock()
	if obj != nil && isMade(at, obj) {
		k.made[at] = true
	} else if len(k.made) > 0 {
		delete(k.made, at)
	}
	if k.wanted[at] || k.made[at] || k.holding && obj == nil {
		k.loop.AddAfter(struct{}{}, settling)
	}
}

func (k *keeper) sync(ctx context.Context, _ struct{}) (time.Duration, error) {
	if k.stale.Swap(false) {
		k.read(ctx)
	}
	faults := maps.Clone(k.contents.faults)
	work, complete := k.resolve(faults)
	failed := k.applyAll(ctx, work, faults)
	var pruneIn time.Duration
	// A file that cannot be read may hold any object, and a folder that is absent may only be unmounted.
	if complete && len(k.contents.faults) == 0 && !k.contents.absent {
		pruneIn = k.prune(ctx, failed, faults)
	} else {
		clear(k.unwanted)
	}
	if len(k.contents.faults) > 0 {
		k.stale.Store(true) // what a link points to can change unseen
	}
	return control.Sooner(pruneIn, k.report(faults)), ctx.Err()
}

func addFault(faults map[string]error, file string, err error) {
	faults[file] = errors.Join(faults[file], err)
}

// report returns when to try again: the longer a fault has lasted, the later.
func (k *keeper) report(faults map[string]error) (retryIn time.Duration) {
	maps.DeleteFunc(k.troubles, func(file string, _ *trouble) bool { return faults[file] == nil })
	for file, fault := range faults {
		if k.troubles[file] == nil {
			k.troubles[file] = &trouble{since: time.Now()}
		}
		known := k.troubles[file]
		lasted := time.Since(known.since)
		if lasted >= faultPatience && known.reported != fault.Error() {
			known.reported = fault.Error()
			slog.Warn("add-on failed", "file", filepath.Join(k.dir, file), "error", fault)
			k.events.Warning(about(file), "AddonFailed", "%s: %.900v", file, fault)
		}
		retryIn = control.Sooner(retryIn, min(max(lasted, settling), longestRetry))
	}
	return retryIn
}

// about stands for a file in events, which appear in kube-system.
func about(file string) kinds.Object {
	name := notInNames.ReplaceAllString(strings.ToLower(file), "-")
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: cmp.Or(strings.Trim(name[:min(len(name), 63)], "-"), "folder")}}
}

var (
	notInNames = regexp.MustCompile(`[^a-z0-9]+`)
	fileKind   = &kinds.Kind{GVK: schema.GroupVersionKind{Group: "skiff.io", Version: "v1", Kind: "Addon"}}
)
