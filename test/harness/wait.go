package harness

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Eventually calls condition until it returns nil, and after Patience fails the
// test with its last error.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	for began := time.Now(); ; {
		err := condition()
		if err == nil {
			return
		}
		if time.Since(began) > Patience {
			t.Fatalf("still after %s: %v", Patience, err)
		}
		<-time.After(min(10*time.Millisecond+time.Since(began)/10, 500*time.Millisecond))
	}
}

// PodReady reports whether the pod is Ready and not being deleted.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// AwaitPod returns a pod of the default namespace once it meets the condition.
func (c *Cluster) AwaitPod(name string, condition func(*corev1.Pod) bool) (pod *corev1.Pod) {
	c.t.Helper()
	Eventually(c.t, func() (err error) {
		if pod, err = c.Client.CoreV1().Pods("default").Get(c.t.Context(), name, metav1.GetOptions{}); err == nil && !condition(pod) {
			err = fmt.Errorf("pod %s has status %s", name, pod.Status.String())
		}
		return err
	})
	return pod
}

// AwaitReadyPods returns the default namespace's pods with the label selector,
// once there are exactly so many and all are Ready.
func (c *Cluster) AwaitReadyPods(selector string, count int) (pods []corev1.Pod) {
	c.t.Helper()
	Eventually(c.t, func() error {
		list, err := c.Client.CoreV1().Pods("default").List(c.t.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(slices.Clone(list.Items), func(pod corev1.Pod) bool { return !PodReady(&pod) })
		if len(pods) != count || len(list.Items) != count {
			return fmt.Errorf("%d of the %d pods with %s are Ready, and there should be %d", len(pods), len(list.Items), selector, count)
		}
		return nil
	})
	return pods
}
