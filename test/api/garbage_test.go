//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func ownerReferences(blocking bool, owners ...reply) string {
	var references []string
	for _, owner := range owners {
		references = append(references, fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"name":%q,"uid":%q,"blockOwnerDeletion":%t}`,
			owner.at("apiVersion"), owner.at("kind"), owner.at("metadata.name"), owner.at("metadata.uid"), blocking))
	}
	return "[" + strings.Join(references, ",") + "]"
}

func ownedBy(name string, blocking bool, owners ...reply) string {
	return "metadata: {name: " + name + ", ownerReferences: " + ownerReferences(blocking, owners...) + "}\n"
}

func TestDependentsFollowTheirOwner(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 3, ""))
	s.create(controllers, replicationController("b", 3))
	s.awaitCount(pods, 6)
	s.remove(deployments + "/a")
	s.remove(controllers + "/b?propagationPolicy=Background")
	s.awaitCount(pods, 0)
	s.awaitCount(replicaSets, 0)
}

func TestOrphansStay(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 3, ""))
	s.create(controllers, replicationController("b", 20))
	before := s.awaitCount(pods, 23)
	s.remove(deployments + "/a?propagationPolicy=Orphan")
	s.remove(controllers + "/b") // the default for this kind
	s.awaitGone(deployments + "/a")
	s.awaitGone(controllers + "/b")
	s.get(replicaSets).has("items[*].metadata.ownerReferences", "")
	s.get(pods+"?labelSelector=app=b").has("items[*].metadata.ownerReferences", "")

	// New owners adopt them, and make no others.
	s.create(deployments, workload("a", 3, ""))
	s.create(controllers, replicationController("b", 20))
	s.await(deployments+"/a", "status.updatedReplicas", "3")
	s.await(controllers+"/b", "status.replicas", "20")
	equal(t, fmt.Sprint(s.get(pods).names()), fmt.Sprint(before))
}

func TestForegroundDeletionWaits(t *testing.T) {
	s := start(t)
	owner, other := s.create(controllers, replicationController("owner", 10)), s.create(secrets, named("other"))
	made := s.awaitCount(pods, 10)
	s.patch(pods+"/"+made[0], `{"metadata":{"finalizers":["example.com/hold"]}}`)
	s.create(secrets, ownedBy("shared", true, owner, other))
	s.remove(controllers+"/owner?propagationPolicy=Foreground").has("metadata.finalizers[0]", "foregroundDeletion")
	s.awaitCount(pods, 1)
	s.await(secrets+"/shared", "metadata.ownerReferences[*].name", "other").has("metadata.deletionTimestamp", "")
	s.get(controllers + "/owner").is(http.StatusOK)
	s.patch(pods+"/"+made[0], `{"metadata":{"finalizers":null}}`)
	s.awaitGone(controllers + "/owner")
}

func TestOwnersInACircle(t *testing.T) {
	s := start(t)
	for _, policy := range []string{"Background", "Foreground"} {
		first := s.create(secrets, named("a"))
		last := s.create(secrets, ownedBy("c", true, s.create(secrets, ownedBy("b", true, first))))
		s.patch(secrets+"/a", `{"metadata":{"ownerReferences":`+ownerReferences(true, last)+`}}`)
		s.remove(secrets + "/a?propagationPolicy=" + policy)
		s.awaitCount(secrets, 0)
	}
}

func TestOwnerOfUnknownKindKeepsItsDependents(t *testing.T) {
	s := start(t)
	s.create(secrets, "metadata: {name: restored, ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: a, uid: u}]}")
	s.create(secrets, "metadata: {name: stray, ownerReferences: [{apiVersion: v1, kind: Secret, name: restored, uid: u}]}")
	equal(t, s.awaitCount(secrets, 1)[0], "restored")
}

func TestNamespaceLife(t *testing.T) {
	s := start(t)
	const team = namespaces + "/team"
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	s.create(namespaces, named("team")).has("status.phase", "Active")
	s.create(team+"/pods", "metadata: {name: a, finalizers: [example.com/hold]}\n"+podSpec("", ""))
	s.create(team+"/services", named("a")+"spec: {ports: [{port: 80}]}")
	s.create("/apis/example.com/v1/namespaces/team/widgets", widget("v1", "a", ""))
	s.patch(team, `{"metadata":{"labels":{"a":"b"}}}`).has("metadata.labels.a", "b")
	s.put(team, labelled("team", "a: c")).has("metadata.labels.a", "c", "spec.finalizers[0]", "kubernetes")
	s.patch(team+"/status", `{"status":{"conditions":[{"type":"Noted","status":"True"}]}}`).has("status.conditions[0].type", "Noted")
	s.put(team+"/finalize", named("team")+"spec: {finalizers: [kubernetes, example.com/hold]}").has("spec.finalizers[1]", "example.com/hold")

	s.remove(team).has("status.phase", "Terminating")
	s.post(team+"/secrets", named("late")).is(http.StatusForbidden, "NamespaceTerminating")
	s.awaitAnswer(http.StatusOK, "example.com/hold in 1 resource instances", func() reply { return s.get(team) })
	s.get(team+"/services/a").has("metadata.deletionTimestamp", "") // pods go first
	s.patch(team+"/pods/a", `{"metadata":{"finalizers":null}}`)
	left := s.await(team, "spec.finalizers", `["example.com/hold"]`)
	s.get(team + "/services/a").is(http.StatusNotFound)
	s.get("/apis/example.com/v1/widgets").has("items", "[]")
	s.put(team+"/finalize", strings.Replace(left.body, `"finalizers":["example.com/hold"]`, `"finalizers":[]`, 1)).is(http.StatusOK)
	s.get(team).is(http.StatusNotFound)
	s.send(http.MethodDelete, namespaces+"/default", "").is(http.StatusForbidden)
}

func TestNothingSlipsIntoADeletedNamespace(t *testing.T) {
	s := start(t)
	s.create(namespaces, named("team"))
	concurrently(80, http.StatusCreated, func(i int) reply {
		if i == 40 {
			return s.send(http.MethodDelete, namespaces+"/team", "")
		}
		return s.post(namespaces+"/team/secrets", named(fmt.Sprint("s", i)))
	})
	s.awaitGone(namespaces + "/team")
	s.get("/api/v1/secrets").has("items", "[]")
}

func TestCustomObjectsAreOrphanedAndWaitedFor(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	all := widgets("v1")
	for _, policy := range []string{"Orphan", "Foreground"} {
		owner := s.create(all, widget("v1", "owner", ""))
		part := all + "/" + s.create(all, widget("v1", strings.ToLower(policy), "")).at("metadata.name")
		s.patch(part, `{"metadata":{"finalizers":["example.com/hold"],"ownerReferences":`+ownerReferences(true, owner)+`}}`)
		s.remove(all + "/owner?propagationPolicy=" + policy)
		if policy == "Foreground" {
			s.await(all, leaving, "foreground owner")
			s.patch(part, `{"metadata":{"finalizers":null}}`)
		}
		s.awaitGone(all + "/owner")
	}
	s.get(all).has("items[*].metadata.name", "orphan", "items[*].metadata.ownerReferences", "", leaving, "")
}
