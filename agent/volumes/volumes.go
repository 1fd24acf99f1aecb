// Package volumes sets up the volumes of a pod, and keeps their files current.
//
// Start at [Set]. Every step is safe to repeat after a crash. Files that come
// from the API are kept in memory, so Secrets and tokens never reach a disk.
//
//	DISK/volumes/kubernetes.io~empty-dir/<name>   emptyDir, where the kubelet has it
//	MEMORY/volumes/<name>                         configMap, secret, downwardAPI, projected
//	MEMORY/subpaths/<container>.<index>           bind mounts that pin a subPath
package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"skiff/agent/mounts"
	"skiff/agent/persistent"
	"skiff/agent/references"
)

const emptyDirKind = "kubernetes.io~empty-dir"

// Set is the volumes of one pod. It is safe for concurrent use.
type Set struct {
	// DiskDir and MemoryDir are the pod's own directories.
	DiskDir, MemoryDir string
	Objects            references.Source
	Accounts           corev1client.ServiceAccountInterface
	Allocatable        corev1.ResourceList
	// Persistent has the volumes whose data lies outside the pod. The set only finds them.
	Persistent persistent.Pod

	// writing is never held while waiting for a master: containers restart without one.
	writing  sync.Mutex
	tornDown bool

	mu     sync.Mutex
	tokens map[tokenKey]token
}

// Path is where a volume is on the node.
func (s *Set) Path(volume *corev1.Volume) string {
	switch {
	case volume.HostPath != nil:
		return volume.HostPath.Path
	case persistent.Handles(volume):
		return s.Persistent.Find(volume).Path
	case volume.EmptyDir != nil:
		return filepath.Join(s.DiskDir, "volumes", emptyDirKind, volume.Name)
	default:
		return filepath.Join(s.MemoryDir, "volumes", volume.Name)
	}
}

// Projected reports whether the volume's files come from the API. Containers
// can only read those.
func Projected(volume *corev1.Volume) bool { return projection(volume) != nil }

// Used lists the volumes that some container mounts, has as a device or reads variables from.
func Used(pod *corev1.Pod) []*corev1.Volume {
	names := map[string]bool{}
	note := func(mounts []corev1.VolumeMount, devices []corev1.VolumeDevice, env []corev1.EnvVar) {
		for _, device := range devices {
			names[device.Name] = true
		}
		for _, mount := range mounts {
			names[mount.Name] = true
		}
		for _, variable := range env {
			if variable.ValueFrom != nil && variable.ValueFrom.FileKeyRef != nil {
				names[variable.ValueFrom.FileKeyRef.VolumeName] = true
			}
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			note(containers[i].VolumeMounts, containers[i].VolumeDevices, containers[i].Env)
		}
	}
	for _, container := range pod.Spec.EphemeralContainers {
		note(container.VolumeMounts, container.VolumeDevices, container.Env)
	}
	var used []*corev1.Volume
	for i, volume := range pod.Spec.Volumes {
		if names[volume.Name] {
			used = append(used, &pod.Spec.Volumes[i])
		}
	}
	return used
}

// SetUp makes the volumes that do not exist yet.
func (s *Set) SetUp(ctx context.Context, pod *corev1.Pod) error {
	for _, volume := range Used(pod) {
		var err error
		switch path := s.Path(volume); {
		case volume.HostPath != nil:
			err = mounts.CheckHostPath(path, ptr.Deref(volume.HostPath.Type, corev1.HostPathUnset))
		case volume.EmptyDir != nil:
			err = s.makeEmptyDir(path, pod, volume.EmptyDir)
		case Projected(volume) && !published(path):
			err = s.project(ctx, pod, volume)
		}
		if err != nil {
			return setUpError(volume, err)
		}
	}
	return nil
}

// Refresh brings the files that come from the API up to date. A volume that
// fails keeps the files it has.
func (s *Set) Refresh(ctx context.Context, pod *corev1.Pod) (err error) {
	// The token of a volume that was never finished would otherwise stay due.
	s.mu.Lock()
	maps.DeleteFunc(s.tokens, func(_ tokenKey, held token) bool { return !time.Now().Before(held.renewAt) })
	s.mu.Unlock()
	for _, volume := range Used(pod) {
		if Projected(volume) && published(s.Path(volume)) {
			if failure := s.project(ctx, pod, volume); failure != nil {
				err = errors.Join(err, setUpError(volume, failure))
			}
		}
	}
	return err
}

