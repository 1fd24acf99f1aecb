package control

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"skiff/master/kinds"
	"skiff/master/registry"
)

// Recorder reports events about the objects of one kind. It never blocks.
type Recorder struct {
	events record.EventRecorder
	kind   *kinds.Kind
}

// Recorder reports in the component's name.
func (h *Host) Recorder(component string, kind *kinds.Kind) Recorder {
	return Recorder{h.events.NewRecorder(nil, corev1.EventSource{Component: component}), kind}
}

// Normal reports what went as it should.
func (r Recorder) Normal(about kinds.Object, reason, format string, details ...any) {
	r.events.Eventf(r.reference(about), corev1.EventTypeNormal, reason, format, details...)
}

// Warning reports what did not.
func (r Recorder) Warning(about kinds.Object, reason, format string, details ...any) {
	r.events.Eventf(r.reference(about), corev1.EventTypeWarning, reason, format, details...)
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
