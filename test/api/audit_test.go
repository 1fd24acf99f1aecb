//go:build e2e

package api

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"skiff/test/harness"
)

// The Deployment named bounded may have one pod over, and one ready pod under, its number.
const boundedReplicas = 3

// audit checks the churn's pods after every single change, until the master stops.
func (s *server) audit() {
	ctx, cancel := context.WithCancel(s.t.Context())
	client := s.typed().CoreV1().Pods(metav1.NamespaceDefault)
	list, err := client.List(ctx, metav1.ListOptions{})
	harness.Check(s.t, err)
	changes, err := client.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	harness.Check(s.t, err)
	all := map[types.UID]*corev1.Pod{}
	for i := range list.Items {
		all[list.Items[i].UID] = &list.Items[i]
	}
	checkPods(s.t, all, false)
	ended := make(chan struct{})
	s.t.Cleanup(func() {
		cancel()
		<-ended
	})
	go func() {
		defer close(ended)
		for change := range changes.ResultChan() {
			pod, isPod := change.Object.(*corev1.Pod)
			if !isPod || s.t.Failed() {
				continue
			}
			before := all[pod.UID]
			if all[pod.UID] = pod; change.Type == watch.Deleted {
				delete(all, pod.UID)
			}
			checkPods(s.t, all, before != nil && before.Labels["app"] == "bounded" && harness.PodReady(before) && (all[pod.UID] == nil || !harness.PodReady(pod)))
		}
	}()
}

func checkPods(t *testing.T, all map[types.UID]*corev1.Pod, boundedLostOne bool) {
	cpus, apart, active := map[string]int64{}, map[string]int{}, map[string]int{}
	ready := 0
	for _, pod := range all {
		node, app := pod.Spec.NodeName, pod.Labels["app"]
		if pod.Status.Phase == corev1.PodSucceeded {
			continue
		}
		if cpus[node] += pod.Spec.Containers[0].Resources.Requests.Cpu().Value(); node != "" && cpus[node] > 4 {
			t.Errorf("node %s is overcommitted", node)
		}
		if app == "apart" && node != "" {
			if apart[node]++; apart[node] > 1 {
				t.Errorf("two pods that shun each other are on node %s", node)
			}
		}
		if pod.DeletionTimestamp == nil {
			active[app]++
		}
		if app == "bounded" && harness.PodReady(pod) {
			ready++
		}
	}
	if active["bounded"] > boundedReplicas+1 || boundedLostOne && ready < boundedReplicas-1 {
		t.Errorf("the rollout has %d pods, of which %d are ready", active["bounded"], ready)
	}
	if active["batch"] > churnParallelism {
		t.Errorf("the Job has %d pods", active["batch"])
	}
}
