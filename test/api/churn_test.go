//go:build e2e

package api

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"skiff/master"
)

const churnParallelism, churnCompletions = 3, 12

// churned is a workload that the test keeps changing. Each of its pods takes one of a node's four CPUs.
type churned struct {
	path, name, spec, podSpec string
	replicas, image           int
}

func (w *churned) state() string {
	return fmt.Sprintf(`{"spec":{"replicas":%d,"template":{"spec":{%s"containers":[{"name":"main","image":"example.com/a:%d","resources":{"requests":{"cpu":"1"}}}]}}}}`, w.replicas, w.podSpec, w.image)
}

// storm changes workloads at random, and plays their nodes.
type storm struct {
	*server
	random    *rand.Rand
	workloads []*churned
	succeeded int
}

func TestWorkloadsKeepTheirPromisesThroughChangesAndRestarts(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &storm{server: launch(t, master.Config{DataDir: t.TempDir()}), random: rand.New(rand.NewPCG(seed, 0))}
			s.furnish()
			for range 120 {
				s.step()
			}
			s.converge()
			s.checkQuiet()
		})
	}
}

func (s *storm) furnish() {
	for _, node := range []string{"n1", "n2", "n3", "n4", "n5"} {
		s.addNode(node, "")
	}
	s.audit()
	s.create(priorities, named("high")+"value: 1")
	s.workloads = []*churned{
		{path: deployments, name: "bounded", spec: "strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}", podSpec: `"priorityClassName":"high",`},
		{path: deployments, name: "rolling"}, {path: deployments, name: "recreated", spec: "strategy: {type: Recreate}"}, {path: statefulSets, name: "ordered"},
		{path: statefulSets, name: "apart", spec: "podManagementPolicy: Parallel", podSpec: `"priorityClassName":"high","affinity":{"podAntiAffinity":{
			"requiredDuringSchedulingIgnoredDuringExecution":[{"topologyKey":"kubernetes.io/hostname","labelSelector":{"matchLabels":{"app":"apart"}}}]}},`},
	}
	for _, w := range s.workloads {
		s.create(w.path, workload(w.name, 0, w.spec))
		s.create(services, named(w.name)+"spec: {selector: {app: "+w.name+"}, ports: [{port: 80}]}")
	}
	s.create(daemonSets, named("daemon")+"spec: {selector: {matchLabels: {app: daemon}}, "+podTemplate("daemon")+"}")
	s.create(jobs, named("batch")+strings.Replace(jobSpec(fmt.Sprint("parallelism: ", churnParallelism, ", completions: ", churnCompletions)), "template: {", "template: {metadata: {labels: {app: batch}}, ", 1))
}

func (s *storm) change(w *churned, most int) {
	if w.replicas, w.image = s.random.IntN(most+1), s.random.IntN(3); w.name == "bounded" {
		w.replicas = boundedReplicas
	}
	s.patchAs(strategicPatch, w.path+"/"+w.name, w.state()).is(http.StatusOK)
}

func (s *storm) restart() {
	s.server = s.server.restart()
	s.audit()
}

// finishOne ends a pod of the Job, and sometimes deletes it before it can have been counted.
func (s *storm) finishOne() {
	if running := s.get(pods + "?labelSelector=app=batch&fieldSelector=status.phase!=Succeeded,spec.nodeName!=").names(); len(running) > 0 {
		s.exit(running[0], 0).is(http.StatusOK)
		if s.succeeded++; s.random.IntN(2) == 0 {
			s.remove(pods + "/" + running[0])
		}
	}
}

func (s *storm) step() {
	switch s.random.IntN(12) {
	case 0:
		s.restart()
	case 1, 2, 3:
		s.change(s.workloads[s.random.IntN(len(s.workloads))], 9) // more than fits
	case 4:
		s.change(s.workloads[0], 0)
		s.patchAs(strategicPatch, daemonSets+"/daemon", imageVersion(s.random.IntN(3))).is(http.StatusOK)
	case 5:
		if names := s.get(pods + "?labelSelector=app+notin+(bounded,batch)").names(); len(names) > 0 {
			s.send(http.MethodDelete, pods+"/"+names[s.random.IntN(len(names))], "")
		}
	case 6:
		s.finishOne()
	default:
		s.playNodes()
	}
}

func (s *storm) converge() {
	for _, w := range s.workloads {
		s.change(w, 3)
	}
	for _, w := range s.workloads {
		s.runUntil(pods+"?labelSelector=app="+w.name, images, strings.TrimSpace(strings.Repeat(fmt.Sprintf("example.com/a:%d ", w.image), w.replicas)))
	}
	for _, w := range s.workloads {
		s.runUntil(w.path+"/"+w.name, "status.availableReplicas", map[bool]string{true: fmt.Sprint(w.replicas), false: ""}[w.replicas > 0 || w.path == statefulSets])
	}
	s.runUntil(daemonSets+"/daemon", "status.updatedNumberScheduled", "5")
	s.runUntil(daemonSets+"/daemon", "status.numberAvailable", "5")
	s.awaitAnswer(http.StatusOK, `"type":"Complete"`, func() reply {
		s.finishOne()
		return s.get(jobs + "/batch")
	}).has("status.succeeded", fmt.Sprint(churnCompletions), "status.failed", "")
	equal(s.t, s.succeeded, churnCompletions)
}

// checkQuiet has a new leader look at everything, which must change nothing. The last writes of settling may take a round.
func (s *storm) checkQuiet() {
	versions := func() (all string) {
		for _, path := range []string{pods, deployments, replicaSets, statefulSets, daemonSets, revisions, jobs, slicesPath, inDefault + "/endpoints", services, nodes} {
			all += path + ": " + s.get(path+"?fieldSelector=metadata.name!=kubernetes").at("items[*].metadata.resourceVersion") + "\n" // the master has a new port each time
		}
		return all
	}
	var before, after string
	for round := range 3 {
		before = versions()
		s.restart()
		marker := fmt.Sprint("/apis/apps/v1/namespaces/kube-public/deployments/marker-", round)
		s.create(marker[:strings.LastIndex(marker, "/")], workload(fmt.Sprint("marker-", round), 1, ""))
		s.await(marker, "status.updatedReplicas", "1")
		if after = versions(); after == before {
			return
		}
	}
	s.t.Errorf("the versions go on changing, from\n%s\nto\n%s", before, after)
}
