//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

var podLifeCases = podCases{
	"status-of-a-running-pod": func(s podSpace) {
		pod := s.start("p", `containers: [{resources: {requests: {cpu: 10m}}}]`)
		s.equal("conditions", podConditions(pod), "PodReadyToStartContainers=True, Initialized=True, Ready=True, ContainersReady=True, PodScheduled=True")
		main := podMain(pod)
		s.equal("status", fmt.Sprintln(pod.Status.Phase, pod.Status.QOSClass, main.Image, *main.Started, main.RestartCount, main.AllocatedResources.Cpu()),
			"Running Burstable "+harness.Image+" true 0 10m\n")
		if pod.Status.PodIP == "" || pod.Status.HostIP == "" || pod.Status.StartTime == nil || main.ImageID == "" || main.State.Running.StartedAt.IsZero() ||
			pod.Status.Conditions[0].LastTransitionTime.IsZero() || pod.Status.Conditions[0].ObservedGeneration != 1 {
			s.Errorf("incomplete status: %s", &pod.Status)
		}
		s.awaitEvent("Started: Started container main")
		s.remove("p")
		s.awaitEvent("Killing: Stopping container main")
	},
	"run-once": func(s podSpace) {
		s.create("good", `{restartPolicy: Never, containers: [{args: ["printf done >/dev/termination-log"]}]}`)
		s.create("bad", `{restartPolicy: Never, containers: [{args: ["echo oops; exit 3"], terminationMessagePolicy: FallbackToLogsOnError}]}`)
		s.create("missing", `{restartPolicy: Never, containers: [{command: [/no/such/program]}]}`)
		for name, want := range map[string]string{"good": "Succeeded 0 Completed done", "bad": "Failed 3 Error oops\n", "missing": "Failed 128 StartError "} {
			pod := s.await(name, podEnded)
			end := podMain(pod).State.Terminated
			s.contains(name, fmt.Sprintf("%s %d %s %s", pod.Status.Phase, end.ExitCode, end.Reason, end.Message), want)
			if end.FinishedAt.Before(&end.StartedAt) || end.FinishedAt.IsZero() || end.ContainerID != podMain(pod).ContainerID {
				s.Errorf("incomplete end of %s: %s", name, end)
			}
		}
		s.await("good", func(pod *corev1.Pod) bool {
			return pod.Status.PodIP != "" && podConditions(pod) ==
				"PodReadyToStartContainers=False, Initialized=True PodCompleted, Ready=False PodCompleted, ContainersReady=False PodCompleted, PodScheduled=True"
		})
		s.remove("good")
		s.remove("bad")
	},
	"on-failure-restarts-until-success": func(s podSpace) {
		s.create("p", `
restartPolicy: OnFailure
volumes: [{name: v, emptyDir: {}}]
containers: [{args: ["test -e /v/ran || { echo first; touch /v/ran; exit 1; }; echo second"], volumeMounts: [{name: v, mountPath: /v}]}]`)
		pod := s.await("p", podEnded)
		s.equal("end", fmt.Sprint(pod.Status.Phase, " ", podMain(pod).RestartCount), "Succeeded 1")
		s.equal("log", s.log("p", corev1.PodLogOptions{}), "second\n")
	},
	"crash-loop-backs-off": func(s podSpace) {
		s.create("p", `containers: [{args: ["echo crashed; exit 7"]}]`)
		pod := s.await("p", podWaitsFor("CrashLoopBackOff"))
		s.equal("status", fmt.Sprint(pod.Status.Phase, " ", podMain(pod).LastTerminationState.Terminated.ExitCode), "Running 7")
		s.contains("message", podMain(pod).State.Waiting.Message, "s restarting failed container=main")
		s.awaitEvent("BackOff: Back-off restarting failed container main")
		s.equal("previous log", s.log("p", corev1.PodLogOptions{Previous: true}), "crashed\n")
	},
	"init-containers-and-sidecars-keep-order": func(s podSpace) {
		dir := s.hostDir()
		s.start("p", `
volumes: [{name: v, hostPath: {path: `+dir+`}}]
initContainers:
- {name: one, args: ["echo one >>/v/order"], volumeMounts: &v [{name: v, mountPath: /v}]}
- name: early
  restartPolicy: Always
  args: ["trap 'echo -early >>/v/order; exit' TERM; sleep 0.3; echo early >>/v/order; sleep 3600 & wait"]
  startupProbe: {exec: {command: [grep, early, /v/order]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 60}
  volumeMounts: *v
- {name: two, args: ["echo two >>/v/order"], volumeMounts: *v}
- {name: late, restartPolicy: Always, args: ["trap 'sleep 0.2; echo -late >>/v/order; exit' TERM; touch /v/late; sleep 3600 & wait"], volumeMounts: *v}
containers:
- {args: ["trap 'sleep 0.4; echo -main >>/v/order; exit' TERM; until [ -e /v/late ]; do sleep 0.05; done; echo main >>/v/order; sleep 3600 & wait"], volumeMounts: *v}`)
		s.awaitText("order", func() string { return s.readFile(dir + "/order") }, "main")
		s.remove("p")
		s.equal("order", strings.Join(strings.Fields(s.readFile(dir+"/order")), " "), "one early two main -main -late -early")
	},
	"sidecar-ends-with-the-job": func(s podSpace) {
		s.equal("log", s.output("p", `{initContainers: [{name: side, restartPolicy: Always}], terminationGracePeriodSeconds: 5, containers: [{args: [echo worked]}]}`), "worked\n")
	},
	"failed-init-container-fails-the-pod": func(s podSpace) {
		s.create("p", `{restartPolicy: Never, initContainers: [{name: bad, args: [exit 1]}, {name: next, args: ["true"]}], containers: [{}]}`)
		pod := s.await("p", podEnded)
		s.equal("status", fmt.Sprint(pod.Status.Phase, " ", podMain(pod).State.Waiting.Reason), "Failed PodInitializing")
		s.contains("conditions", podConditions(pod), "Initialized=False ContainersNotInitialized")
	},
	"failing-init-container-is-retried": func(s podSpace) {
		s.create("p", `{initContainers: [{name: bad, args: [exit 1]}], containers: [{}]}`)
		pod := s.await("p", func(pod *corev1.Pod) bool {
			all := pod.Status.InitContainerStatuses
			return len(all) == 1 && all[0].RestartCount > 0 && all[0].LastTerminationState.Terminated != nil
		})
		s.equal("status", fmt.Sprint(pod.Status.Phase, " ", podMain(pod).State.Waiting.Reason), "Pending PodInitializing")
	},
	"success-leaves-the-log-out-of-the-message": func(s podSpace) {
		s.output("p", `containers: [{args: [echo logged], terminationMessagePolicy: FallbackToLogsOnError}]`)
		s.equal("message", podMain(s.await("p", podEnded)).State.Terminated.Message, "")
	},
	"init-containers-complete-first": func(s podSpace) {
		for policy, c := range map[string]struct{ script, phase string }{"Never": {"true", "Succeeded"}, "Always": {"IDLE", "Running"}} {
			name := strings.ToLower(policy)
			s.create(name, `{restartPolicy: `+policy+`, initContainers: [{name: a, args: ["true"]}, {name: b, args: ["true"]}], containers: [{args: ["`+c.script+`"]}]}`)
			pod := s.await(name, func(pod *corev1.Pod) bool { return string(pod.Status.Phase) == c.phase })
			got := ""
			for _, status := range pod.Status.InitContainerStatuses {
				got += fmt.Sprintln(status.Name, status.Ready, status.State.Terminated.Reason, status.RestartCount)
			}
			s.equal("init containers", got, "a true Completed 0\nb true Completed 0\n")
			s.contains("conditions", podConditions(pod), "Initialized=True")
		}
	},
	"termination-message-of-another-user": func(s podSpace) {
		s.output("p", `containers: [{args: ["printf said >/tmp/message; echo logged"], securityContext: {runAsUser: 1000},
			terminationMessagePath: /tmp/message, terminationMessagePolicy: FallbackToLogsOnError}]`)
		s.equal("message", podMain(s.await("p", podEnded)).State.Terminated.Message, "said")
	},
	"hooks": func(s podSpace) {
		dir := s.hostDir()
		s.start("p", `
volumes: [{name: v, hostPath: {path: `+dir+`}}]
containers:
- args: ["trap 'echo term >>/v/order; exit' TERM; touch /tmp/up; while :; do sleep 3600 & wait; done"]
  volumeMounts: [{name: v, mountPath: /v}]
  lifecycle:
    postStart: {exec: {command: [sh, -c, "until [ -e /tmp/up ]; do sleep 0.05; done; echo post >>/v/order"]}}
    preStop: {exec: {command: [sh, -c, "echo pre >>/v/order"]}}`)
		s.equal("order once Ready", s.readFile(dir+"/order"), "post\n")
		s.remove("p")
		s.equal("order", s.readFile(dir+"/order"), "post\npre\nterm\n")
	},
	"http-hook": func(s podSpace) {
		server := s.start("server", `containers: [{args: ["mkdir /tmp/www; httpd -f -vv -p 80 -h /tmp/www"], readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}}]`)
		s.start("p", `containers: [{lifecycle: {postStart: {httpGet: {host: `+server.Status.PodIP+`, port: 80, path: /hooked}}, preStop: {httpGet: {host: `+server.Status.PodIP+`, port: 80, path: /leaving}}}}]`)
		s.awaitText("the server's log", func() string { return s.log("server", corev1.PodLogOptions{}) }, "/hooked")
		s.remove("p")
		s.awaitText("the server's log", func() string { return s.log("server", corev1.PodLogOptions{}) }, "/leaving")
	},
	"sleep-hook-holds-the-signal": func(s podSpace) {
		s.start("p", `containers: [{lifecycle: {preStop: {sleep: {seconds: 2}}}}]`)
		began := time.Now()
		if s.remove("p"); time.Since(began) < 2*time.Second {
			s.Errorf("the pod was gone after %s", time.Since(began))
		}
	},
	"failed-post-start-hook-kills": func(s podSpace) {
		s.create("p", `{restartPolicy: Never, terminationGracePeriodSeconds: 1, containers: [{command: [sleep, "3600"], lifecycle: {postStart: {exec: {command: ["false"]}}}}]}`)
		s.equal("phase", string(s.await("p", podEnded).Status.Phase), "Failed")
		s.awaitEvent("FailedPostStartHook")
	},
	"active-deadline": func(s podSpace) {
		s.create("p", `{activeDeadlineSeconds: 2, containers: [{}]}`)
		pod := s.await("p", podEnded)
		s.equal("end", fmt.Sprint(pod.Status.Phase, " ", pod.Status.Reason), "Failed DeadlineExceeded")
	},
	"new-image-restarts-in-place": func(s podSpace) {
		before := s.start("p", `containers: [{}]`)
		s.patch("p", `{"spec":{"containers":[{"name":"main","image":"`+harness.ImageV2+`"}]}}`)
		after := s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
		s.equal("address", after.Status.PodIP, before.Status.PodIP)
		s.equal("version", s.shell("p", "echo $VERSION"), "v2\n")
	},
	"absent-image": func(s podSpace) {
		s.create("p", `containers: [{image: "example.com/absent:1", imagePullPolicy: Never}]`)
		s.await("p", podWaitsFor("ErrImageNeverPull"))
		s.patch("p", `{"spec":{"containers":[{"name":"main","image":"`+harness.Image+`"}]}}`)
		s.await("p", harness.PodReady)
		s.create("invalid", `containers: [{image: "Not/Valid:"}]`)
		s.await("invalid", podWaitsFor("InvalidImageName"))
		s.remove("invalid")
	},
	"ephemeral-container": func(s podSpace) {
		s.start("p", `containers: [{}]`)
		s.patch("p", `{"spec":{"ephemeralContainers":[{"name":"debug","image":"`+harness.Image+`","command":["ps"],"targetContainerName":"main"}]}}`, "ephemeralcontainers")
		s.await("p", func(pod *corev1.Pod) bool {
			all := pod.Status.EphemeralContainerStatuses
			return len(all) == 1 && all[0].State.Terminated != nil && harness.PodReady(pod)
		})
		s.contains("log", s.log("p", corev1.PodLogOptions{Container: "debug"}), "/bin/hello")

		s.patch("p", `{"spec":{"ephemeralContainers":[{"name":"second","image":"`+harness.Image+`","command":["sh","-c","echo here; `+podIdle+`"]}]}}`, "ephemeralcontainers")
		pod := s.await("p", func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.EphemeralContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == "second" && c.State.Running != nil })
		})
		s.equal("ephemeral containers", fmt.Sprint(len(pod.Spec.EphemeralContainers), len(pod.Status.EphemeralContainerStatuses)), "2 2")
		s.awaitText("log", func() string { return s.log("p", corev1.PodLogOptions{Container: "second"}) }, "here")
	},
}
