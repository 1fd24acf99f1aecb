//go:build e2e

package e2e

import (
	"fmt"
	"strings"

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
		if pod.Status.PodIP == "" || pod.Status.HostIP == "" || pod.Status.StartTime == nil || main.ImageID == "" || main.State.Running.StartedAt.IsZero() {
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
		}
		s.await("good", func(pod *corev1.Pod) bool {
			return pod.Status.PodIP != "" && podConditions(pod) ==
				"PodReadyToStartContainers=False, Initialized=True PodCompleted, Ready=False PodCompleted, ContainersReady=False PodCompleted, PodScheduled=True"
		})
		s.remove("good")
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
	"termination-message-of-another-user": func(s podSpace) {
		s.output("p", `containers: [{args: ["printf said >/tmp/message; echo logged"], securityContext: {runAsUser: 1000},
			terminationMessagePath: /tmp/message, terminationMessagePolicy: FallbackToLogsOnError}]`)
		s.equal("message", podMain(s.await("p", podEnded)).State.Terminated.Message, "said")
	},
	"resize-that-needs-a-restart": func(s podSpace) {
		s.start("p", `containers: [{resources: {limits: {memory: 64Mi}}, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]`)
		s.patch("p", `{"spec":{"containers":[{"name":"main","resources":{"limits":{"memory":"96Mi"}}}]}}`, "resize")
		s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
		s.equal("limit", s.shell("p", "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null; true"), "100663296\n")
	},
	"resize-past-the-node-is-infeasible": func(s podSpace) {
		s.start("p", `containers: [{resources: {requests: {cpu: 10m}}}]`)
		s.patch("p", `{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"9999"}}}]}}`, "resize")
		pod := s.await("p", func(pod *corev1.Pod) bool {
			return strings.Contains(podConditions(pod), "PodResizePending=True Infeasible")
		})
		s.equal("allocated", pod.Status.ContainerStatuses[0].AllocatedResources.Cpu().String(), "10m")
		s.remove("p")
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
		s.start("p", `containers: [{lifecycle: {postStart: {httpGet: {host: `+server.Status.PodIP+`, port: 80, path: /hooked}}, preStop: {sleep: {seconds: 1}}}}]`)
		s.awaitText("the server's log", func() string { return s.log("server", corev1.PodLogOptions{}) }, "/hooked")
		s.remove("p")
	},
	"failed-post-start-hook-kills": func(s podSpace) {
		s.create("p", `{restartPolicy: Never, terminationGracePeriodSeconds: 1, containers: [{command: [sleep, "3600"], lifecycle: {postStart: {exec: {command: ["false"]}}}}]}`)
		s.equal("phase", string(s.await("p", podEnded).Status.Phase), "Failed")
		s.awaitEvent("FailedPostStartHook")
	},
	"readiness-follows-the-probe": func(s podSpace) {
		s.create("p", `containers: [{args: ["IDLE"], readinessProbe: {exec: {command: [test, -e, /tmp/go]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}}]`)
		s.awaitEvent("Unhealthy: Readiness probe failed")
		pod := s.await("p", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
		s.contains("conditions", podConditions(pod), " Ready=False ContainersNotReady")
		s.release("p")
		s.await("p", harness.PodReady)
		s.shell("p", "rm /tmp/go")
		pod = s.await("p", func(pod *corev1.Pod) bool { return !harness.PodReady(pod) })
		s.equal("restarts", fmt.Sprint(podMain(pod).RestartCount), "0")
	},
	"failed-probes-restart": func(s podSpace) {
		for name, probe := range map[string]string{
			"http":    `livenessProbe: {httpGet: {port: web, path: /missing}`,
			"tcp":     `livenessProbe: {tcpSocket: {port: 81}`,
			"grpc":    `livenessProbe: {grpc: {port: 80}`,
			"slow":    `livenessProbe: {exec: {command: [sleep, "60"]}`,
			"startup": `startupProbe: {exec: {command: ["false"]}`,
		} {
			s.create(name, `containers: [{args: ["httpd -p 80 -h /etc; IDLE"], ports: [{name: web, containerPort: 80}], `+probe+`, periodSeconds: 1, failureThreshold: 2}}]`)
		}
		s.start("healthy", `containers: [{livenessProbe: &p {httpGet: {port: 8080}, periodSeconds: 1, failureThreshold: 60}, readinessProbe: *p, startupProbe: *p}]`)
		for _, name := range []string{"http", "tcp", "grpc", "slow", "startup"} {
			s.await(name, podRestarted(1))
		}
		s.awaitEvent("Liveness probe failed: HTTP probe failed with statuscode: 404")
		s.awaitEvent("Container main failed startup probe, will be restarted")
		s.equal("restarts of the healthy pod", fmt.Sprint(podMain(s.await("healthy", harness.PodReady)).RestartCount), "0")
	},
	"readiness-gate": func(s podSpace) {
		s.create("p", `{readinessGates: [{conditionType: example.com/open}], containers: [{}]}`)
		s.await("p", func(pod *corev1.Pod) bool {
			return strings.Contains(podConditions(pod), "Ready=False ReadinessGatesNotReady")
		})
		s.patch("p", `{"status":{"conditions":[{"type":"example.com/open","status":"True"}]}}`, "status")
		s.await("p", harness.PodReady)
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
	"out-of-memory": func(s podSpace) {
		s.create("p", `{restartPolicy: Never, containers: [{command: [dd, if=/dev/zero, of=/dev/null, bs=64M, count=1], resources: {limits: {memory: 16Mi, cpu: 500m}, requests: {cpu: 10m}}}]}`)
		end := podMain(s.await("p", podEnded)).State.Terminated
		s.equal("end", fmt.Sprint(end.Reason, " ", end.ExitCode), "OOMKilled 137")
	},
	"limits-and-resize": func(s podSpace) {
		const limits = `cd /sys/fs/cgroup; echo $(cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us 2>/dev/null)`
		s.start("p", `containers: [{resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 500m, memory: 64Mi}}}]`)
		s.equal("limits", s.shell("p", limits), "67108864 50000 100000\n")
		s.patch("p", `{"spec":{"containers":[{"name":"main","resources":{"limits":{"cpu":"700m","memory":"96Mi"}}}]}}`, "resize")
		pod := s.await("p", func(pod *corev1.Pod) bool { return podMain(pod).Resources.Limits.Memory().String() == "96Mi" })
		s.awaitShell("p", limits, "100663296 70000 100000\n")
		s.equal("restarts", fmt.Sprint(podMain(pod).RestartCount), "0")
	},
	"node-refuses-what-does-not-fit": func(s podSpace) {
		node := s.start("first", `containers: [{}]`).Spec.NodeName
		for reason, spec := range map[string]string{
			"OutOfcpu":        `containers: [{resources: {requests: {cpu: "9999"}}}]`,
			"NodeAffinity":    `nodeSelector: {absent: label}, containers: [{}]`,
			"SysctlForbidden": `securityContext: {sysctls: [{name: kernel.msgmax, value: "1"}]}, containers: [{}]`,
		} {
			s.create(strings.ToLower(reason), `{nodeName: `+node+`, `+spec+`}`)
			s.equal("reason", s.await(strings.ToLower(reason), podEnded).Status.Reason, reason)
		}
	},
	"ephemeral-container": func(s podSpace) {
		s.start("p", `containers: [{}]`)
		s.patch("p", `{"spec":{"ephemeralContainers":[{"name":"debug","image":"`+harness.Image+`","command":["ps"],"targetContainerName":"main"}]}}`, "ephemeralcontainers")
		s.await("p", func(pod *corev1.Pod) bool {
			all := pod.Status.EphemeralContainerStatuses
			return len(all) == 1 && all[0].State.Terminated != nil && harness.PodReady(pod)
		})
		s.contains("log", s.log("p", corev1.PodLogOptions{Container: "debug"}), "/bin/hello")
	},
}
