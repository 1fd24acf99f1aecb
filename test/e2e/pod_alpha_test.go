//go:build e2e

package e2e

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

// podAlphaCases use fields that Kubernetes drops unless their feature gates are on.
var podAlphaCases = podCases{
	"stop-signal": func(s podSpace) {
		pod := s.start("p", `{os: {name: linux}, containers: [{args: ["trap 'exit 12' USR2; touch /tmp/up; IDLE"], lifecycle: {stopSignal: SIGUSR2}}]}`)
		s.equal("status", string(*podMain(pod).StopSignal), "SIGUSR2")
		s.awaitShell("p", "ls /tmp", "up")
		s.patch("p", `{"spec":{"activeDeadlineSeconds":1}}`)
		s.equal("exit code", fmt.Sprint(podMain(s.await("p", podEnded)).State.Terminated.ExitCode), "12")
	},
	"mount-options-and-mode-of-an-empty-dir": func(s podSpace) {
		s.contains("output", s.output("p", `
volumes: [{name: v, emptyDir: {mode: 01750}}]
containers:
- args: ["stat -c %a /v; cp /bin/busybox /v/echo; /v/echo ran; /strict/echo ran 2>&1; grep ' /strict ' /proc/mounts"]
  volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /strict, bindMountOptions: [noexec, nosuid, nodev]}]`),
			"1750\nran\n", "/strict/echo: Permission denied", "nosuid,nodev,noexec")
	},
	"owners-of-files": func(s podSpace) {
		s.putConfigMap("source", map[string]string{"key": ""})
		s.putSecret("source", "", map[string]string{"key": ""})
		const keys, field = "items: [{key: key, path: a}, {key: key, path: b, user: 22}]", "fieldRef: {fieldPath: metadata.name}"
		var v podVolumes
		v.addBoth("a", "configMap", "source", keys, "defaultUser: 11")
		v.addBoth("b", "secret", "source", keys, "defaultUser: 11")
		v.addBoth("c", "downwardAPI", "", "items: [{path: a, "+field+"}, {path: b, user: 22, "+field+"}]", "defaultUser: 11")
		v.add("d", "projected: {defaultUser: 11, sources: [{serviceAccountToken: {path: a}}, {serviceAccountToken: {path: b, user: 22}}]}")
		s.equal("owners", s.output("p", v.spec("", `args: ["echo $(stat -Lc %u /v/*/a) / $(stat -Lc %u /v/*/b)"]`)), "11 11 11 11 11 11 11 / 22 22 22 22 22 22 22\n")
	},
	"probes-over-tls-and-http2": func(s podSpace) {
		node := s.start("first", `containers: [{}]`).Status.HostIP
		for name, action := range map[string]string{"tls": `grpc: {port: 9000, service: patient, mode: TLS}`, "http2": `httpGet: {port: 9000, path: /http2, protocol: HTTP2}`} {
			patient := newPodPatient(s, node, name == "tls")
			s.start(name, `containers: [{args: ["`+patient.relay+` & IDLE"], readinessProbe: {`+action+`, periodSeconds: 1, failureThreshold: 1}}]`)
			patient.ill.Store(true)
			s.await(name, func(pod *corev1.Pod) bool { return !harness.PodReady(pod) })
		}
	},
}
