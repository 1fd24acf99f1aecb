package mirror

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

func event(kind watch.EventType, name, uid, version string) metav1.WatchEvent {
	object := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{Kind: "ConfigMap", APIVersion: "v1"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(uid), ResourceVersion: version},
	}
	if kind == watch.Bookmark {
		object.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	return metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Object: object}}
}

// scriptedMaster answers each list with the next stream, and fails every other request.
func scriptedMaster(t *testing.T, streams ...[]metav1.WatchEvent) string {
	remaining := make(chan []metav1.WatchEvent, len(streams))
	for _, stream := range streams {
		remaining <- stream
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("sendInitialEvents") != "true" || len(remaining) == 0 {
			w.WriteHeader(http.StatusGone)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		for _, event := range <-remaining {
			if err := json.NewEncoder(w).Encode(event); err != nil {
				t.Error(err)
			}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// expectChanges runs a mirror until it has reported exactly these changes.
func expectChanges(t *testing.T, server, dir string, want ...string) *Mirror[*corev1.ConfigMap] {
	t.Helper()
	changes := make(chan string, 100)
	describe := func(object *corev1.ConfigMap) string {
		if object == nil {
			return ""
		}
		return object.Name + object.ResourceVersion
	}
	m := New(Options[*corev1.ConfigMap]{
		Client:   corev1client.NewForConfigOrDie(&rest.Config{Host: server}).RESTClient(),
		Resource: "configmaps",
		Dir:      dir,
		OnChange: func(old, current *corev1.ConfigMap) { changes <- describe(old) + ">" + describe(current) },
	})
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	done := make(chan struct{})
	go func() { m.Run(ctx); close(done) }()
	defer func() { stop(); <-done }()
	for _, change := range want {
		select {
		case got := <-changes:
			if got != change {
				t.Fatalf("got change %q, want %q", got, change)
			}
		case <-ctx.Done():
			t.Fatalf("change %q never came", change)
		}
	}
	return m
}

func TestRelistReportsOnlyDifferences(t *testing.T) {
	server := scriptedMaster(t,
		[]metav1.WatchEvent{event(watch.Added, "a", "A", "1"), event(watch.Bookmark, "", "", "1"),
			event(watch.Added, "b", "B", "2"), event(watch.Modified, "b", "B", "3"), event(watch.Added, "c", "C", "4")},
		[]metav1.WatchEvent{event(watch.Added, "half", "H", "5")}, // cut before it was whole
		[]metav1.WatchEvent{event(watch.Added, "a", "A", "1"), event(watch.Added, "c", "C2", "7"),
			event(watch.Bookmark, "", "", "7"), event(watch.Deleted, "a", "A", "8")},
	)
	expectChanges(t, server, "", ">a1", ">b2", "b2>b3", ">c4", "b3>", "c4>", ">c7", "a1>")
}

func TestDiskServesOnlyWhileNoMasterAnswers(t *testing.T) {
	dir := t.TempDir()
	list := func(name string) []metav1.WatchEvent {
		return []metav1.WatchEvent{event(watch.Added, name, name, "1"), event(watch.Bookmark, "", "", "1")}
	}
	expectChanges(t, scriptedMaster(t, list("a")), dir, ">a1")
	offline := expectChanges(t, scriptedMaster(t), dir, ">a1")
	if !isClosed(offline.loaded) || isClosed(offline.synced) {
		t.Error("a copy from disk must count as loaded and not as synced")
	}
	expectChanges(t, scriptedMaster(t, list("b")), dir, ">b1")

	data, err := os.ReadFile(offline.path())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := decode[*corev1.ConfigMap](data[:len(data)-1]); err == nil {
		t.Error("a file that was cut short was accepted")
	}
}

func TestCatchUpReturnsWithWhatAMasterThatIsBackHas(t *testing.T) {
	var back atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !back.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		for _, event := range []metav1.WatchEvent{event(watch.Added, "a", "A", "1"), event(watch.Bookmark, "", "", "1")} {
			_ = json.NewEncoder(w).Encode(event)
		}
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	m := New(Options[*corev1.ConfigMap]{Client: corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient(), Resource: "configmaps"})
	m.CatchUp(t.Context()) // it is not running
	failed := make(chan struct{})
	go m.follow(t.Context(), func() { back.Store(true); closeOnce(failed) })
	<-failed
	for range 2 { // the second time it is following
		if m.CatchUp(t.Context()); len(m.List()) != 1 {
			t.Fatalf("the mirror holds %v", m.List())
		}
	}
}
