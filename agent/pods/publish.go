package pods

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// firstStatusHold lets a pod that starts quickly be reported once, as running.
const firstStatusHold = time.Second

// publisher keeps at most one write to the API under way.
type publisher struct {
	busy               bool
	holdUntil, retryAt time.Time
	failures           int
	// sent became the pod's version. The master may have stored it in another form.
	sent    *corev1.PodStatus
	version string
	// deleted is the version that was last asked to be deleted.
	deleted string
}

// publish reports the pod's status if that has changed, and deletes a pod that
// has ended on request. It returns when to look again.
func (w *worker) publish(s *state) time.Time {
	if !s.goneAt.IsZero() {
		return time.Time{}
	}
	status := report(s, w.Network.Addresses())
	w.announceBackOffs(s, &status)
	w.mu.Lock()
	defer w.mu.Unlock()
	p, pod := &w.publisher, w.wanted
	// The address goes with the sandbox, and a short pod may have had no status yet.
	if status.PodIP != "" {
		w.podIPs = status.PodIPs
	} else if len(w.podIPs) > 0 {
		status.PodIP, status.PodIPs = w.podIPs[0].IP, w.podIPs
	}
	switch {
	case p.busy || s.unconfirmed:
		return time.Time{}
	case pod.ResourceVersion != s.pod.ResourceVersion:
		return s.now
	case s.starting && s.now.Before(p.holdUntil):
		return p.holdUntil
	case s.now.Before(p.retryAt):
		return p.retryAt
	}
	pods := w.Client.CoreV1().Pods(w.namespace)
	switch {
	case !apiequality.Semantic.DeepEqual(status, pod.Status) && (pod.ResourceVersion != p.version || !apiequality.Semantic.DeepEqual(&status, p.sent)):
		updated := pod.DeepCopy()
		updated.Status = *status.DeepCopy()
		w.write(func(ctx context.Context) error {
			stored, err := pods.UpdateStatus(ctx, updated, metav1.UpdateOptions{})
			w.mu.Lock()
			defer w.mu.Unlock()
			if err == nil {
				stored.ManagedFields = nil
				if p.sent, p.version = &status, stored.ResourceVersion; w.wanted == pod {
					w.wanted = stored
				}
			}
			return err
		})
	case terminal(status.Phase) && s.released && pod.DeletionTimestamp != nil && seconds(pod.DeletionGracePeriodSeconds) > 0 && p.deleted != pod.ResourceVersion:
		w.write(func(ctx context.Context) error {
			err := pods.Delete(ctx, w.name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(w.uid)})
			w.mu.Lock()
			defer w.mu.Unlock()
			if err == nil {
				p.deleted = pod.ResourceVersion
			}
			return err
		})
	}
	return time.Time{}
}

// write makes a request beside the worker. The caller holds the lock.
func (w *worker) write(request func(context.Context) error) {
	p, base := &w.publisher, w.wanted
	p.busy = true
	w.running.Go(func() {
		ctx, cancel := context.WithTimeout(w.lifetime, requestTimeout)
		defer cancel()
		err := request(ctx)
		w.change(func(*state) {
			p.busy = false
			overtaken := apierrors.IsConflict(err) || apierrors.IsNotFound(err)
			if err == nil || overtaken && w.wanted != base {
				p.failures = 0
				return
			}
			p.failures++
			p.retryAt = time.Now().Add(doubling(50*time.Millisecond, 5*time.Second, p.failures))
			if p.failures == 5 {
				slog.Warn("cannot report on pod; still trying", "namespace", w.namespace, "pod", w.name, "error", err)
			}
		})
	})
}

// announceBackOffs sends an event when a container begins to wait out a back-off.
func (w *worker) announceBackOffs(s *state, status *corev1.PodStatus) {
	statuses := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
	for i, m := range members(s.pod) {
		reason := ""
		if i < len(statuses) && statuses[i].State.Waiting != nil {
			reason = statuses[i].State.Waiting.Reason
		}
		waits := reason == reasonCrashLoop || reason == reasonPullBackOff
		switch {
		case w.backingOff[m.Name] || !s.endingSince.IsZero():
		case reason == reasonCrashLoop:
			w.warn(m.fieldPath(), "BackOff", "Back-off restarting failed container %s in pod %s", m.Name, describe(s.pod))
		case reason == reasonPullBackOff:
			w.note(m.fieldPath(), "BackOff", "Back-off pulling image %q", m.Image)
		}
		w.backingOff[m.Name] = waits && !s.starting
	}
}

// refresher keeps at most one update of the pod's volumes under way.
type refresher struct {
	busy, due bool
	// changes counts changes to what the files are made from.
	changes  int
	failures int
	retryAt  time.Time
}

// refresh updates the files that come from the API, if they may be out of date.
// It returns when to look again.
func (w *worker) refresh(s *state) time.Time {
	if !s.sandbox.Ready {
		return time.Time{}
	}
	next := w.volumes.NextRefresh()
	if republish := w.volumes.Persistent.NextRefresh(); next.IsZero() || !republish.IsZero() && republish.Before(next) {
		next = republish
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.refresher
	if r.failures > 0 {
		next = r.retryAt
	}
	if r.busy {
		return time.Time{}
	}
	if !r.due && (next.IsZero() || s.now.Before(next)) {
		return next
	}
	r.busy, r.due = true, false
	pod := w.effective()
	w.running.Go(func() {
		err := w.volumes.Refresh(w.alive, pod)
		w.holdVariables(pod)
		err = errors.Join(err, w.volumes.Persistent.Refresh(w.alive, pod, persistentIn(pod)))
		if err != nil && w.active.Err() == nil {
			w.warn("", "FailedMount", "%v", err)
		}
		w.change(func(*state) {
			if r.busy = false; err == nil {
				r.failures = 0
				return
			}
			r.failures++
			r.retryAt = time.Now().Add(doubling(firstRetry, longestRetry, r.failures))
		})
	})
	return time.Time{}
}
