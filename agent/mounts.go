package agent

import (
	"context"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"skiff/agent/cgroups"
	"skiff/agent/csi"
	"skiff/agent/mounts"
	"skiff/agent/persistent"
)

// openMounts needs the node's reporter, and comes before the pods.
func (a *agent) openMounts(ctx context.Context, config Config, client kubernetes.Interface, events record.EventRecorder) (err error) {
	a.drivers = &csi.Registry{Dir: filepath.Join(kubeletDir, "plugins_registry"), Client: client, NodeName: config.NodeName}
	a.persistent, err = persistent.Open(ctx, persistent.Options{
		Client: client, Events: events, Drivers: a.drivers, Helpers: mounts.Helpers{Shelter: cgroups.AddMonitor},
		Dirs: podDirs(config.DataDir).Persistent(), NodeName: config.NodeName,
		OnInUse: a.node.SetVolumesInUse, OnChange: func(podUID string) { a.pods.StorageChanged(podUID) },
		AwaitStopped: func(ctx context.Context, podUID string) { a.pods.AwaitStopped(ctx, podUID) },
	})
	return err
}

func (a *agent) nodeChanged(node *corev1.Node) {
	a.node.NodeChanged(node)
	a.persistent.NodeChanged(node)
}
