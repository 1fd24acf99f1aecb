//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skiff/master"
	"skiff/test/harness"
)

const (
	budgets    = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
	priorities = "/apis/scheduling.k8s.io/v1/priorityclasses"
	bound      = pods + "?fieldSelector=spec.nodeName!="
	cpus       = "resources: {requests: {cpu: %d}}"
	why        = `status.conditions[?(@.type=="PodScheduled")].message`
	leaving    = "items[?(@.metadata.deletionTimestamp)].metadata.name"
)

func (s *server) awaitEvent(namespace, reason, text string) reply {
	s.t.Helper()
	return s.awaitAnswer(http.StatusOK, text, func() reply { return s.get(namespaces + "/" + namespace + "/events?fieldSelector=reason=" + reason) })
}

func TestSchedulerFitsAndSpreads(t *testing.T) {
	s := start(t)
	for _, name := range []string{"a", "b", "c"} {
		s.addNode(name, "")
	}
	ranges := strings.Fields(s.get(nodes).at("items[*].spec.podCIDR"))
	equal(t, fmt.Sprint(ranges), "[10.244.0.0/24 10.244.1.0/24 10.244.2.0/24]")
	s.create(deployments, workload("web", 6, ""))
	s.awaitCount(pods+"?fieldSelector=spec.nodeName!=", 6)
	equal(t, fmt.Sprint(slices.Sorted(strings.FieldsSeq(s.get(pods).at("items[*].spec.nodeName")))), "[a a b b c c]")

	s.patch(nodes+"/a", `{"spec":{"unschedulable":true}}`)
	s.patch(nodes+"/b", `{"spec":{"taints":[{"key":"own","effect":"NoSchedule"}]}}`)
	for _, name := range []string{"first", "second"} {
		s.create(pods, named(name)+podSpec("", "resources: {requests: {cpu: 3}}"))
	}
	s.await(pods+"/second", why, "0/3 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint {own: }, 1 node(s) were unschedulable. "+
		"The pod requests 3 of cpu, and the most that such a node has free is 1.")
	s.remove(pods + "/first?gracePeriodSeconds=0")
	s.await(pods+"/second", "spec.nodeName", "c")
}

func TestPreemptionSparesBudgetsAndHoldsItsPlace(t *testing.T) {
	s := start(t)
	s.create(priorities, named("high")+"value: 100")
	s.create(priorities, named("polite")+"value: 100\npreemptionPolicy: Never")
	for _, node := range []string{"a", "b"} {
		s.addNode(node, "")
		for _, name := range []string{"1", "2"} {
			s.create(pods, labelled(node+name, "node: "+node)+podSpec("nodeName: "+node, fmt.Sprintf(cpus, 2)))
			s.markReady(node+name, "10.244.0.9")
		}
	}
	s.create(budgets, named("a")+"spec: {minAvailable: 2, selector: {matchLabels: {node: a}}}")
	s.await(budgets+"/a", "status.currentHealthy", "2")
	const reason = "status.conditions[0].reason"

	s.create(pods, named("polite")+podSpec("priorityClassName: polite", fmt.Sprintf(cpus, 4)))
	s.await(pods+"/polite", reason, "Unschedulable").has("status.nominatedNodeName", "")
	s.remove(pods + "/polite")
	s.create(pods, named("high")+podSpec("priorityClassName: high", fmt.Sprintf(cpus, 4)))
	s.await(pods, leaving, "b1 b2")
	s.get(pods+"/high").has("status.nominatedNodeName", "b")

	s.remove(pods + "/b1?gracePeriodSeconds=0")
	s.create(pods, named("low")+podSpec("", fmt.Sprintf(cpus, 1)))
	s.await(pods+"/low", reason, "Unschedulable")
	s.remove(pods + "/b2?gracePeriodSeconds=0")
	s.await(pods+"/high", "spec.nodeName", "b")
	s.get(pods).has(leaving, "")
}

