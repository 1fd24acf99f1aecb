package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

const (
	clients    = 32
	storedPods = 5000
	gets       = 20_000
	lists      = 7
)

// rate makes the calls from all the clients at once, and returns how many were made each second.
func rate(count int, do func(index int) error) (float64, error) {
	var next atomic.Int64
	var group errgroup.Group
	began := time.Now()
	for range clients {
		group.Go(func() error {
			for index := int(next.Add(1)) - 1; index < count; index = int(next.Add(1)) - 1 {
				if err := do(index); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return float64(count) / time.Since(began).Seconds(), err
}

func (m *measurement) requests(ctx context.Context, c *cluster) error {
	// An API server on its own has no controller to make this.
	_, err := c.client.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	pods := c.client.CoreV1().Pods(namespace)
	name := func(index int) string { return fmt.Sprint("pod-", index%storedPods) }
	for _, load := range []struct {
		row   row
		count int
		do    func(index int) (*corev1.Pod, error)
	}{
		{podCreates, storedPods, func(index int) (*corev1.Pod, error) {
			pod := newPod("stored", name(index))
			pod.Spec.SchedulerName = "nobody"
			return pods.Create(ctx, pod, metav1.CreateOptions{})
		}},
		{podGets, gets, func(index int) (*corev1.Pod, error) { return pods.Get(ctx, name(index), metav1.GetOptions{}) }},
		{labelPatches, storedPods, func(index int) (*corev1.Pod, error) {
			return pods.Patch(ctx, name(index), types.StrategicMergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"index":"%d"}}}`, index), metav1.PatchOptions{})
		}},
	} {
		perSecond, err := rate(load.count, func(index int) error {
			_, err := load.do(index)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", load.row.work, err)
		}
		m.record(load.row, perSecond)
	}
	var times []time.Duration
	for range lists {
		began := time.Now()
		if err := c.listAsJSON(ctx); err != nil {
			return err
		}
		times = append(times, time.Since(began))
	}
	m.record(listPods, medianMilliseconds(times))
	return nil
}

func (c *cluster) listAsJSON(ctx context.Context) error {
	body, err := c.client.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	_, err = io.Copy(io.Discard, body)
	return err
}
