//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

const newImage = `{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"example.com/a:2"}]}}}}`

const progress = `status.conditions[?(@.type=="Progressing")].reason`

func TestRolloutStopsAtUnreadyPodsAndRollsBack(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 4, "progressDeadlineSeconds: 1, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}"))
	s.runUntil(deployments+"/a", progress, "NewReplicaSetAvailable")
	s.patchAs(strategicPatch, deployments+"/a", newImage).is(http.StatusOK)
	s.await(deployments+"/a", "status.updatedReplicas", "2")
	s.await(deployments+"/a", progress, "ProgressDeadlineExceeded").has("status.availableReplicas", "3", "status.replicas", "5")

	s.kubectl("", "rollout", "undo", "deployment/a")
	s.runUntil(deployments+"/a", progress, "NewReplicaSetAvailable")
	contains(t, s.kubectl("", "rollout", "status", "deployment/a"), "successfully rolled out")
	s.get(deployments+"/a").has(`metadata.annotations.deployment\.kubernetes\.io/revision`, "3")
	s.await(pods, "items[*].spec.containers[0].image", strings.TrimSpace(strings.Repeat("example.com/a:1 ", 4)))
}

func TestRecreateWaitsForTheLastOldPod(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 1, "strategy: {type: Recreate}, revisionHistoryLimit: 0"))
	old := s.awaitCount(pods, 1)[0]
	s.create(pods+"/"+old+"/binding", named(old)+"target: {name: somewhere}")
	s.patchAs(strategicPatch, deployments+"/a", newImage).is(http.StatusOK)
	s.await(deployments+"/a", "status.terminatingReplicas", "1")
	s.get(pods).has("items[*].metadata.name", old)
	s.remove(pods + "/" + old + "?gracePeriodSeconds=0")
	s.await(pods, "items[*].spec.containers[0].image", "example.com/a:2")
	s.awaitCount(replicaSets, 1)
}

func TestEndpoints(t *testing.T) {
	s := start(t)
	const own = slicesPath + "?labelSelector=kubernetes.io/service-name=a"
	s.create(services, named("a")+"spec: {selector: {app: a}, ports: [{port: 80, targetPort: 8080}]}")
	s.create(pods, labelled("a", "app: a")+podSpec("nodeName: somewhere", ""))
	s.markReady("a", "10.244.0.5")
	s.await(own, "items[*].endpoints[*].conditions", `{"ready":true,"serving":true,"terminating":false}`).has("items[*].ports[*].port", "8080")
	s.await(inDefault+"/endpoints/a", "subsets[*].addresses[*].ip", "10.244.0.5")
	s.remove(pods + "/a")
	s.await(own, "items[*].endpoints[*].conditions", `{"ready":false,"serving":true,"terminating":true}`)
	s.remove(services + "/a")
	s.awaitCount(own, 0)
	s.awaitGone(inDefault + "/endpoints/a")

	s.create(services, named("a")+"spec: {ports: [{port: 80}]}")
	s.create(inDefault+"/endpoints", named("a")+"subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 81}]}]")
	s.await(own, "items[*].endpoints[*].addresses[0]", "192.0.2.7")

	s.remove(services + "/kubernetes")
	s.await(services+"/kubernetes", "spec.clusterIP", "10.96.0.1")
}

func TestEvictionsKeepToTheBudget(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(deployments, workload("a", 6, ""))
	s.runUntil(deployments+"/a", "status.availableReplicas", "6")
	s.awaitCount(pods+"?fieldSelector=spec.nodeName=a", 6)
	s.create(budgets, named("a")+"spec: {maxUnavailable: 2, selector: {matchLabels: {app: a}}}")
	s.await(budgets+"/a", "status.disruptionsAllowed", "2")
	names := s.get(pods).names()
	equal(t, len(concurrently(6, http.StatusTooManyRequests, func(i int) reply { return s.post(pods+"/"+names[i]+"/eviction", named(names[i])) })), 4)
	s.get(pods).has(`items[*].status.conditions[?(@.type=="DisruptionTarget")].status`, "True True")

	spared := s.get(pods + "?fieldSelector=status.phase=Running").at(`items[*].metadata.name`)
	for name := range strings.FieldsSeq(s.get(pods).at(leaving)) {
		spared = strings.ReplaceAll(spared, name, "")
	}
	evict := func() reply { name := strings.Fields(spared)[0]; return s.post(pods+"/"+name+"/eviction", named(name)) }
	evict().is(http.StatusTooManyRequests, "disruption budget")
	s.patch(budgets+"/a", `{"spec":{"maxUnavailable":"50%"}}`)
	s.awaitAnswer(http.StatusCreated, "", evict)
}

func TestTaintsEvict(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.addNode("b", "")
	for name, toleration := range map[string]string{"brief": "tolerationSeconds: 1", "patient": ""} {
		s.create(pods, named(name)+podSpec("nodeName: a, tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, "+toleration+"}]", ""))
	}
	s.patch(nodes+"/a/status", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	s.await(pods+"/brief", "metadata.deletionGracePeriodSeconds", "30")
	s.get(pods+"/patient").has("metadata.deletionTimestamp", "")

	// With every node down, the fault may be the master's own.
	s.patch(nodes+"/b/status", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	s.await(nodes, "items[*].spec.taints[*].effect", "NoSchedule NoSchedule")
}

func TestBudgetSaysWhyItAllowsNothing(t *testing.T) {
	s := start(t)
	s.create(budgets, named("a")+"spec: {maxUnavailable: 1, selector: {matchLabels: {app: a}}}")
	s.awaitEvent("default", "NoPods", "No matching pods")
	s.create(pods, labelled("bare", "app: a")+podSpec("", ""))
	s.awaitEvent("default", "UnmanagedPods", "bare")
	s.create(jobs, named("a")+strings.Replace(jobSpec(""), "template: {", "template: {metadata: {labels: {app: a}}, ", 1))
	s.awaitEvent("default", "CalculateExpectedPodCountFailed", "Job does not implement the scale subresource")
	s.await(budgets+"/a", "status.conditions[0].reason", "SyncFailed").has("status.disruptionsAllowed", "0")
}

func TestNodeWithoutATunnelIsJudgedByItsLease(t *testing.T) {
	s := start(t)
	const leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
	renewing := []string{"a", "b"}
	for _, name := range renewing {
		s.addNode(name, "")
		s.create(leases, named(name))
	}
	s.addNode("silent", "")
	s.create(pods, named("a")+podSpec("nodeName: silent", ""))
	s.markReady("a", "10.244.0.9")
	renewals := 0
	s.awaitAnswer(http.StatusOK, "NodeStatusUnknown", func() reply {
		renewals++
		for _, name := range renewing {
			s.patch(leases+"/"+name, fmt.Sprintf(`{"spec":{"leaseTransitions":%d}}`, renewals))
		}
		return s.get(nodes + "/silent")
	})
	s.await(nodes, "items[*].spec.taints[*].key", "node.kubernetes.io/unreachable node.kubernetes.io/unreachable").has("items[*].status.conditions[0].status", "True True Unknown")
	s.await(pods+"/a", `status.conditions[?(@.type=="Ready")].status`, "False").has("metadata.deletionTimestamp", "")
}
