//go:build e2e

package api

import (
	"net/http"
	"strings"
	"testing"
)

const (
	statefulSets = "/apis/apps/v1/namespaces/default/statefulsets"
	daemonSets   = "/apis/apps/v1/namespaces/default/daemonsets"
	revisions    = "/apis/apps/v1/namespaces/default/controllerrevisions"
	claims       = inDefault + "/persistentvolumeclaims"
	images       = "items[*].spec.containers[0].image"
	claimPerPod  = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"
)

// playNodes makes new pods ready, and removes those that are being deleted.
func (s *server) playNodes() {
	for _, pod := range s.get(waiting).names() {
		s.patchAs(strategicPatch, pods+"/"+pod+"/status", `{"status":{"phase":"Running","podIP":"10.244.0.9","conditions":[{"type":"Ready","status":"True"}]}}`)
	}
	all := s.get(pods)
	for pod := range strings.FieldsSeq(all.at("items[?(@.metadata.deletionTimestamp)].metadata.name")) {
		s.send(http.MethodDelete, pods+"/"+pod, "gracePeriodSeconds: 0\npreconditions: {uid: "+all.at(`items[?(@.metadata.name=="`+pod+`")].metadata.uid`)+"}")
	}
}

// runUntil plays the nodes until a field of what the path serves has the value.
func (s *server) runUntil(path, field, want string) {
	s.t.Helper()
	s.awaitAnswer(http.StatusOK, "", func() reply {
		s.playNodes()
		answer := s.get(path)
		if answer.at(field) != want || answer.at("status.observedGeneration") != answer.at("metadata.generation") {
			answer.code = 0
		}
		return answer
	})
}

func TestStatefulSetKeepsItsOrder(t *testing.T) {
	s := start(t)
	changes := s.watch(pods)
	s.create(statefulSets, workload("db", 3, "serviceName: peers"))
	changes.sees("ADDED db-0").has("object.spec.hostname", "db-0", "object.spec.subdomain", "peers", `object.metadata.labels.apps\.kubernetes\.io/pod-index`, "0")
	s.await(statefulSets+"/db", "status.replicas", "1")
	s.get(pods).has("items[*].metadata.name", "db-0")
	s.runUntil(statefulSets+"/db", "status.readyReplicas", "3")

	changes = s.watch(pods + "?resourceVersion=" + s.get(pods).version())
	s.patch(statefulSets+"/db/scale", `{"spec":{"replicas":1}}`)
	changes.sees("DELETED db-2", "DELETED db-1")
	failed := s.patch(pods+"/db-0/status", `{"status":{"phase":"Failed"}}`)
	s.await(pods+"/db-0", "status.phase", "Pending")
	equal(t, s.get(pods+"/db-0").at("metadata.uid") == failed.at("metadata.uid"), false)
}

func TestStatefulSetUpdatesByPartitionAndRollsBack(t *testing.T) {
	s := start(t)
	const one, two = "example.com/a:1", "example.com/a:2"
	s.create(statefulSets, workload("db", 3, "podManagementPolicy: Parallel, updateStrategy: {rollingUpdate: {partition: 2}}"))
	s.awaitCount(pods, 3)
	s.runUntil(statefulSets+"/db", "status.readyReplicas", "3")
	s.patchAs(strategicPatch, statefulSets+"/db", newImage).is(http.StatusOK)
	s.runUntil(pods, images, one+" "+one+" "+two)
	s.remove(pods + "/db-0")
	s.await(pods+"/db-0", "status.phase", "Pending").has("spec.containers[0].image", one)

	s.patch(statefulSets+"/db", `{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}`)
	s.runUntil(statefulSets+"/db", "status.currentReplicas", "3")
	s.get(pods).has(images, two+" "+two+" "+two)
	s.kubectl("", "rollout", "undo", "statefulset/db")
	s.runUntil(pods, images, one+" "+one+" "+one)
	contains(t, s.kubectl("", "rollout", "history", "statefulset/db"), "\n2 ", "\n3 ")
}

