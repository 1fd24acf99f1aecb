//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func imageVersion(version int) string {
	return strings.Replace(newImage, ":2", fmt.Sprint(":", version), 1)
}

// awaitSize waits for the ReplicaSet of a version of the image.
func (s *server) awaitSize(version, size int) {
	s.t.Helper()
	s.await(replicaSets, fmt.Sprintf(`items[?(@.spec.template.spec.containers[0].image=="example.com/a:%d")].spec.replicas`, version), fmt.Sprint(size))
}

func TestStuckRolloutScalesInProportionAndRollsOver(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 10, "strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}"))
	s.runUntil(deployments+"/a", "status.availableReplicas", "10")
	s.patchAs(strategicPatch, deployments+"/a", imageVersion(2)).is(http.StatusOK)
	s.awaitSize(1, 8)
	s.awaitSize(2, 5)
	s.patch(deployments+"/a", `{"spec":{"replicas":30}}`)
	s.awaitSize(1, 20)
	s.awaitSize(2, 13)

	s.patchAs(strategicPatch, deployments+"/a", imageVersion(3)).is(http.StatusOK)
	s.runUntil(deployments+"/a", progress, "NewReplicaSetAvailable")
	for version, size := range []int{0, 0, 30} {
		s.awaitSize(version+1, size)
	}
}

func TestRolloutVerbs(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 2, "revisionHistoryLimit: 2"))
	settle := func() { s.runUntil(deployments+"/a", progress, "NewReplicaSetAvailable") }
	settle()
	s.kubectl("", "rollout", "pause", "deployment/a")
	s.kubectl("", "set", "image", "deployment/a", "main=example.com/a:2")
	s.kubectl("", "annotate", "deployment/a", "kubernetes.io/change-cause=the second image")
	s.runUntil(deployments+"/a", progress, "DeploymentPaused")
	s.awaitCount(replicaSets, 1)
	s.kubectl("", "rollout", "resume", "deployment/a")
	settle()
	contains(t, s.kubectl("", "rollout", "history", "deployment/a"), "\n1 ", "\n2 ", "the second image")
	contains(t, s.kubectl("", "rollout", "history", "deployment/a", "--revision=1"), "example.com/a:1")

	s.kubectl("", "rollout", "undo", "deployment/a", "--to-revision=1")
	settle()
	s.awaitSize(1, 2)
	for _, change := range []func(){
		func() { s.kubectl("", "rollout", "restart", "deployment/a") },
		func() { s.patchAs(strategicPatch, deployments+"/a", imageVersion(3)).is(http.StatusOK) },
	} {
		change()
		settle()
	}
	contains(t, s.kubectl("", "rollout", "status", "deployment/a"), "successfully rolled out")
	s.awaitCount(replicaSets, 3)
	contains(t, s.kubectl("", "rollout", "history", "deployment/a"), "\n3 ", "\n4 ", "\n5 ")
}

func TestDeploymentAdoptsASetAndGetsPastATakenName(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 1, ""))
	taken := s.awaitCount(replicaSets, 1)[0]
	s.remove(deployments + "/a?propagationPolicy=Foreground")
	s.awaitGone(deployments + "/a")
	s.create(replicaSets, strings.Replace(workload("stranger", 0, ""), "name: stranger", "name: "+taken, 1))
	s.create(replicaSets, strings.NewReplacer("name: a}", "name: earlier, labels: {app: a}}", "a:1", "a:0").Replace(workload("a", 1, "")))
	s.create(deployments, workload("a", 1, ""))
	s.runUntil(deployments+"/a", progress, "NewReplicaSetAvailable")
	s.get(deployments+"/a").has("status.collisionCount", "1")
	s.get(replicaSets+"/earlier").has("spec.replicas", "0", "metadata.ownerReferences[0].name", "a")
	s.get(replicaSets+"/"+taken).has("metadata.ownerReferences", "")
}

