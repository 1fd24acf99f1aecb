package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

// claimTarget is how many times longer than a plain pod one with a new claim may take.
const claimTarget = 3

var (
	plainPod = row{work: "One pod without a claim", unit: "ms"}
	claimPod = row{work: "One pod and its new claim", unit: "ms"}
)

// claims takes the two sorts of pod in turn, so that they share the machine's moods. The claim's creation is timed too.
func (m *measurement) claims(ctx context.Context, c *cluster) error {
	if err := m.system.load(c.dir, m.archive); err != nil {
		return err
	}
	times := map[row][]time.Duration{}
	for i := range 2 * singlePods {
		name, which := fmt.Sprint("pod-", i), []row{plainPod, claimPod}[i%2]
		took, err := c.timeUntil(ctx, name, 1, harness.PodReady, func() (err error) {
			pod := newPod(name, name)
			if which == claimPod {
				err = c.giveClaim(ctx, pod)
			}
			if err == nil {
				_, err = c.client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
			}
			return err
		})
		if err = errors.Join(err, c.removePods(ctx)); err != nil {
			return err
		}
		times[which] = append(times[which], took)
	}
	m.record(plainPod, medianMilliseconds(times[plainPod]))
	m.record(claimPod, medianMilliseconds(times[claimPod]))
	return nil
}

func (c *cluster) giveClaim(ctx context.Context, pod *corev1.Pod) error {
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	_, err := c.client.CoreV1().PersistentVolumeClaims(namespace).Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{})
	return err
}

// reportClaims compares Skiff with itself.
func reportClaims(out io.Writer, own figures) {
	if with, measured := own[claimPod]; measured {
		ratio, verdict := with/own[plainPod], "met"
		if ratio > claimTarget {
			verdict = "missed"
		}
		fmt.Fprintf(out, "\n%s: %.0f ms, %.1fx the %.0f ms of a pod without; target at most %dx: %s\n", claimPod.work, with, ratio, own[plainPod], claimTarget, verdict)
	}
}
