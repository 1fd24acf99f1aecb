package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds"
)

// References are the names of the objects that a pod uses in its namespace.
type References struct {
	Secrets, ConfigMaps, Claims []string
}

// Referenced lists what the pod's node has to be able to read.
func Referenced(pod *corev1.Pod) References {
	found := References{Claims: Claims(pod)}
	for _, pull := range pod.Spec.ImagePullSecrets {
		found.Secrets = append(found.Secrets, pull.Name)
	}
	for container := range Containers(&pod.Spec) {
		found.addEnvironment(container)
	}
	for i := range pod.Spec.Volumes {
		found.addVolume(&pod.Spec.Volumes[i])
	}
	return found
}

// Claims names each of the pod's claims once.
func Claims(pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		if name := kinds.ClaimOf(pod, &pod.Spec.Volumes[i]); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (r *References) addEnvironment(container *corev1.Container) {
	for _, source := range container.EnvFrom {
		if source.SecretRef != nil {
			r.Secrets = append(r.Secrets, source.SecretRef.Name)
		}
		if source.ConfigMapRef != nil {
			r.ConfigMaps = append(r.ConfigMaps, source.ConfigMapRef.Name)
		}
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			r.Secrets = append(r.Secrets, from.SecretKeyRef.Name)
		case from.ConfigMapKeyRef != nil:
			r.ConfigMaps = append(r.ConfigMaps, from.ConfigMapKeyRef.Name)
		}
	}
}

func (r *References) addVolume(volume *corev1.Volume) {
	switch {
	case volume.Secret != nil:
		r.Secrets = append(r.Secrets, volume.Secret.SecretName)
	case volume.ConfigMap != nil:
		r.ConfigMaps = append(r.ConfigMaps, volume.ConfigMap.Name)
	case volume.CSI != nil && volume.CSI.NodePublishSecretRef != nil:
		r.Secrets = append(r.Secrets, volume.CSI.NodePublishSecretRef.Name)
	case volume.ISCSI != nil && volume.ISCSI.SecretRef != nil:
		r.Secrets = append(r.Secrets, volume.ISCSI.SecretRef.Name)
	case volume.FlexVolume != nil && volume.FlexVolume.SecretRef != nil:
		r.Secrets = append(r.Secrets, volume.FlexVolume.SecretRef.Name)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				r.Secrets = append(r.Secrets, source.Secret.Name)
			}
			if source.ConfigMap != nil {
				r.ConfigMaps = append(r.ConfigMaps, source.ConfigMap.Name)
			}
		}
	}
}
