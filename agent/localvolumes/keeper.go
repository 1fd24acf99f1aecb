// Package localvolumes makes and deletes the directories of the default class's volumes on one node.
//
// Start at [Run]. It acts only on what a PersistentVolume says, and never on one's
// absence: after a restore, or with another master, the directories must all stay.
package localvolumes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"skiff/agent/mirror"
	"skiff/internal/localvolume"
)

const (
	workers               = 4
	firstRetry, lastRetry = 5 * time.Millisecond, 30 * time.Second
	requestTimeout        = 10 * time.Second
)

// Config says whose volumes to keep, and where.
type Config struct {
	Client   corev1client.CoreV1Interface
	Events   record.EventRecorder
	NodeName string
	// Dir is an absolute path. It is made with the first volume.
	Dir string
	// Note is a file on the agent's own disk, by which it remembers having made Dir.
	Note string
}

type keeper struct {
	Config
	shelf   shelf
	volumes *mirror.Mirror[*corev1.PersistentVolume]
	// busy holds the volumes that a worker has, so that none is made and erased at once.
	busy sync.Map
}

var errBusy = errors.New("the last step is still under way")

// Run works until ctx ends. It does not wait for a deletion, which the next agent finishes.
func Run(ctx context.Context, config Config) {
	// Each has workers of its own, so that no new pod waits for the deletion of large volumes.
	making, erasing := newQueue(ctx), newQueue(ctx)
	k := &keeper{Config: config, shelf: shelf{config.Dir, config.Note}}
	k.volumes = mirror.New(mirror.Options[*corev1.PersistentVolume]{
		Client: config.Client.RESTClient(), Resource: "persistentvolumes", LabelSelector: localvolume.NodeLabel + "=" + config.NodeName,
		OnChange: func(_, volume *corev1.PersistentVolume) {
			if toErase(volume) {
				erasing.Add(volume.Name)
			} else if toMake(volume) {
				making.Add(volume.Name)
			}
		},
	})
	for range workers {
		go k.work(ctx, making, k.make)
		go k.work(ctx, erasing, k.erase)
	}
	k.volumes.Run(ctx)
}

func newQueue(ctx context.Context) workqueue.TypedRateLimitingInterface[string] {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry))
	context.AfterFunc(ctx, queue.ShutDown)
	return queue
}

func (k *keeper) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], do func(context.Context, string) error) {
	for {
		name, closed := queue.Get()
		if closed {
			return
		}
		err := errBusy
		if _, taken := k.busy.LoadOrStore(name, true); !taken {
			err = do(ctx, name)
			k.busy.Delete(name)
		}
		if err == nil || ctx.Err() != nil {
			queue.Forget(name)
		} else {
			slog.Warn("will try again", "volume", name, "error", err)
			queue.AddRateLimited(name)
		}
		queue.Done(name)
	}
}

func toMake(volume *corev1.PersistentVolume) bool {
	return volume != nil && localvolume.StateOf(volume) == localvolume.Wanted && volume.DeletionTimestamp == nil && !localvolume.Doomed(volume)
}

func toErase(volume *corev1.PersistentVolume) bool {
	return volume != nil && localvolume.Doomed(volume) && (localvolume.StateOf(volume) == localvolume.Made || localvolume.StateOf(volume) == localvolume.Wanted)
}

func (k *keeper) make(ctx context.Context, name string) error {
	volume, _ := k.volumes.Get("", name)
	if !toMake(volume) {
		return nil
	}
	if err := k.shelf.make(volume); err != nil {
		if claim := volume.Spec.ClaimRef; claim != nil {
			k.Events.Eventf(claim, corev1.EventTypeWarning, "ProvisioningFailed", "Node %s cannot make volume %s: %v", k.NodeName, name, err)
		}
		return err
	}
	return k.report(ctx, volume, localvolume.Made)
}

func (k *keeper) erase(ctx context.Context, name string) error {
	if volume, _ := k.volumes.Get("", name); !toErase(volume) {
		return nil
	}
	// The copy may be older than someone's change of mind.
	asking, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	volume, err := k.Client.PersistentVolumes().Get(asking, name, metav1.GetOptions{})
	if err != nil || !toErase(volume) {
		return err
	}
	switch err := k.shelf.erase(volume); {
	case errors.Is(err, errForeign):
		slog.Warn("a released volume is kept", "volume", name, "reason", err)
		return k.report(ctx, volume, localvolume.Foreign)
	case err != nil:
		k.Events.Eventf(volume, corev1.EventTypeWarning, "VolumeFailedDelete", "Node %s will try again: %v", k.NodeName, err)
		return err
	}
	slog.Info("deleted a released volume", "volume", name, "claim", volume.Spec.ClaimRef.Namespace+"/"+volume.Spec.ClaimRef.Name)
	return k.report(ctx, volume, localvolume.Deleted)
}

// report fails if the object has been replaced by another of its name, whose UID it would change.
func (k *keeper) report(ctx context.Context, volume *corev1.PersistentVolume, state localvolume.State) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "annotations": {%q: %q}}}`, volume.UID, localvolume.StateAnnotation, state)
	if _, err := k.Client.PersistentVolumes().Patch(ctx, volume.Name, types.MergePatchType, patch, metav1.PatchOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
