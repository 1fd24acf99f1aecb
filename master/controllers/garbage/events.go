package garbage

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const eventLifetime = time.Hour

func expireEvents(ctx context.Context, h *control.Host) {
	events := registry.WriterOf(h.Actor("event-expiry"), kinds.Events)
	loop := control.NewLoop(ctx, h, "event-expiry", 4, func(ctx context.Context, key control.Key) (time.Duration, error) {
		event := events.Get(key.Namespace, key.Name)
		if event == nil {
			return 0, nil
		}
		if left := timeLeft(event); left > 0 {
			return left, nil
		}
		return 0, events.Delete(ctx, event)
	})
	events.OnChange(ctx, func(old, event *corev1.Event) {
		if old == nil {
			loop.AddAfter(control.KeyOf(old, event), timeLeft(event))
		}
	})
}

// timeLeft counts from the last time that the event is known to have been written.
func timeLeft(event *corev1.Event) time.Duration {
	written := event.CreationTimestamp.Time
	for _, owner := range event.ManagedFields {
		if owner.Time != nil && owner.Time.After(written) && owner.Time.Time.Before(time.Now()) {
			written = owner.Time.Time
		}
	}
	return eventLifetime - time.Since(written)
}
