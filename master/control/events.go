package control

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"skiff/master/kinds"
	"skiff/master/registry"
)

const eventRecorder = "event-recorder"

// Recorder reports events about the objects of one kind. It never blocks.
type Recorder struct {
	events record.EventRecorder
	kind   *kinds.Kind
	source corev1.EventSource
	direct registry.Actor
}

// Recorder reports in the component's name.
func (h *Host) Recorder(component string, kind *kinds.Kind) Recorder {
	source := corev1.EventSource{Component: component}
	return Recorder{h.events.NewRecorder(nil, source), kind, source, h.Actor(eventRecorder)}
}

// Normal reports what went as it should.
func (r Recorder) Normal(about kinds.Object, reason, format string, details ...any) {
	r.events.Eventf(r.reference(about), corev1.EventTypeNormal, reason, format, details...)
}

// Warning reports what did not.
func (r Recorder) Warning(about kinds.Object, reason, format string, details ...any) {
	r.events.Eventf(r.reference(about), corev1.EventTypeWarning, reason, format, details...)
}

// Once reports a lasting state. It does nothing while the same report exists,
// even one by an earlier leader. Unlike the others, it waits for the write.
func (r Recorder) Once(ctx context.Context, about kinds.Object, eventType, reason, format string, details ...any) {
	message, now := fmt.Sprintf(format, details...), metav1.Now()
	name := fmt.Sprintf("%s.%08x", about.GetUID(), crc32.ChecksumIEEE([]byte(reason+message)))
	namespace, events := cmp.Or(about.GetNamespace(), metav1.NamespaceDefault), registry.WriterOf(r.direct, kinds.Events)
	if !events.Absent(namespace, name) {
		return
	}
	_, err := events.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, InvolvedObject: *r.reference(about), Source: r.source, ReportingController: r.source.Component,
		Type: eventType, Reason: reason, Message: message, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil && !Overtaken(err) {
		slog.Warn("cannot record an event", "reason", reason, "namespace", about.GetNamespace(), "name", about.GetName(), "error", err)
	}
}

func (r Recorder) reference(obj kinds.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: r.kind.GVK.GroupVersion().String(), Kind: r.kind.GVK.Kind,
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
	}
}

// eventSink lets client-go's broadcaster, which folds repeats and limits
// floods, write in process.
type eventSink struct {
	ctx   context.Context // the sink's methods take none
	actor registry.Actor
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	created, err := registry.WriterOf(s.actor, kinds.Events).Create(s.ctx, event.DeepCopy())
	if s.ctx.Err() != nil {
		return event, nil // losing it as the master stops is not worth the broadcaster's complaint
	}
	return created, err
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return registry.WriterOf(s.actor, kinds.Events).Edit(s.ctx, event, func(*corev1.Event) {})
}

func (s eventSink) Patch(event *corev1.Event, data []byte) (*corev1.Event, error) {
	r := s.actor.Registry
	result, err := r.Patch(s.ctx, s.actor.Call(r.Of(kinds.Events.Kind), "", event.Namespace, event.Name), registry.Patch{Type: types.StrategicMergePatchType, Data: data})
	patched, _ := result.Object.(*corev1.Event)
	return patched, err
}