// NextRefresh is when a token needs renewing, or zero if there is none.
func (s *Set) NextRefresh() (next time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, token := range s.tokens {
		if next.IsZero() || token.renewAt.Before(next) {
			next = token.renewAt
		}
	}
	return next
}

// TearDown deletes the volumes. It never enters a mount, so the node's own files stay.
func (s *Set) TearDown() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.tornDown = true
	if err := mounts.Remove(s.MemoryDir); err != nil {
		return err
	}
	return mounts.Remove(filepath.Join(s.DiskDir, "volumes"))
}

// Unmount drops what a reboot would: the volumes that are in memory.
func (s *Set) Unmount() error {
	emptyDirs := filepath.Join(s.DiskDir, "volumes", emptyDirKind)
	names, err := mounts.Names(emptyDirs)
	for _, name := range names {
		dir := filepath.Join(emptyDirs, name)
		mounted, failure := mounts.IsMountPoint(dir)
		if mounted {
			failure = mounts.Remove(dir)
		}
		err = errors.Join(err, failure)
	}
	return errors.Join(err, mounts.Remove(s.MemoryDir))
}

func setUpError(volume *corev1.Volume, err error) error {
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", volume.Name, err)
}

func fsGroup(pod *corev1.Pod) *int64 {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	return pod.Spec.SecurityContext.FSGroup
}

func (s *Set) makeEmptyDir(path string, pod *corev1.Pod, source *corev1.EmptyDirVolumeSource) error {
	mode, group := uint32(ptr.Deref(source.Mode, 0o777)), fsGroup(pod)
	if source.Mode == nil && source.Medium == corev1.StorageMediumMemory {
		mode |= unix.S_ISVTX // as any tmpfs has it
	}
	if group != nil {
		mode |= setGID | 0o770
	}
	owner := fmt.Sprintf("mode=%o,gid=%d", mode, ptr.Deref(group, 0))
	if OnHugePages(source.Medium) {
		size, err := hugePageSize(pod, source.Medium)
		if err != nil {
			return err
		}
		options := fmt.Sprintf("%s,pagesize=%d", owner, size)
		if source.SizeLimit != nil && source.SizeLimit.Sign() > 0 {
			options += fmt.Sprintf(",size=%d", source.SizeLimit.Value())
		}
		return mounts.Once("hugetlbfs", path, 0, options)
	}
	if source.Medium == corev1.StorageMediumMemory {
		size := s.Allocatable.Memory().Value()
		podLimits := resource.PodLimits(pod, resource.PodResourcesOptions{})
		if limit := podLimits.Memory().Value(); limit > 0 {
			size = min(size, limit)
		}
		if source.SizeLimit != nil && source.SizeLimit.Sign() > 0 {
			size = min(size, source.SizeLimit.Value())
		}
		return mounts.Once("tmpfs", path, 0, fmt.Sprintf("%s,size=%d", owner, size))
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The pod may change its mode later, so it is set once, before the name appears.
	draft := path + ".new"
	if err := os.MkdirAll(draft, 0o750); err != nil {
		return err
	}
	if err := own(draft, mode, nil, group); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// OnHugePages reports whether an emptyDir's medium is huge pages, of any size.
func OnHugePages(medium corev1.StorageMedium) bool {
	return medium == corev1.StorageMediumHugePages || strings.HasPrefix(string(medium), string(corev1.StorageMediumHugePagesPrefix))
}

// hugePageSize is the size that the medium names, or else the only one that the pod asks for.
func hugePageSize(pod *corev1.Pod, medium corev1.StorageMedium) (int64, error) {
	var sizes []string
	for name := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
		size, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
		if huge && (medium == corev1.StorageMediumHugePages || medium == corev1.StorageMediumHugePagesPrefix+corev1.StorageMedium(size)) {
			sizes = append(sizes, size)
		}
	}
	if len(sizes) != 1 {
		return 0, fmt.Errorf("medium %s matches %d of the pod's requests for huge pages, and must match one", medium, len(sizes))
	}
	size, err := apiresource.ParseQuantity(sizes[0])
	return size.Value(), err
}
