package persistent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/csi"
	"skiff/agent/mounts"
	"skiff/internal/csinames"
)

const (
	attachTimeout = 2 * time.Minute
	// republishPeriod is how often the kubelet looks at a quiet pod.
	republishPeriod = time.Minute
)

// settingsOf is a driver's CSIDriver, or what applies without one.
func (m *Manager) settingsOf(ctx context.Context, driver string) (storagev1.CSIDriverSpec, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, err := m.Client.StorageV1().CSIDrivers().Get(ctx, driver, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return storagev1.CSIDriverSpec{VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}}, nil
	}
	if err != nil {
		return storagev1.CSIDriverSpec{}, err
	}
	return object.Spec, nil
}

func (m *Manager) planDriven(ctx context.Context, e entry, s source) (entry, error) {
	e.Kind, e.Driver, e.Handle, e.Inline = driven, s.Spec.CSI.Driver, s.Spec.CSI.VolumeHandle, s.claim == nil
	settings, err := m.settingsOf(ctx, e.Driver)
	if err != nil {
		return e, err
	}
	if mode := e.lifecycle(); !slices.Contains(settings.VolumeLifecycleModes, mode) {
		return e, fmt.Errorf("volume mode %q not supported by driver %s (its CSIDriver object must list it in volumeLifecycleModes)", mode, e.Driver)
	}
	e.Volume = string(csinames.Unique(e.Driver, e.Handle))
	e.Attached = !e.Inline && ptr.Deref(settings.AttachRequired, true)
	e.Republish = ptr.Deref(settings.RequiresRepublish, false) && !e.Block
	switch shared := filepath.Join(m.Dirs.Kubelet, "plugins/kubernetes.io/csi"); {
	case e.Block:
		e.Path, e.Staging = filepath.Join(shared, "volumeDevices/publish", e.Label, e.PodUID), filepath.Join(shared, "volumeDevices/staging", e.Label)
	case e.Inline:
		e.Path = filepath.Join(m.podPath(e, "csi"), "mount")
	default:
		e.Path = filepath.Join(m.podPath(e, "csi"), "mount")
		e.Staging = filepath.Join(shared, e.Driver, fmt.Sprintf("%x", sha256.Sum256([]byte(e.Handle))), "globalmount")
	}
	return e, nil
}

// awaitAttachment returns what the driver's controller said when it attached the volume.
// The master detaches only what the Node does not show in use, and takes it off the Node
// first. So once one version of the Node shows both, the volume stays.
func (m *Manager) awaitAttachment(ctx context.Context, e entry) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	name := corev1.UniqueVolumeName(e.Volume)
	if _, err := m.awaitNode(ctx, func(node *corev1.Node) bool {
		return slices.Contains(node.Status.VolumesInUse, name) &&
			slices.ContainsFunc(node.Status.VolumesAttached, func(attached corev1.AttachedVolume) bool { return attached.Name == name })
	}); err != nil {
		return nil, fmt.Errorf("it has not been attached to this node in %s", attachTimeout)
	}
	attachment, err := m.Client.StorageV1().VolumeAttachments().Get(ctx, csinames.Attachment(e.Driver, e.Handle, m.NodeName), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if !attachment.Status.Attached || attachment.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the VolumeAttachment %s is not attached, or is being deleted", attachment.Name)
	}
	return attachment.Status.AttachmentMetadata, nil
}

// connect reaches a driver. Calls to it outlast the pod's patience: one that was cut short
// could finish after the call that undoes it.
func (m *Manager) connect(e *entry) (_ *csi.Driver, err error) {
	if m.Drivers != nil { // or the node is shutting down, and has only the entry
		if e.Endpoint, err = m.Drivers.Endpoint(e.Driver); err != nil {
			return nil, err
		}
	}
	return csi.Connect(m.lifetime, e.Endpoint)
}

// setUpDriven stages and publishes, or for a ready entry publishes again.
func (p Pod) setUpDriven(ctx context.Context, e entry, s source) (entry, error) {
	settings, err := p.settingsOf(ctx, e.Driver)
	if err != nil {
		return e, err
	}
	var attachment map[string]string
	if e.Attached {
		if attachment, err = p.awaitAttachment(ctx, e); err != nil {
			return e, failedStep{"WaitForAttach", err}
		}
	}
	driver, err := p.connect(&e)
	if err != nil {
		return e, err
	}
	defer driver.Close()
	if !e.Ready && e.Staging != "" && driver.Can(spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME) {
		if err := p.stage(ctx, driver, &e, s, attachment); err != nil {
			return e, failedStep{"MountDevice", err}
		}
	}
	if err := p.publish(ctx, driver, &e, s, settings, attachment); err != nil || e.Ready || !takesFSGroup(driver, s, settings) {
		return e, err
	}
	return e, p.applyFSGroup(ctx, e, s)
}

