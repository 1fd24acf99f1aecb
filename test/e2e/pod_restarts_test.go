//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

var podRestartCases = podCases{
	"policies-decide-what-restarts": func(s podSpace) {
		// Each container fails, then succeeds, and then stays.
		wants := map[string]string{"Always": "Running 2 true", "OnFailure": "Succeeded 1 false", "Never": "Failed 0 false"}
		for policy := range wants {
			s.create(strings.ToLower(policy), `
restartPolicy: `+policy+`
volumes: [{name: v, emptyDir: {}}]
containers:
- args: ["mkdir /v/1 && exit 1; mkdir /v/2 && exit 0; IDLE"]
  volumeMounts: [{name: v, mountPath: /v}]`)
		}
		for policy, want := range wants {
			s.await(strings.ToLower(policy), func(pod *corev1.Pod) bool {
				return fmt.Sprint(pod.Status.Phase, " ", podMain(pod).RestartCount, podMain(pod).Ready) == want
			})
		}
	},
	"since-1.36-a-rule-restarts-all-containers": func(s podSpace) {
		before := s.start("p", `
restartPolicy: Never
volumes: [{name: v, emptyDir: {}}]
initContainers:
- {name: init, args: ["echo init >>/v/story"], volumeMounts: &v [{name: v, mountPath: /v}]}
- name: watcher
  restartPolicy: Always
  restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [88]}}]
  args: ["trap exit TERM; until rm /v/again 2>&-; do sleep 0.05; done; exit 88"]
  volumeMounts: *v
containers:
- args: ["echo main >>/v/story; IDLE"]
  lifecycle: {preStop: {exec: {command: [sh, -c, "echo hook >>/v/story"]}}}
  volumeMounts: *v`)
		s.awaitShell("p", "cat /v/story", "main")
		s.signal("p", "/v/again")
		pod := s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
		s.awaitShell("p", "echo [$(cat /v/story)]", "[init main init main]")
		first := pod.Status.InitContainerStatuses
		s.equal("restarts, exit code and address", fmt.Sprintln(first[0].RestartCount, first[1].RestartCount, podMain(pod).RestartCount, podMain(pod).LastTerminationState.Terminated.ExitCode, pod.Status.PodIP),
			fmt.Sprintln(1, 1, 1, 137, before.Status.PodIP))
		s.contains("conditions", podConditions(pod), "AllContainersRestarting=False")
	},
}
