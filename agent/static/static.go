// Package static runs the pods whose manifests are in a folder on the node.
//
// Each becomes a mirror pod in the API, where the master fills in its defaults
// and checks it. From there it runs like any other pod of the node, and so also
// after a reboot with no master.
package static

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"

	"skiff/agent/inotify"
	"skiff/agent/mounts"
)

const (
	hashAnnotation   = "kubernetes.io/config.hash"
	sourceAnnotation = "kubernetes.io/config.source"

	maxManifestBytes = 1 << 20
	// settleTime lets an editor finish replacing a file.
	settleTime   = 100 * time.Millisecond
	longestRetry = time.Minute
)

// Folder keeps the node's mirror pods the same as the manifests in Dir.
type Folder struct {
	Dir    string
	Client kubernetes.Interface
	// Node returns this node's Node, or nil. Pods returns its pods.
	Node func() *corev1.Node
	Pods func() []*corev1.Pod
	// Changed receives when a mirror pod has come or gone. It needs a buffer of one.
	Changed chan struct{}
}

// Run follows the folder until ctx ends.
func (f Folder) Run(ctx context.Context) error {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return err
	}
	stop, err := inotify.Watch(f.Dir, unix.IN_CLOSE_WRITE|unix.IN_CREATE|unix.IN_MOVE|unix.IN_DELETE, func() {
		select {
		case f.Changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for pause := time.Second; ; {
		var retry <-chan time.Time
		if err := f.reconcile(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot update the static pods; trying again", "error", err)
			retry, pause = time.After(pause), min(2*pause, longestRetry)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-retry:
		case <-f.Changed:
			pause = time.Second
			time.Sleep(settleTime)
		}
	}
}

func (f Folder) reconcile(ctx context.Context) error {
	names, failures := mounts.Names(f.Dir)
	wanted := map[types.NamespacedName]*corev1.Pod{}
	for _, name := range names {
		if strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~") {
			continue
		}
		if err := f.read(filepath.Join(f.Dir, name), wanted); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", filepath.Join(f.Dir, name), err))
		}
	}
	// A slip of the hand must not stop a pod, so none goes while a file cannot be read.
	allRead := failures == nil
	for _, pod := range f.Pods() {
		key := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
		hash, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
		if !mirror {
			continue
		}
		want, pods := wanted[key], f.Client.CoreV1().Pods(pod.Namespace)
		delete(wanted, key)
		if pod.DeletionTimestamp != nil || want == nil && !allRead || want != nil && want.Annotations[hashAnnotation] == hash {
			continue
		}
		var err error
		if want != nil {
			if _, err = pods.Create(ctx, want, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); apierrors.IsAlreadyExists(err) {
				err = nil // so it is valid
			}
		}
		if err == nil {
			err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
		}
		failures = errors.Join(failures, err)
	}
	for _, pod := range wanted {
		_, err := f.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		failures = errors.Join(failures, err)
	}
	return failures
}

// read adds the mirror pods for a file's manifests.
func (f Folder) read(path string, wanted map[types.NamespacedName]*corev1.Pod) error {
	handle, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	text, err := mounts.ReadRegular(handle, maxManifestBytes)
	if err = errors.Join(err, handle.Close()); err != nil {
		return err
	}
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))), 4096)
	for {
		var pod *corev1.Pod
		switch err := documents.Decode(&pod); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case pod == nil:
			continue
		}
		if err := f.mirror(pod); err != nil {
			return err
		}
		wanted[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = pod
	}
}

// mirror turns a manifest into its mirror pod.
func (f Folder) mirror(pod *corev1.Pod) error {
	node := f.Node()
	if node == nil {
		return errors.New("the node is not registered")
	}
	if pod.APIVersion != "v1" || pod.Kind != "Pod" {
		return fmt.Errorf("it holds a %s %s, and only a v1 Pod can be static", pod.APIVersion, pod.Kind)
	}
	// JSON leaves out what is not set, so a later release finds the same hash.
	content, err := json.Marshal(pod)
	hash := fmt.Sprintf("%.16x", sha256.Sum256(content))
	pod.ObjectMeta = metav1.ObjectMeta{
		Name: pod.Name + "-" + node.Name, Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault), Labels: pod.Labels, Annotations: pod.Annotations,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
	}
	for key, value := range map[string]string{hashAnnotation: hash, corev1.MirrorPodAnnotationKey: hash, sourceAnnotation: "file"} {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	pod.Spec.NodeName = node.Name
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	return err
}