// noting sets a flag of the entry, on disk, before a call that may mount something at path.
func (m *Manager) noting(e *entry, flag *bool, path string, call func() error) error {
	before := *flag
	*flag = true
	if err := m.save(*e); err != nil {
		return err
	}
	err := call()
	// A pod whose volume was never good must not need the driver in order to end.
	if csi.Refused(err) && !before && undone(nil, path) == nil {
		*flag = false
		return errors.Join(err, m.save(*e))
	}
	return err
}

func (p Pod) stage(ctx context.Context, driver *csi.Driver, e *entry, s source, attachment map[string]string) error {
	secrets, err := p.secret(ctx, s.Spec.CSI.NodeStageSecretRef)
	if err != nil {
		return err
	}
	return p.noting(e, &e.Staged, e.Staging, func() error {
		if slices.ContainsFunc(p.others(*e), func(other entry) bool { return other.Ready && other.Staging == e.Staging && other.intact() == nil }) {
			return nil
		}
		if err := os.MkdirAll(e.Staging, 0o750); err != nil && !errors.Is(err, fs.ErrExist) { // a dead mount is the driver's to mend
			return err
		}
		if err := p.describe(*e, e.Staging); err != nil {
			return err
		}
		_, err := driver.NodeStageVolume(p.lifetime, &spec.NodeStageVolumeRequest{
			VolumeId: e.Handle, StagingTargetPath: e.Staging, VolumeCapability: capability(driver, s),
			PublishContext: attachment, VolumeContext: s.Spec.CSI.VolumeAttributes, Secrets: secrets,
		})
		return err
	})
}

func (p Pod) publish(ctx context.Context, driver *csi.Driver, e *entry, s source, settings storagev1.CSIDriverSpec, attachment map[string]string) error {
	request := &spec.NodePublishVolumeRequest{
		VolumeId: e.Handle, TargetPath: e.Path, StagingTargetPath: e.stagedAt(), VolumeCapability: capability(driver, s),
		Readonly: e.ReadOnly, PublishContext: attachment,
	}
	var err error
	if request.VolumeContext, request.Secrets, err = p.introduce(ctx, s, settings); err != nil {
		return err
	}
	return p.noting(e, &e.Published, e.Path, func() error {
		if err := os.MkdirAll(filepath.Dir(e.Path), 0o750); err != nil {
			return err
		}
		if err := p.describe(*e, e.Path); err != nil {
			return err
		}
		if _, err := driver.NodePublishVolume(p.lifetime, request); err != nil {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.uses[e.useID].publishedAt = time.Now()
		return nil
	})
}

func (e entry) stagedAt() string {
	if e.Staged {
		return e.Staging
	}
	return ""
}

func (m *Manager) republishAt(id useID) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u := m.uses[id]; u != nil {
		return u.publishedAt.Add(republishPeriod)
	}
	return time.Time{}
}

// tearDownDriven unpublishes, and unstages after the volume's last use on this node.
func (m *Manager) tearDownDriven(e entry) error {
	sharing := func(other entry) bool { return other.Staged && other.Staging == e.Staging }
	last := !slices.ContainsFunc(m.others(e), sharing)
	if e.Published || e.Staged && last {
		driver, err := m.connect(&e)
		if err != nil {
			return err
		}
		defer driver.Close()
		if e.Published {
			_, err := driver.NodeUnpublishVolume(m.lifetime, &spec.NodeUnpublishVolumeRequest{VolumeId: e.Handle, TargetPath: e.Path})
			if err := undone(err, e.Path); err != nil {
				return err
			}
		}
		if e.Staged && last {
			_, err := driver.NodeUnstageVolume(m.lifetime, &spec.NodeUnstageVolumeRequest{VolumeId: e.Handle, StagingTargetPath: e.Staging})
			if err := undone(err, e.Staging); err != nil {
				return err
			}
		}
	}
	made := []string{e.Path, descriptionOf(e.Path), filepath.Dir(e.Path)}
	if last && e.Block {
		made = append(made, e.Staging)
	} else if last && !e.Inline {
		made = append(made, e.Staging, descriptionOf(e.Staging), filepath.Dir(e.Staging))
	}
	for _, path := range made {
		_ = os.Remove(path) // a folder stays while it holds anything else
	}
	return nil
}

// undone does not take a driver's word that nothing is mounted at path. The volume would be detached next.
func undone(answer error, path string) error {
	if answer != nil && status.Code(answer) != codes.NotFound {
		return answer
	}
	mounted, err := mounts.IsMountPoint(path)
	if mounted {
		return fmt.Errorf("the driver has left %s mounted", path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