func TestEachWorkloadScalesAndKeepsOthersConditions(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	for name, test := range map[string]struct{ path, body string }{
		"deployment": {deployments, workload("deployment", 1, "")}, "set": {replicaSets, workload("set", 1, "")},
		"stateful": {statefulSets, workload("stateful", 1, "")}, "controller": {controllers, replicationController("controller", 1)},
		"daemon": {daemonSets, named("daemon") + "spec: {selector: {matchLabels: {app: daemon}}, " + podTemplate("daemon") + "}"},
	} {
		path, own := test.path+"/"+name, pods+"?labelSelector=app="+name
		s.create(test.path, test.body)
		s.awaitCount(own, 1)
		s.patchAs(strategicPatch, path+"/status", `{"status":{"conditions":[{"type":"Audited","status":"True"}]}}`).is(http.StatusOK)
		if test.path == daemonSets {
			s.runUntil(path, "status.numberReady", "1")
		} else {
			s.get(path+"/scale").has("spec.replicas", "1")
			s.awaitAnswer(http.StatusOK, "", func() reply {
				return s.put(path+"/scale", strings.Replace(s.get(path+"/scale").body, `"spec":{"replicas":1}`, `"spec":{"replicas":2}`, 1))
			})
			s.runUntil(path, "status.readyReplicas", "2")
			s.patch(path+"/scale", `{"spec":{"replicas":3}}`)
			s.runUntil(path, "status.readyReplicas", "3")
			s.get(path+"/scale").has("status.replicas", "3", "status.selector", "app="+name)
		}
		s.get(path+"/status").has(`status.conditions[?(@.type=="Audited")].status`, "True")
	}
}

func TestSetsAdoptReleaseAndReportQuota(t *testing.T) {
	s := start(t)
	s.create(quotas, named("a")+"spec: {hard: {pods: 3}}")
	for path, body := range map[string]string{replicaSets: workload("a", 2, ""), controllers: replicationController("a", 2)} {
		s.create(pods, labelled("orphan", "app: a")+podSpec("", ""))
		s.create(path, body)
		s.await(pods+"/orphan", "metadata.ownerReferences[0].name", "a")
		s.awaitCount(pods, 2)
		s.patch(pods+"/orphan", `{"metadata":{"labels":{"app":"debugging"}}}`)
		s.awaitCount(pods, 3)
		s.get(pods+"/orphan").has("metadata.ownerReferences", "")
		s.patch(path+"/a/scale", `{"spec":{"replicas":3}}`)
		s.await(path+"/a", "status.conditions[*].reason", "FailedCreate")
		s.patch(path+"/a/scale", `{"spec":{"replicas":2}}`)
		s.await(path+"/a", "status.conditions", "")
		s.remove(path + "/a?propagationPolicy=Background")
		s.remove(pods + "/orphan")
		s.awaitCount(pods, 0)
		s.await(quotas+"/a", "status.used.pods", "0")
	}
}

func TestStatefulSetHaltsAtAnUnreadyPodUnlessParallel(t *testing.T) {
	s := start(t)
	for name, sizes := range map[string][2]string{"OrderedReady": {"2", "2"}, "Parallel": {"4", "0"}} {
		s.create(statefulSets, workload("db", 2, "podManagementPolicy: "+name))
		s.runUntil(statefulSets+"/db", "status.readyReplicas", "2")
		s.patch(pods+"/db-0/status", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
		for i, replicas := range []int{4, 0} {
			if name == "OrderedReady" && replicas == 0 {
				replicas = 1 // an unready pod that is itself to go holds up no other
			}
			changed := s.patch(statefulSets+"/db", fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
			s.await(statefulSets+"/db", "status.observedGeneration", changed.at("metadata.generation"))
			equal(t, fmt.Sprint(len(s.get(pods).names())), sizes[i])
		}
		s.remove(statefulSets + "/db")
		s.awaitCount(pods, 0)
	}
}

func TestDaemonSetsRevisionsCanBeManaged(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(daemonSets, named("d")+"spec: {selector: {matchLabels: {app: d}}, "+podTemplate("d")+"}")
	first := s.awaitCount(revisions+"?labelSelector=app=d", 1)[0]
	s.patch(revisions+"/"+first, `{"metadata":{"labels":{"patched":"yes"}}}`)
	s.create(revisions, labelled("by-hand", "app: d, old: 'yes'")+"revision: 2\ndata: {spec: {template: {spec: {hostname: other}}}}")
	s.remove(pods + "/" + s.awaitCount(pods, 1)[0] + "?gracePeriodSeconds=0")
	s.await(revisions+"/"+first, "revision", "3").has("metadata.labels.patched", "yes")
	s.awaitCount(pods, 1)
	s.remove(revisions + "?labelSelector=old")
	s.patchAs(strategicPatch, daemonSets+"/d", newImage).is(http.StatusOK)
	s.awaitCount(revisions, 2)
	s.remove(revisions + "?labelSelector=patched")
	s.await(revisions, "items[*].revision", "4")
}