func TestStatefulSetClaimsOutliveItUnlessToldOtherwise(t *testing.T) {
	s := start(t)
	s.create(statefulSets, workload("kept", 2, "podManagementPolicy: Parallel, "+claimPerPod))
	s.create(statefulSets, workload("spent", 2, "podManagementPolicy: Parallel, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}, "+claimPerPod))
	s.await(pods+"/kept-1", "spec.volumes[0].persistentVolumeClaim.claimName", "data-kept-1")
	s.awaitCount(pods, 4)
	s.remove(pods + "/spent-0")
	for _, name := range []string{"kept", "spent"} {
		s.patch(statefulSets+"/"+name+"/scale", `{"spec":{"replicas":1}}`)
	}
	s.await(pods, "items[*].metadata.name", "kept-0 spent-0")
	s.await(claims, "items[*].metadata.name", "data-kept-0 data-kept-1 data-spent-0")
	s.remove(statefulSets)
	s.awaitCount(pods, 0)
	s.await(claims, "items[*].metadata.name", "data-kept-0 data-kept-1")
}

func TestDaemonSetFollowsTheNodes(t *testing.T) {
	s := start(t)
	s.addNode("a", "role: web")
	s.addNode("b", "role: db")
	s.create(daemonSets, named("d")+"spec: {selector: {matchLabels: {app: d}}, template: {metadata: {labels: {app: d}}, "+podSpec("nodeSelector: {role: web}", "")+"}}")
	s.await(pods, "items[*].spec.nodeName", "a")
	s.patch(nodes+"/b", `{"metadata":{"labels":{"role":"web"}},"spec":{"unschedulable":true}}`)
	s.patch(nodes+"/a", `{"metadata":{"labels":{"role":"db"}}}`)
	s.runUntil(pods, "items[*].spec.nodeName", "b")
	s.runUntil(daemonSets+"/d", "status.numberAvailable", "1")

	failed := s.get(pods).names()[0]
	s.patch(pods+"/"+failed+"/status", `{"status":{"phase":"Failed"}}`)
	s.awaitGone(pods + "/" + failed)
	s.await(pods, "items[*].spec.nodeName", "b")
}

func TestDaemonSetRollsAndRollsBackWithoutNeedlessRestarts(t *testing.T) {
	s := start(t)
	for _, name := range []string{"a", "b", "c"} {
		s.addNode(name, "")
	}
	s.create(daemonSets, named("d")+"spec: {selector: {matchLabels: {app: d}}, "+podTemplate("d")+"}")
	s.runUntil(daemonSets+"/d", "status.numberAvailable", "3")
	s.awaitCount(pods+"?fieldSelector=spec.nodeName!=", 3)
	s.patchAs(strategicPatch, daemonSets+"/d", newImage).is(http.StatusOK)
	s.await(daemonSets+"/d", "status.numberAvailable", "2")
	spared := s.get(pods + "?fieldSelector=spec.nodeName!=a").names()

	s.kubectl("", "rollout", "undo", "daemonset/d")
	s.runUntil(daemonSets+"/d", "status.numberAvailable", "3")
	for _, name := range spared {
		s.get(pods+"/"+name).is(http.StatusOK).has("metadata.deletionTimestamp", "")
	}
	s.patchAs(strategicPatch, daemonSets+"/d", newImage).is(http.StatusOK)
	s.runUntil(daemonSets+"/d", "status.updatedNumberScheduled", "3")
	s.awaitCount(revisions, 2)
}

func TestStatefulSetMakesAWaitingPodsClaimAgain(t *testing.T) {
	s := start(t)
	s.create(statefulSets, workload("db", 1, claimPerPod))
	s.await(statefulSets+"/db", "status.replicas", "1")
	first := s.await(claims+"/data-db-0", "metadata.name", "data-db-0").at("metadata.uid")
	s.remove(claims + "/data-db-0")
	s.awaitAnswer(http.StatusOK, "", func() reply {
		claim := s.get(claims + "/data-db-0")
		if claim.at("metadata.uid") == first {
			claim.code = 0
		}
		return claim
	})
}

func TestStatefulSetStartsAtItsOrdinal(t *testing.T) {
	s := start(t)
	s.create(statefulSets, workload("db", 2, "ordinals: {start: 3}"))
	s.runUntil(statefulSets+"/db", "status.readyReplicas", "2")
	kept := s.get(pods).has("items[*].metadata.name", "db-3 db-4").at("items[1].metadata.uid")
	s.patch(statefulSets+"/db", `{"spec":{"ordinals":{"start":4}}}`)
	s.runUntil(pods, "items[*].metadata.name", "db-4 db-5")
	s.get(pods+"/db-4").has("metadata.uid", kept)
}
