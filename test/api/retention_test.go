//go:build e2e

package api

import (
	"net/http"
	"testing"
	"time"

	"skiff/master"
	"skiff/master/controllers/garbage"
)

func startKeeping(t *testing.T, kept garbage.Retention) *server {
	t.Helper()
	t.Parallel()
	return launch(t, master.Config{DataDir: t.TempDir(), Retention: kept})
}

func TestOldEventsExpire(t *testing.T) {
	const events = inDefault + "/events"
	event := func(name string) string { return named(name) + "involvedObject: {namespace: default, name: a}" }
	s := startKeeping(t, garbage.Retention{})
	s.create(events, event("earlier"))
	s = s.restart()
	s.create(deployments, workload("a", 1, ""))
	s.awaitCount(pods, 1)
	s.get(events + "/earlier").is(http.StatusOK)

	s.settings.Retention.Events = 2 * time.Second
	s = s.restart()
	s.create(events, event("later"))
	s.awaitGone(events + "/earlier")
	s.awaitGone(events + "/later")
}

func TestOnlyTheNewestFinishedPodsAreKept(t *testing.T) {
	s := startKeeping(t, garbage.Retention{FinishedPods: 2})
	s.create(pods, named("running")+podSpec("", ""))
	for code, name := range []string{"z-oldest", "a", "b"} {
		s.awaitAnswer(http.StatusCreated, "", func() reply { // until the clock has moved on, since ages are whole seconds
			made := s.post(pods+"?dryRun=All", named(name)+podSpec("", ""))
			if made.at("metadata.creationTimestamp") == s.get(pods+"/z-oldest").at("metadata.creationTimestamp") {
				made.code = 0
			}
			return made
		})
		s.create(pods, named(name)+podSpec("", ""))
		s.exit(name, code).is(http.StatusOK)
	}
	s.await(pods, "items[*].metadata.name", "a b running")
}

func TestPodsOfADeletedNodeAreRemoved(t *testing.T) {
	s := startKeeping(t, garbage.Retention{})
	for _, name := range []string{"back", "gone"} {
		s.addNode(name, "")
		s.create(pods, named(name)+podSpec("nodeName: "+name, ""))
		s.remove(nodes + "/" + name)
	}
	s.addNode("back", "")
	s.settings.Retention.AbsentNode = time.Second
	s = s.restart()
	s.await(pods, "items[*].metadata.name", "back")

	s.create(pods, "metadata: {name: held, finalizers: [example.com/hold]}\n"+podSpec("nodeName: back", ""))
	s.remove(nodes + "/back")
	s.await(pods, "items[*].metadata.name", "held")
	s.await(pods+"/held", "status.phase", "Failed").has(`status.conditions[?(@.type=="DisruptionTarget")].reason`, "DeletionByPodGC")
}

func TestStatefulPodIsReplacedOnceItsNodeIsOutOfService(t *testing.T) {
	s := start(t)
	s.addNode("a", "")
	s.create(statefulSets, workload("db", 1, ""))
	first := s.await(pods+"/db-0", "spec.nodeName", "a").at("metadata.uid")
	s.addNode("b", "")
	s.addNode("c", "")
	s.patch(nodes+"/c", `{"spec":{"unschedulable":true}}`)

	// While the node says that it is ready, only it can confirm that the pod has stopped.
	s.patch(nodes+"/a", `{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`)
	s.await(pods, leaving, "db-0")
	s.await(statefulSets+"/db", "status.updatedReplicas", "")
	s.get(pods+"/db-0").has("metadata.uid", first)
	s.patch(nodes+"/a/status", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)
	s.await(pods+"/db-0", "spec.nodeName", "b")
}
