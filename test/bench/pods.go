package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"skiff/test/harness"
)

const (
	namespace  = metav1.NamespaceDefault
	singlePods = 15
	replicas   = 100
)

func template(app string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "hello", Image: harness.Image, ImagePullPolicy: corev1.PullNever,
			Ports: []corev1.ContainerPort{{ContainerPort: 8080}}, Env: []corev1.EnvVar{{Name: "GREETING", Value: "hello"}},
		}}},
	}
}

func newPod(app, name string) *corev1.Pod {
	made := template(app)
	made.Name = name
	return &corev1.Pod{ObjectMeta: made.ObjectMeta, Spec: made.Spec}
}

func (c *cluster) deploy(ctx context.Context, app string, count int32) error {
	return c.deployTemplate(ctx, template(app), int(count))
}

func (c *cluster) deployTemplate(ctx context.Context, made corev1.PodTemplateSpec, count int) error {
	_, err := c.client.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: made.Labels["app"]},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(count)), Selector: &metav1.LabelSelector{MatchLabels: made.Labels}, Template: made},
	}, metav1.CreateOptions{})
	return err
}

// timeUntil measures from the call of create until a watch has shown count pods of the app to be done.
func (c *cluster) timeUntil(ctx context.Context, app string, count int, done func(*corev1.Pod) bool, create func() error) (time.Duration, error) {
	options := metav1.ListOptions{LabelSelector: "app=" + app}
	finished := map[types.UID]bool{}
	var began time.Time
	for ctx.Err() == nil { // a server may end a watch at any time
		changes, err := c.client.CoreV1().Pods(namespace).Watch(ctx, options)
		if err == nil && began.IsZero() {
			began = time.Now()
			err = create()
		}
		if err != nil {
			return 0, err
		}
		for change := range changes.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok && done(pod) {
				if finished[pod.UID] = true; len(finished) == count {
					changes.Stop()
					return time.Since(began), nil
				}
			}
		}
	}
	return 0, fmt.Errorf("only %d of %d pods of %s got there: %w", len(finished), count, app, ctx.Err())
}

func (m *measurement) pods(ctx context.Context, c *cluster) error {
	pods := c.client.CoreV1().Pods(namespace)
	var times []time.Duration
	for i := range singlePods {
		name := fmt.Sprint("single-", i)
		took, err := c.timeUntil(ctx, name, 1, harness.PodReady, func() error {
			_, err := pods.Create(ctx, newPod(name, name), metav1.CreateOptions{})
			return err
		})
		if err = errors.Join(err, c.removePods(ctx)); err != nil {
			return err
		}
		times = append(times, took)
	}
	m.record(onePod, medianMilliseconds(times))
	took, err := c.timeUntil(ctx, "many", replicas, harness.PodReady, func() error { return c.deploy(ctx, "many", replicas) })
	if err != nil {
		return err
	}
	m.record(hundredPods, took.Seconds()*1000)
	return errors.Join(c.client.AppsV1().Deployments(namespace).Delete(ctx, "many", metav1.DeleteOptions{}), c.removePods(ctx))
}

func (c *cluster) removePods(ctx context.Context) error {
	pods := c.client.CoreV1().Pods(namespace)
	return wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		left, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil || len(left.Items) == 0 {
			return true, err
		}
		return false, pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	})
}
