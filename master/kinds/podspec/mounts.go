package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

func (s *subject) mounts(container check.At, c *corev1.Container) {
	list, paths := container.Field("volumeMounts"), check.Seen[string]{}
	for i := range c.VolumeMounts {
		mount, at := &c.VolumeMounts[i], list.Index(i)
		name, path := at.Field("name"), at.Field("mountPath")
		name.NotEmpty(mount.Name)
		if s.volumes[mount.Name] == nil {
			name.NotFound(mount.Name)
		}
		path.NotEmpty(mount.MountPath)
		if !paths.Add(mount.MountPath) {
			path.Invalid(mount.MountPath, "must be unique")
		}
		for _, device := range c.VolumeDevices {
			if device.Name == mount.Name {
				name.Invalid(mount.Name, "must not already exist in volumeDevices")
			}
			if device.DevicePath == mount.MountPath {
				path.Invalid(mount.MountPath, "must not already exist as a path in volumeDevices")
			}
		}
		if mount.SubPath != "" {
			list.Field("subPath").DescendingPath(mount.SubPath)
		}
		if mount.SubPathExpr != "" {
			list.Field("subPathExpr").DescendingPath(mount.SubPathExpr)
			if mount.SubPath != "" {
				at.Field("subPathExpr").Invalid(mount.SubPathExpr, "subPathExpr and subPath are mutually exclusive")
			}
		}
		mountModes(list, mount, c)
		for j, option := range mount.BindMountOptions {
			check.OneOf(at.Field("bindMountOptions").Index(j), option, "nodev", "noexec", "nosuid")
		}
		if volume := s.volumes[mount.Name]; volume != nil {
			at.Field("bindMountOptions").ForbidIf(volume.Image != nil && len(mount.BindMountOptions) > 0, "may not be used with an image volume")
		}
	}
	if len(c.VolumeDevices) > 0 {
		s.devices(container.Field("volumeDevices"), c)
	}
}

func mountModes(list check.At, mount *corev1.VolumeMount, c *corev1.Container) {
	propagation := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone)
	if propagation != corev1.MountPropagationNone {
		at := list.Field("mountPropagation")
		check.OneOf(at, propagation, corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
		privileged := c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
		at.ForbidIf(propagation == corev1.MountPropagationBidirectional && !privileged, "Bidirectional mount propagation is available only to privileged containers")
	}
	if mode := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled); mode != corev1.RecursiveReadOnlyDisabled {
		at := list.Field("recursiveReadOnly")
		if check.OneOf(at, mode, corev1.RecursiveReadOnlyDisabled, corev1.RecursiveReadOnlyEnabled, corev1.RecursiveReadOnlyIfPossible) {
			at.ForbidIf(!mount.ReadOnly, "may only be specified when readOnly is true")
			at.ForbidIf(propagation != corev1.MountPropagationNone, "may only be specified when mountPropagation is None or not specified")
		}
	}
}

func (s *subject) devices(list check.At, c *corev1.Container) {
	names, paths := check.Seen[string]{}, check.Seen[string]{}
	for i, device := range c.VolumeDevices {
		name, path := list.Index(i).Field("name"), list.Index(i).Field("devicePath")
		name.NotEmpty(device.Name)
		switch source := s.volumes[device.Name]; {
		case source == nil:
			name.NotFound(device.Name)
		case source.PersistentVolumeClaim == nil && source.Ephemeral == nil:
			name.Invalid(device.Name, "only a PersistentVolumeClaim or ephemeral volume can be a block device")
		}
		path.NotEmpty(device.DevicePath)
		path.NoBacksteps(device.DevicePath)
		if !names.Add(device.Name) || slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == device.Name }) {
			name.Invalid(device.Name, "must be unique among volumeDevices and volumeMounts")
		}
		if !paths.Add(device.DevicePath) || slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == device.DevicePath }) {
			path.Invalid(device.DevicePath, "must be unique among volumeDevices and volumeMounts")
		}
	}
}
