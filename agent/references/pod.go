package references

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// Source gives one pod the objects of its namespace. One that does not exist
// is an error that wraps ErrNotFound.
type Source interface {
	ConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error)
	Secret(ctx context.Context, name string) (*corev1.Secret, error)
}

// Pod is the Source of a pod on this node.
type Pod struct {
	UID, Namespace string
	ConfigMaps     *Cache[*corev1.ConfigMap]
	Secrets        *Cache[*corev1.Secret]
}

// ConfigMap implements [Source].
func (p Pod) ConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	return p.ConfigMaps.Get(ctx, p.UID, p.Namespace, name)
}

// Secret implements [Source].
func (p Pod) Secret(ctx context.Context, name string) (*corev1.Secret, error) {
	return p.Secrets.Get(ctx, p.UID, p.Namespace, name)
}

// Release ends the pod's use of them all.
func (p Pod) Release() {
	p.ConfigMaps.Release(p.UID)
	p.Secrets.Release(p.UID)
}
