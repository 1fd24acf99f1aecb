package scheduler

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) *T {
	parsed := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func emptyCluster(t *testing.T, settings string) *cluster {
	read, err := settingsIn(&corev1.ConfigMap{Data: map[string]string{settingsKey: settings}})
	if err != nil {
		t.Fatal(err)
	}
	c := newCluster(read)
	c.namespaceLabels = func(name string) labels.Set { return labels.Set{"name": name} }
	return c
}

func TestFaultySettings(t *testing.T) {
	for text, want := range map[string]string{
		"strategy: tight":                 `line 1: strategy: "tight" is neither spread nor pack`,
		"weights:\n  use: 1\n  taint: 2":  `line 3: unknown key "taint"`,
		"weights:\r\n  use: -1\r\n":       `line 2: use: "-1" is not a number from 0 to 100`,
		"weights: {use: .nan}":            `is not a number`,
		"weights: [1]":                    `line 1: weights: expected lines`,
		"resources: {gpu: 1}":             `"gpu" is not cpu, memory`,
		"resources: {example.com/gpu: x}": `example.com/gpu: "x" is not a number`,
	} {
		if _, err := settingsIn(&corev1.ConfigMap{Data: map[string]string{settingsKey: text}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestPlacement(t *testing.T) {
	const own = "labelSelector: {matchLabels: {app: a}}"
	const preferEast = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: zone, operator: In, values: [east]}]}}]}}"
	for name, test := range map[string]struct {
		spec, settings string
		// want has one node for each copy of the pod, and then why no more fit.
		want, whyNot string
	}{
		"requests":             {"containers: [{resources: {requests: {cpu: 3}}}]", "", "a b c", "3 Insufficient cpu"},
		"init requests":        {"initContainers: [{resources: {requests: {memory: 5Gi}}}]", "", "", "3 Insufficient memory"},
		"other resource":       {"containers: [{resources: {requests: {example.com/card: 1}}}]", "", "", "3 Insufficient example.com/card"},
		"more than 64 bits":    {"containers: [{resources: {requests: {cpu: 10P, memory: 10E}}}]", "", "", "3 Insufficient cpu, 3 Insufficient memory"},
		"pod count":            {"nodeSelector: {zone: east}", "", "c c c", "1 Too many pods, 2 node(s) didn't match Pod's node affinity/selector"},
		"host port":            {"containers: [{ports: [{hostPort: 80}]}]", "", "a b c", "3 node(s) didn't have free ports"},
		"preferred node":       {preferEast, "", "c c c a b a b a b", "3 Too many pods"},
		"apart":                {"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, " + own + "}]}}", "", "a c", "3 node(s) didn't match pod anti-affinity rules"},
		"together":             {"affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, " + own + "}]}}", "", "a b a b a b", "1 node(s) didn't match pod affinity rules"},
		"two shortages":        {"containers: [{resources: {requests: {cpu: 3, memory: 3Gi}}}]", "", "a b c", "3 Insufficient cpu, 3 Insufficient memory. The pod requests 3 of cpu, and the most that such a node has free is 1. The pod requests 3Gi of memory"},
		"sidecar and overhead": {"overhead: {cpu: 1}, initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 1}}}], containers: [{resources: {requests: {cpu: 1}}}]", "", "a b c", "requests 3 of cpu"},
		"packed":               {"containers: [{resources: {requests: {cpu: 2}}}]", "strategy: pack", "a a b b c c", "3 Insufficient cpu"},
		"wish outweighed":      {preferEast, "weights: {nodeAffinity: 0}", "a b c a b c a b c", "3 Too many pods"},
		"image at hand":        {"containers: [{image: example.com/large}]", "", "c c c a b a b a b", "3 Too many pods"},
		"leaning":              {"topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, " + own + "}]", "", "a c b c a c b a b", "3 Too many pods"},
		"wish to be apart":     {"affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 5, podAffinityTerm: {topologyKey: zone, " + own + "}}]}}", "strategy: pack", "a c a c a c b b b", "3 Too many pods"},
		"spread":               {"topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, " + own + "}]", "", "a c b c a c b", "topology spread constraints"},
	} {
		c := emptyCluster(t, test.settings)
		for i, zone := range []string{"west", "west", "east"} {
			c.setNode("abc"[i:i+1], parse[corev1.Node](t, "metadata: {labels: {zone: "+zone+"}}\nstatus: {allocatable: {cpu: 4, memory: 4Gi, pods: 3}, images: [{names: ['example.com/large:latest'], sizeBytes: "+map[string]string{"west": "0", "east": "3000000000"}[zone]+"}]}"))
		}
		var chosen []string
		for {
			pod := parse[corev1.Pod](t, "metadata: {labels: {app: a}}\nspec: {"+test.spec+"}")
			pod.UID = types.UID(fmt.Sprint(len(chosen)))
			next := newTenant(pod, nil)
			best, _ := c.search(next).choose()
			if best == nil {
				whyNot := c.search(next).whyNot()
				if got := strings.Join(chosen, " "); got != test.want || !strings.Contains(whyNot, test.whyNot) {
					t.Errorf("%s: placed on %q and then %q; want %q and %q", name, got, whyNot, test.want, test.whyNot)
				}
				break
			}
			c.place(next, best.name)
			chosen = append(chosen, best.name)
		}
		for uid := range c.tenants {
			c.remove(uid)
		}
		for _, h := range c.hosts {
			if h.requested.cpu != 0 || h.requested.pods != 0 || len(c.stances)+len(h.ports) > 0 {
				t.Errorf("%s: empty node %s still counts %+v", name, h.name, h.requested)
			}
		}
	}
}
