//go:build e2e

package api

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"skiff/master"
)

// churned is a workload that the test keeps changing. Each of its pods takes one of a node's four CPUs.
type churned struct {
	path, name, spec string
	replicas, image  int
}

func (w *churned) state() string {
	return fmt.Sprintf(`{"spec":{"replicas":%d,"template":{"spec":{"containers":[{"name":"main","image":"example.com/a:%d","resources":{"requests":{"cpu":"1"}}}]}}}}`, w.replicas, w.image)
}

// checkPlacement holds at any moment.
func (s *server) checkPlacement() {
	s.t.Helper()
	counts := map[string]int{}
	for placed := range strings.FieldsSeq(s.get(pods + "?fieldSelector=spec.nodeName!=").at("items[*].spec.nodeName")) {
		counts[placed]++
	}
	apart := strings.Fields(s.get(pods + "?fieldSelector=spec.nodeName!=&labelSelector=app=apart").at("items[*].spec.nodeName"))
	for _, node := range []string{"n1", "n2", "n3", "n4"} {
		if counts[node] > 4 || len(slices.DeleteFunc(slices.Clone(apart), func(other string) bool { return other != node })) > 1 {
			s.t.Fatalf("node %s is overfull: %v, with the lone pods on %v", node, counts, apart)
		}
	}
}

func TestWorkloadsSettleAfterChangesAndRestarts(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			churn(launch(t, master.Config{DataDir: t.TempDir()}), rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func churn(s *server, random *rand.Rand) {
	for _, node := range []string{"n1", "n2", "n3", "n4"} {
		s.addNode(node, "")
	}
	all := []*churned{
		{path: deployments, name: "rolling"}, {path: deployments, name: "recreated", spec: "strategy: {type: Recreate}"},
		{path: statefulSets, name: "ordered"}, {path: statefulSets, name: "apart", spec: "podManagementPolicy: Parallel"},
	}
	for _, w := range all {
		s.create(w.path, workload(w.name, 0, w.spec))
		s.create(services, named(w.name)+"spec: {selector: {app: "+w.name+"}, ports: [{port: 80}]}")
	}
	s.patch(statefulSets+"/apart", `{"spec":{"template":{"spec":{"affinity":{"podAntiAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":[
		{"topologyKey":"kubernetes.io/hostname","labelSelector":{"matchLabels":{"app":"apart"}}}]}}}}}}`)
	change := func(w *churned, most int) {
		w.replicas, w.image = random.IntN(most+1), random.IntN(3)
		s.patchAs(strategicPatch, w.path+"/"+w.name, w.state()).is(http.StatusOK)
	}
	for range 60 {
		switch names := s.get(pods).names(); random.IntN(8) {
		case 0:
			s = s.restart()
		case 1, 2, 3:
			change(all[random.IntN(len(all))], 9) // more than fits
		case 4:
			if len(names) > 0 {
				s.send(http.MethodDelete, pods+"/"+names[random.IntN(len(names))], "")
			}
		default:
			s.playNodes()
		}
		s.checkPlacement()
	}
	for _, w := range all {
		change(w, 3)
	}
	for _, w := range all {
		s.runUntil(pods+"?labelSelector=app="+w.name, images, strings.TrimSpace(strings.Repeat(fmt.Sprintf("example.com/a:%d ", w.image), w.replicas)))
	}
	for _, w := range all {
		s.runUntil(w.path+"/"+w.name, "status.availableReplicas", map[bool]string{true: fmt.Sprint(w.replicas), false: ""}[w.replicas > 0 || w.path == statefulSets])
	}
	s.checkPlacement()

	// Once settled, a new leader makes and removes no pod, and leaves the slices alone.
	const uids = "items[*].metadata.uid"
	settled, published := s.get(pods).at(uids), s.get(slicesPath).at(uids)
	s = s.restart()
	s.create(deployments, workload("last", 0, ""))
	s.await(deployments+"/last", progress, "NewReplicaSetAvailable")
	s.get(pods).has(uids, settled)
	s.get(slicesPath).has(uids, published)
}
