package scheduler

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"skiff/master/pods"
)

// A node is preferred in full if it spares the pod so large a download.
const largeDownload = 1000 << 20

var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// outlook is what the nodes themselves mean for a pod, whatever runs on them.
// The last one is kept, since pods mostly come in runs from one template.
type outlook struct {
	tolerations []corev1.Toleration
	selector    map[string]string
	affinity    corev1.NodeAffinity
	images      []string

	verdicts []verdict // by the host's index
	// These say whether any node has such a score.
	someUnwelcome, someWished bool
}

type verdict struct {
	refusal                   string
	selected, tolerated       bool
	unwelcome, wished, cached float64
}

func (c *cluster) outlookFor(pod *corev1.Pod) *outlook {
	o := &outlook{tolerations: pod.Spec.Tolerations, selector: pod.Spec.NodeSelector}
	o.affinity = ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{})
	for container := range pods.Containers(&pod.Spec) {
		o.images = append(o.images, container.Image)
	}
	if last := c.outlook; last != nil && slices.Equal(last.images, o.images) && maps.Equal(last.selector, o.selector) &&
		reflect.DeepEqual(last.tolerations, o.tolerations) && reflect.DeepEqual(last.affinity, o.affinity) {
		return last
	}
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	wishes, err := nodeaffinity.NewPreferredSchedulingTerms(o.affinity.PreferredDuringSchedulingIgnoredDuringExecution)
	o.verdicts = make([]verdict, len(c.hosts))
	for i, h := range c.hosts {
		selected, _ := required.Match(h.node) // a malformed term matches nothing
		own := o.judge(h.node, selected)
		if err == nil {
			own.wished = float64(wishes.Score(h.node))
		}
		o.verdicts[i], o.someUnwelcome, o.someWished = own, o.someUnwelcome || own.unwelcome > 0, o.someWished || own.wished > 0
	}
	o.weighImages(c.hosts)
	c.outlook = o
	return o
}

func (o *outlook) judge(node *corev1.Node, selected bool) verdict {
	tolerates := func(taint *corev1.Taint) bool {
		return schedulinghelper.TolerationsTolerateTaint(klog.Background(), o.tolerations, taint, false)
	}
	own := verdict{selected: selected, tolerated: true}
	if !selected {
		own.refusal = "node(s) didn't match Pod's node affinity/selector"
	}
	for i := range slices.Backward(node.Spec.Taints) {
		switch taint := &node.Spec.Taints[i]; {
		case tolerates(taint):
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
			own.unwelcome++
		default:
			own.tolerated, own.refusal = false, fmt.Sprintf("node(s) had untolerated taint {%s: %s}", taint.Key, taint.Value)
		}
	}
	if node.Spec.Unschedulable && !tolerates(&cordon) {
		own.refusal = "node(s) were unschedulable"
	}
	return own
}

// weighImages counts an image for less the fewer nodes have it, or its pods would all pile up on those.
func (o *outlook) weighImages(hosts []*host) {
	for _, wanted := range o.images {
		if !strings.ContainsAny(wanted[strings.LastIndex(wanted, "/")+1:], ":@") {
			wanted += ":latest"
		}
		sizes := map[*host]int64{}
		for _, h := range hosts {
			for _, image := range h.node.Status.Images {
				if slices.Contains(image.Names, wanted) {
					sizes[h] = image.SizeBytes
				}
			}
		}
		for h, size := range sizes {
			o.verdicts[h.index].cached += min(1, float64(size)*float64(len(sizes))/float64(len(hosts))/largeDownload) / float64(len(o.images))
		}
	}
}
