package mirror

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// The pause between attempts is a share of the outage so far: a restarted
// master is found at once, and a long outage costs little. client-go's
// reflector waits 0.8 s and more, which is why it is not used.
const (
	shortestPause = 5 * time.Millisecond
	longestPause  = 2 * time.Second
	outageShare   = 8
	// quietOutage is the longest outage that is not worth a line in the log.
	quietOutage = 2 * time.Second
)

// follow watches until ctx ends, and calls failed after each failed attempt.
func (m *Mirror[T]) follow(ctx context.Context, failed func()) {
	var version string
	lastHeard, reported := time.Now(), false
	defer m.setBehind(false)
	for m.setBehind(true); ; {
		reached, err := m.watch(ctx, version)
		m.setBehind(true)
		if ctx.Err() != nil {
			return
		}
		if reached != "" && (reached != version || err == nil) {
			lastHeard, reported = time.Now(), false
		}
		if version = reached; err != nil {
			// The master may have been restored to an earlier revision.
			version = ""
			failed()
		}
		outage := time.Since(lastHeard)
		if outage > quietOutage && !reported {
			slog.Warn("cannot watch; still trying", "resource", m.options.Resource, "selector", m.options.FieldSelector, "error", err)
			reported = true
		}
		select {
		case <-ctx.Done():
			return
		case <-m.hurry:
		case <-time.After(min(max(outage/outageShare, shortestPause), longestPause)):
		}
	}
}

// CatchUp cuts short the pause of a mirror that has lost its master. It returns once
// the mirror follows one again, that attempt has failed, or ctx ends.
func (m *Mirror[T]) CatchUp(ctx context.Context) {
	m.mu.RLock()
	behind := m.behind
	m.mu.RUnlock()
	if behind == nil {
		return
	}
	select {
	case m.hurry <- struct{}{}:
	default:
	}
	select {
	case <-behind:
	case <-ctx.Done():
	}
}

func (m *Mirror[T]) setBehind(behind bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.behind != nil {
		close(m.behind)
	}
	if m.behind = nil; behind {
		m.behind = make(chan struct{})
	}
}

// watch applies one stream of events, which begins with a whole copy when
// version is empty. It returns the version to go on from, if there is one.
func (m *Mirror[T]) watch(ctx context.Context, version string) (string, error) {
	query := metav1.ListOptions{Watch: true, AllowWatchBookmarks: true, FieldSelector: m.options.FieldSelector, LabelSelector: m.options.LabelSelector, ResourceVersion: version}
	var initial map[types.NamespacedName]T
	if version == "" {
		query.SendInitialEvents, query.ResourceVersionMatch = ptr.To(true), metav1.ResourceVersionMatchNotOlderThan
		initial = map[types.NamespacedName]T{}
	}
	stream, err := m.options.Client.Get().UseProtobufAsDefault().MaxRetries(0).
		NamespaceIfScoped(m.options.Namespace, m.options.Namespace != "").Resource(m.options.Resource).
		SpecificallyVersionedParams(&query, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Stop()
	if initial == nil {
		m.setBehind(false)
	}
	opened, heard := time.Now(), false
	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			return version, apierrors.FromObject(event.Object)
		}
		object, ok := event.Object.(T)
		if !ok {
			return version, fmt.Errorf("the master sent a %T", event.Object)
		}
		heard = true
		object.SetManagedFields(nil)
		switch {
		case initial == nil:
			m.apply(event.Type, object)
			version = object.GetResourceVersion()
		case event.Type == watch.Deleted:
			delete(initial, keyOf(object))
		case event.Type != watch.Bookmark:
			initial[keyOf(object)] = object
		case object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
			m.applyList(initial)
			m.setBehind(false)
			initial, version = nil, object.GetResourceVersion()
		}
		if revision, err := strconv.ParseUint(version, 10, 64); err == nil && m.options.OnRevision != nil {
			m.options.OnRevision(revision)
		}
	}
	// client-go reports a connection that was cut as an empty stream.
	if initial != nil || !heard && time.Since(opened) < time.Second {
		return version, errors.New("the master ended the watch early")
	}
	return version, nil
}

func (m *Mirror[T]) apply(event watch.EventType, object T) {
	m.changing.Lock()
	defer m.changing.Unlock()
	switch event {
	case watch.Added, watch.Modified:
		m.put(object)
	case watch.Deleted:
		m.remove(object)
	}
}

func (m *Mirror[T]) applyList(objects map[types.NamespacedName]T) {
	m.changing.Lock()
	defer m.changing.Unlock()
	m.replace(objects)
	if !isClosed(m.synced) {
		close(m.synced)
		m.markUnsaved()
	}
}
