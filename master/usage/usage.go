// Package usage serves metrics.k8s.io, which kubectl top and autoscalers read.
// It asks the nodes when it is asked, so an unwatched cluster measures nothing.
package usage

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/store"
)

// Group is the API group that is served.
const Group = metricsv1beta1.GroupName

const (
	// freshFor is how long one answer of a node serves all who ask.
	freshFor       = 5 * time.Second
	askTimeout     = 5 * time.Second
	maxSummarySize = 16 << 20
)

type source struct {
	nodes   store.View[*corev1.Node]
	pods    store.View[*corev1.Pod]
	network *reach.Network
	recent  sync.Map // a node's name to func() *stats.Summary
}

// Serve adds the group's two resources.
func Serve(r *registry.Registry, network *reach.Network) {
	s := &source{nodes: store.ViewOf(r.Store, kinds.Nodes), pods: store.ViewOf(r.Store, kinds.Pods), network: network}
	kind := func(name, plural string, namespaced bool) *kinds.Kind {
		made := &kinds.Kind{GVK: metricsv1beta1.SchemeGroupVersion.WithKind(name)}
		made.Traits = kinds.Traits{Resource: metricsv1beta1.SchemeGroupVersion.WithResource(plural), Namespaced: namespaced}
		return made
	}
	r.AddComputed(kind("NodeMetrics", "nodes", false), func() kinds.Object { return &metricsv1beta1.NodeMetrics{} }, s.ofNodes)
	r.AddComputed(kind("PodMetrics", "pods", true), func() kinds.Object { return &metricsv1beta1.PodMetrics{} }, s.ofPods)
}

// summaries asks the nodes at once, and leaves out those that do not answer.
func (s *source) summaries(nodes []string) map[string]*stats.Summary {
	answers := make([]*stats.Summary, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			ask, _ := s.recent.LoadOrStore(node, sync.OnceValue(func() *stats.Summary {
				summary, err := s.ask(node)
				if time.AfterFunc(freshFor, func() { s.recent.Delete(node) }); err != nil {
					slog.Info("no usage from a node", "node", node, "error", err)
					return nil
				}
				return summary
			}))
			answers[i] = ask.(func() *stats.Summary)()
		})
	}
	asking.Wait()
	byNode := map[string]*stats.Summary{}
	for i, answer := range answers {
		if answer != nil {
			byNode[nodes[i]] = answer
		}
	}
	return byNode
}

func (s *source) ask(node string) (*stats.Summary, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout) // the answer is shared
	defer cancel()
	location, transport, err := s.network.NodeAPI(node)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String()+"/stats/summary?only_cpu_and_memory=true", nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	summary := &stats.Summary{}
	return summary, json.NewDecoder(io.LimitReader(response.Body, maxSummarySize)).Decode(summary)
}

func amounts(cpu *stats.CPUStats, memory *stats.MemoryStats) corev1.ResourceList {
	if cpu == nil || memory == nil {
		return nil
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(ptr.Deref(cpu.UsageNanoCores, 0)), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(int64(ptr.Deref(memory.WorkingSetBytes, 0)), resource.BinarySI),
	}
}

func about(obj kinds.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), Labels: obj.GetLabels(), CreationTimestamp: metav1.Now()}
}

var window = metav1.Duration{Duration: freshFor}

func (s *source) ofNodes(_ context.Context, _, name string) (all []kinds.Object) {
	nodes := slices.DeleteFunc(s.nodes.List(""), func(node *corev1.Node) bool { return name != "" && node.Name != name })
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	summaries := s.summaries(names)
	for _, node := range nodes {
		if summary := summaries[node.Name]; summary != nil && summary.Node.CPU != nil {
			all = append(all, &metricsv1beta1.NodeMetrics{ObjectMeta: about(node), Timestamp: summary.Node.CPU.Time, Window: window, Usage: amounts(summary.Node.CPU, summary.Node.Memory)})
		}
	}
	return all
}

func (s *source) ofPods(_ context.Context, namespace, name string) (all []kinds.Object) {
	running := slices.DeleteFunc(s.pods.List(namespace), func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || name != "" && pod.Name != name
	})
	hosts := map[string]bool{}
	for _, pod := range running {
		hosts[pod.Spec.NodeName] = true
	}
	// A node is believed only about its own pods.
	measured := map[[2]string][]stats.ContainerStats{}
	for node, summary := range s.summaries(slices.Collect(maps.Keys(hosts))) {
		for _, pod := range summary.Pods {
			measured[[2]string{node, pod.PodRef.UID}] = pod.Containers
		}
	}
	for _, pod := range running {
		metrics := &metricsv1beta1.PodMetrics{ObjectMeta: about(pod), Window: window}
		for _, container := range measured[[2]string{pod.Spec.NodeName, string(pod.UID)}] {
			if used := amounts(container.CPU, container.Memory); used != nil {
				metrics.Timestamp, metrics.Containers = container.CPU.Time, append(metrics.Containers, metricsv1beta1.ContainerMetrics{Name: container.Name, Usage: used})
			}
		}
		if len(metrics.Containers) > 0 {
			all = append(all, metrics)
		}
	}
	return all
}
