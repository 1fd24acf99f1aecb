package garbage

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

func expireEvents(ctx context.Context, h *control.Host, lifetime time.Duration) {
	events := registry.WriterOf(h.Actor("event-expiry"), kinds.Events)
	loop := control.NewLoop(ctx, h, "event-expiry", 4, func(ctx context.Context, key control.Key) (time.Duration, error) {
		event := events.Get(key.Namespace, key.Name)
		if event == nil {
			return 0, nil
		}
		if left := lifetime - age(event); left > 0 {
			return left, nil
		}
		return 0, events.Delete(ctx, event)
	})
	events.OnChange(ctx, func(old, event *corev1.Event) {
		if old == nil {
			loop.AddAfter(control.KeyOf(old, event), lifetime-age(event))
		}
	})
}

// age counts from the last time that the event is known to have been written.
func age(event *corev1.Event) time.Duration {
	written := event.CreationTimestamp.Time
	for _, owner := range event.ManagedFields {
		if owner.Time != nil && owner.Time.After(written) && owner.Time.Time.Before(time.Now()) {
			written = owner.Time.Time
		}
	}
	return time.Since(written)
}