func TestWaitingPodsWakeForWhatMattersToThem(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(pods, labelled("door", "app: door")+podSpec("nodeName: a", "ports: [{containerPort: 1, hostPort: 80, hostIP: 0.0.0.0}]"))
	const terms = "{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: %s}}}]}"
	for _, test := range []struct {
		name, spec, container, because string
		help                           func()
	}{
		{"selector", "nodeSelector: {disk: fast}", "", "didn't match Pod's node affinity/selector", func() { s.patch(nodes+"/a", `{"metadata":{"labels":{"disk":"fast"}}}`) }},
		{"card", "", "resources: {limits: {example.com/card: 1}}", "Insufficient example.com/card", func() {
			s.patch(nodes+"/a/status", `{"status":{"allocatable":{"example.com/card":"1"}}}`)
		}},
		{"friend", "affinity: {podAffinity: " + fmt.Sprintf(terms, "db") + "}", "", "didn't match pod affinity rules", func() { s.create(pods, labelled("db", "app: db")+podSpec("", "")) }},
		{"foe", "affinity: {podAntiAffinity: " + fmt.Sprintf(terms, "db") + "}", "", "didn't match pod anti-affinity rules", func() { s.patch(pods+"/db", `{"metadata":{"labels":{"app":"gone"}}}`) }},
		{"port", "", "ports: [{containerPort: 1, hostPort: 80, hostIP: 192.0.2.9}]", "didn't have free ports", func() { s.patch(pods+"/door/status", `{"status":{"phase":"Succeeded"}}`) }},
		{"gated", "schedulingGates: [{name: example.com/wait}]", "", "scheduling gates", func() { s.patch(pods+"/gated", `{"spec":{"schedulingGates":null}}`) }},
	} {
		s.create(pods, named(test.name)+podSpec(test.spec, test.container))
		s.awaitAnswer(http.StatusOK, test.because, func() reply { return s.get(pods + "/" + test.name) }).has("spec.nodeName", "")
		test.help()
		s.await(pods+"/"+test.name, "spec.nodeName", "a")
	}

	s.create(pods, named("foreign")+podSpec("schedulerName: another", ""))
	s.create(pods, named("other-protocol")+podSpec("", "ports: [{containerPort: 1, hostPort: 80, protocol: UDP}]"))
	s.await(pods+"/other-protocol", "spec.nodeName", "a")
	s.get(pods+"/foreign").has("spec.nodeName", "", "status.conditions", "")
}

func TestRefusedBindingIsAWarningAndIsTriedAgain(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(admissions+"/validatingadmissionpolicies", named("a")+`spec: {validations: [{expression: "false", message: not today}],
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]}}`)
	s.create(admissions+"/validatingadmissionpolicybindings", named("a")+"spec: {policyName: a, validationActions: [Deny]}")
	s.create(pods, named("probe")+podSpec("schedulerName: nobody", ""))
	s.awaitAnswer(http.StatusUnprocessableEntity, "not today", func() reply { return s.post(pods+"/probe/binding?dryRun=All", named("probe")+"target: {name: a}") })
	s.create(pods, named("a")+podSpec("", fmt.Sprintf(cpus, 4)))
	s.awaitEvent("default", "FailedScheduling", "not today").has("items[0].type", "Warning")
	s.remove(admissions + "/validatingadmissionpolicybindings/a")
	s.await(pods+"/a", "spec.nodeName", "a")
}

func TestGreaterPodDisplacesANomineeWithoutDeletingIt(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(priorities, named("high")+"value: 100")
	s.patchAs(mergePatch, priorities+"/high", `{"value":5}`).is(http.StatusUnprocessableEntity)
	s.patch(priorities+"/high", `{"description":"may change"}`)
	s.create(pods, "metadata: {name: low, finalizers: [example.com/hold]}\n"+podSpec("nodeName: a", fmt.Sprintf(cpus, 4)))
	s.create(pods, named("high")+podSpec("priorityClassName: high", fmt.Sprintf(cpus, 4)))
	s.await(pods, leaving, "low")
	s.get(pods+"/low").has(`status.conditions[?(@.type=="DisruptionTarget")].reason`, "PreemptionByScheduler")

	s.create(pods, named("critical")+podSpec("priorityClassName: system-cluster-critical", fmt.Sprintf(cpus, 4)))
	s.await(pods+"/critical", "status.nominatedNodeName", "a")
	s.await(pods+"/high", "status.nominatedNodeName", "")
	s.remove(pods + "/low?gracePeriodSeconds=0")
	s.patch(pods+"/low", `{"metadata":{"finalizers":null}}`)
	s.await(bound, "items[*].metadata.name", "critical")
	s.get(pods).has("items[*].metadata.name", "critical high")
}

