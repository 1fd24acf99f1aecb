package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	// leavePatience is for a master that may be shutting down too.
	leavePatience = 3 * time.Second
	// proxyAllowance lets other nodes stop sending new connections.
	proxyAllowance = time.Second
)

// Leave tells the master that the node and its pods are not ready, so that neither
// pods nor connections come here while the machine shuts down. Run must have returned.
func Leave(ctx context.Context, config Config) error {
	master, err := config.complete()
	if err != nil {
		return err
	}
	client, err := corev1client.NewForConfig(master)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	notReady := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "NodeShutdown", "message": "node is shutting down", "lastTransitionTime": %q}]}}`,
		time.Now().UTC().Format(time.RFC3339))
	if _, err := client.Nodes().PatchStatus(ctx, config.NodeName, notReady); err != nil {
		return err
	}
	pods, err := client.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + config.NodeName + ",status.phase=" + string(corev1.PodRunning)})
	if err != nil || len(pods.Items) == 0 {
		return err
	}
	for _, pod := range pods.Items {
		_, patchErr := client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, notReady, metav1.PatchOptions{}, "status")
		err = errors.Join(err, patchErr)
	}
	time.Sleep(proxyAllowance)
	return err
}
