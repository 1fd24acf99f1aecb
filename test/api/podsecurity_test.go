//go:build e2e

package api

import (
	"net/http"
	"testing"
)

func TestPodSecurityStandards(t *testing.T) {
	s := start(t)
	const privileged, refusal = "securityContext: {privileged: true}", `violates PodSecurity \"baseline:latest\": privileged`
	label := func(key, value string) reply {
		return s.patchAs(mergePatch, inDefault, `{"metadata":{"labels":{"pod-security.kubernetes.io/`+key+`":"`+value+`"}}}`)
	}
	s.create(pods, named("early")+podSpec("", privileged))
	label("enforce", "strict").is(http.StatusUnprocessableEntity, "privileged, baseline, restricted")
	contains(t, label("enforce", "baseline").is(http.StatusOK).warnings(), "early: privileged")

	s.post(pods, named("late")+podSpec("", privileged)).is(http.StatusForbidden, refusal)
	s.post(pods, named("late")+podSpec("volumes: [{name: a, hostPath: {path: /}}]", "")).is(http.StatusForbidden, "hostPath volumes")
	s.create(pods, named("plain")+podSpec("", ""))
	s.patchAs(strategicPatch, pods+"/plain/ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"debug","image":"a","securityContext":{"privileged":true}}]}}`).
		is(http.StatusForbidden, refusal)

	// A pod from before can still be labelled, reported on and deleted, and cannot be given another image.
	s.patch(pods+"/early", `{"metadata":{"labels":{"a":"b"}}}`)
	s.markReady("early", "10.244.0.5")
	s.patchAs(strategicPatch, pods+"/early", `{"spec":{"containers":[{"name":"main","image":"other"}]}}`).is(http.StatusForbidden, refusal)
	s.remove(pods + "/early")

	// A workload is only warned of, and its controller is refused.
	template := "spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, " + podSpec("hostPID: true", "") + "}}"
	contains(t, s.create(deployments, named("a")+template).warnings(), "would violate PodSecurity")
	s.awaitAnswer(http.StatusOK, "host namespaces", func() reply { return s.get(deployments + "/a") })
	s.get(pods+"?labelSelector=app=a").has("items[*].metadata.name", "")
	s.patch(deployments+"/a/scale", `{"spec":{"replicas":0}}`)

	label("warn", "restricted").is(http.StatusOK)
	contains(t, s.create(pods, named("warned")+podSpec("", "")).warnings(), "runAsNonRoot")
}