func TestPodThatNeverPreemptsStillGoesBeforeALesserNominee(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(priorities, named("high")+"value: 100")
	s.create(priorities, named("polite")+"value: 200\npreemptionPolicy: Never")
	s.create(pods, named("low")+podSpec("nodeName: a", fmt.Sprintf(cpus, 2)))
	s.create(pods, named("high")+podSpec("priorityClassName: high", fmt.Sprintf(cpus, 4)))
	s.await(pods, leaving, "low")
	s.create(pods, named("polite")+podSpec("priorityClassName: polite", fmt.Sprintf(cpus, 2)))
	s.await(pods+"/polite", "spec.nodeName", "a")
	s.await(pods+"/high", "status.nominatedNodeName", "")
}

func TestPreemptionOutlastsARestartWithNoMoreVictims(t *testing.T) {
	s := start(t)
	s.create(priorities, named("high")+"value: 100")
	for _, node := range []string{"a", "b", "c"} {
		s.addNode(node, "")
		s.create(pods, named(node)+podSpec("nodeName: "+node, fmt.Sprintf(cpus, 4)))
	}
	s.create(pods, named("high")+podSpec("priorityClassName: high", fmt.Sprintf(cpus, 4)))
	victim := s.awaitAnswer(http.StatusOK, "deletionTimestamp", func() reply { return s.get(pods) }).at(leaving)
	s = s.restart()
	s.create(pods, named("low")+podSpec("", fmt.Sprintf(cpus, 4)))
	s.await(pods+"/low", "status.conditions[0].reason", "Unschedulable")
	s.remove(pods + "/" + victim + "?gracePeriodSeconds=0")
	s.await(pods+"/high", "spec.nodeName", victim)
	s.get(pods).has(leaving, "")
}

func TestReplicaSetsPreemptTheLeastImportant(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	for level, size := range []int{2, 1, 1, 2} {
		name := fmt.Sprint("level-", level)
		s.create(priorities, named(name)+fmt.Sprint("value: ", level))
		s.create(replicaSets, named(name)+fmt.Sprintf("spec: {selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s}}, %s}}", name, podSpec("priorityClassName: "+name, fmt.Sprintf(cpus, size))))
		s.runUntil(bound+"&labelSelector=app="+name, "items[*].spec.nodeName", "a")
	}
	s.runUntil(bound, "items[*].spec.priorityClassName", "level-1 level-2 level-3")
	s.awaitCount(pods, 4)
}

func TestSchedulerSettings(t *testing.T) {
	t.Parallel()
	settings := master.Config{DataDir: t.TempDir(), SchedulerSettings: filepath.Join(t.TempDir(), "scheduler.yaml")}
	harness.Check(t, os.WriteFile(settings.SchedulerSettings, []byte("strategy: heap\n"), 0o600))
	contains(t, fmt.Sprint(master.Run(t.Context(), settings)), "scheduler.yaml: line 1", "neither spread nor pack")
	harness.Check(t, os.WriteFile(settings.SchedulerSettings, []byte("\ufeff---\r\nstrategy: pack\r\n---\r\n"), 0o600))
	s := launch(t, settings)
	s.addNode("a", "")
	s.addNode("b", "")
	placesOn := func(want string) {
		t.Helper()
		s.create(replicaSets, workload("a", 2, ""))
		s.awaitCount(bound, 2)
		equal(t, strings.Join(slices.Sorted(strings.FieldsSeq(s.get(pods).at("items[*].spec.nodeName"))), " "), want)
		s.remove(replicaSets + "/a")
		s.runUntil(pods, "items[*].metadata.name", "")
	}
	const own = namespaces + "/kube-system/configmaps"
	placesOn("a a")
	s.create(own, named("skiff-scheduler")+"data: {scheduler.yaml: 'strategy: spread'}")
	placesOn("a b")
	s.patch(own+"/skiff-scheduler", `{"data":{"scheduler.yaml":"strategy: pack\nweight: 1"}}`)
	s.awaitEvent("kube-system", "InvalidSettings", "line 2: unknown key")
	placesOn("a b")
	s.remove(own + "/skiff-scheduler")
	placesOn("a a")
}

func TestPodPreemptsOnceItsCompanyHasCome(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(priorities, named("high")+"value: 100")
	s.create(pods, named("low")+podSpec("nodeName: a", fmt.Sprintf(cpus, 4)))
	const nearDB = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}"
	s.create(pods, named("high")+podSpec("priorityClassName: high, "+nearDB, fmt.Sprintf(cpus, 4)))
	s.await(pods+"/high", "status.conditions[0].reason", "Unschedulable").has("status.nominatedNodeName", "")
	s.create(pods, labelled("db", "app: db")+podSpec("priorityClassName: high", ""))
	s.await(pods, leaving, "low")
}
