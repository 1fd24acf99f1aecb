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

func TestPlacement(t *testing.T) {
	const own = "labelSelector: {matchLabels: {app: a}}"
	for name, test := range map[string]struct {
		spec string
		// want has one node for each copy of the pod, and then why no more fit.
		want, whyNot string
	}{
		"requests":       {"containers: [{resources: {requests: {cpu: 3}}}]", "a b c", "3 Insufficient cpu"},
		"init requests":  {"initContainers: [{resources: {requests: {memory: 5Gi}}}]", "", "3 Insufficient memory"},
		"other resource": {"containers: [{resources: {requests: {example.com/card: 1}}}]", "", "3 Insufficient example.com/card"},
		"pod count":      {"nodeSelector: {zone: east}", "c c c", "1 Too many pods, 2 node(s) didn't match Pod's node affinity/selector"},
		"host port":      {"containers: [{ports: [{hostPort: 80}]}]", "a b c", "3 node(s) didn't have free ports"},
		"claim":          {"volumes: [{persistentVolumeClaim: {claimName: absent}}]", "", "no absent"},
		"preferred node": {"affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: zone, operator: In, values: [east]}]}}]}}", "c c c a b a b a b", "3 Too many pods"},
		"apart":          {"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, " + own + "}]}}", "a c", "3 node(s) didn't match pod anti-affinity rules"},
		"together":       {"affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, " + own + "}]}}", "a b a b a b", "1 node(s) didn't match pod affinity rules"},
		"spread":         {"topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, " + own + "}]", "a c b c a c b", "topology spread constraints"},
	} {
		c := newCluster()
		c.namespaceLabels = func(string) labels.Set { return nil }
		c.claimProblem = func(_, name string) string { return "no " + name }
		for i, zone := range []string{"west", "west", "east"} {
			c.setNode("abc"[i:i+1], parse[corev1.Node](t, "metadata: {labels: {zone: "+zone+"}}\nstatus: {allocatable: {cpu: 4, memory: 4Gi, pods: 3}}"))
		}
		var chosen []string
		for {
			pod := parse[corev1.Pod](t, "metadata: {labels: {app: a}}\nspec: {"+test.spec+"}")
			pod.UID = types.UID(fmt.Sprint(len(chosen)))
			next := newTenant(pod)
			best, whyNot := c.choose(next)
			if best == nil {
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
			if h.requested.cpu != 0 || h.requested.pods != 0 || len(c.choosy) > 0 {
				t.Errorf("%s: empty node %s still counts %+v", name, h.name, h.requested)
			}
		}
	}
}
