//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// mountVolume makes a PersistentVolume from a spec in YAML, and a claim of this name for it.
func (s podSpace) mountVolume(claim, spec string) *corev1.PersistentVolume {
	s.Helper()
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: s.namespace + "-" + claim}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity:    corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
	}}
	s.check(yaml.UnmarshalStrict([]byte(spec), &volume.Spec))
	if volume.Spec.Local != nil && volume.Spec.NodeAffinity == nil {
		s.check(yaml.UnmarshalStrict([]byte(`required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}`), &volume.Spec.NodeAffinity))
	}
	volume, err := s.client.CoreV1().PersistentVolumes().Create(s.Context(), volume, metav1.CreateOptions{})
	s.check(err)
	_, err = s.client.CoreV1().PersistentVolumeClaims(s.namespace).Create(s.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claim},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: volume.Name, StorageClassName: &volume.Spec.StorageClassName, AccessModes: volume.Spec.AccessModes, VolumeMode: volume.Spec.VolumeMode,
			Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
		},
	}, metav1.CreateOptions{})
	s.check(err)
	return volume
}

// mountUser is the spec of a pod with a claim at /v, after any lines that are given.
func mountUser(claim string, lines ...string) string {
	return strings.Join(append(lines,
		"volumes: [{name: v, persistentVolumeClaim: {claimName: "+claim+"}}]", "containers: [{volumeMounts: [{name: v, mountPath: /v}]}]"), "\n")
}

// mountGrow does a resizer's part of an expansion.
func (s podSpace) mountGrow(claim, size string) {
	s.Helper()
	_, err := s.client.CoreV1().PersistentVolumes().Patch(s.Context(), s.namespace+"-"+claim, "application/merge-patch+json",
		fmt.Appendf(nil, `{"spec": {"capacity": {"storage": %q}}}`, size), metav1.PatchOptions{})
	s.check(err)
	_, err = s.client.CoreV1().PersistentVolumeClaims(s.namespace).Patch(s.Context(), claim, "application/merge-patch+json", fmt.Appendf(nil, `{"status": {"allocatedResources": {"storage": %q},
		"allocatedResourceStatuses": {"storage": "NodeResizePending"}, "conditions": [{"type": "FileSystemResizePending", "status": "True"}]}}`, size), metav1.PatchOptions{}, "status")
	s.check(err)
}

// mountAwaitSize waits for the node's part.
func (s podSpace) mountAwaitSize(claim, size string) {
	s.Helper()
	s.eventually(func() error {
		now, err := s.client.CoreV1().PersistentVolumeClaims(s.namespace).Get(s.Context(), claim, metav1.GetOptions{})
		if err == nil && (!now.Status.Capacity.Storage().Equal(resource.MustParse(size)) || len(now.Status.Conditions)+len(now.Status.AllocatedResourceStatuses) > 0) {
			err = fmt.Errorf("the claim has status %s", &now.Status)
		}
		return err
	})
}

// mountCapacities has the capacity that the node's summary gives each of the namespace's claims.
func (s podSpace) mountCapacities(node string) map[string]int64 {
	s.Helper()
	var summary struct {
		Pods []struct {
			Volume []struct {
				CapacityBytes int64
				PVCRef        struct{ Name, Namespace string }
			}
		}
	}
	s.check(json.Unmarshal(s.fromNode(node, "stats/summary"), &summary))
	capacities := map[string]int64{}
	for _, pod := range summary.Pods {
		for _, volume := range pod.Volume {
			if volume.PVCRef.Namespace == s.namespace {
				capacities[volume.PVCRef.Name] = volume.CapacityBytes
			}
		}
	}
	return capacities
}

// loopDevice is a real block device over a file.
type loopDevice struct {
	path, image string
	handle      *os.File
}

// mountLoop makes a blank device. The kernel frees it when its last user has gone, even if the test is killed.
func (s podSpace) mountLoop(mebibytes int64) loopDevice {
	s.Helper()
	image, err := os.Create(s.TempDir() + "/image")
	s.check(err)
	control, err := os.Open("/dev/loop-control")
	s.check(errors.Join(err, image.Truncate(mebibytes<<20)))
	defer func() { s.check(errors.Join(image.Close(), control.Close())) }()
	loop := loopDevice{image: image.Name()}
	// Another test may take the free one first.
	s.eventually(func() error {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		s.check(err)
		loop.path = "/dev/loop" + strconv.Itoa(number)
		if loop.handle, err = os.OpenFile(loop.path, os.O_RDWR, 0); err != nil {
			return err
		}
		if err := unix.IoctlLoopConfigure(int(loop.handle.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}); err != nil {
			return errors.Join(err, loop.handle.Close())
		}
		return nil
	})
	s.Cleanup(func() { s.check(loop.handle.Close()) })
	return loop
}
