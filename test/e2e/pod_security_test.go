//go:build e2e

package e2e

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var podSecurityCases = podCases{
	"users-and-groups": func(s podSpace) {
		s.equal("ids", s.output("p", `
securityContext: {runAsUser: 1000, runAsGroup: 2000, fsGroup: 3000, supplementalGroups: [4000]}
containers: [{args: ["id -u; id -G; pwd"], workingDir: /tmp, securityContext: {runAsUser: 1001}}]`), "1001\n2000 3000 4000\n/tmp\n")
		s.create("root", `containers: [{securityContext: {runAsNonRoot: true}}]`)
		s.contains("message", podMain(s.await("root", podWaitsFor("CreateContainerConfigError"))).State.Waiting.Message, "image will run as root")
	},
	"confinement": func(s podSpace) {
		const show = `args: ["grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/1/status; touch /file 2>&1; wc -c </proc/keys; true"]`
		s.contains("restricted", s.output("restricted", `containers: [{`+show+`, securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false,
			seccompProfile: {type: RuntimeDefault}, capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}}]`),
			"CapEff:\t0000000000000400\nNoNewPrivs:\t1\nSeccomp:\t2\n", "Read-only file system\n0\n")
		s.equal("unconfined", s.output("unconfined", `containers: [{`+show+`, securityContext: {seccompProfile: {type: Unconfined}}}]`),
			"CapEff:\t00000000a80425fb\nNoNewPrivs:\t0\nSeccomp:\t0\n0\n")
	},
	"privileged": func(s podSpace) {
		s.equal("output", s.output("p", `containers: [{args: ["mount -t tmpfs none /tmp && echo mounted"], securityContext: {privileged: true}}]`), "mounted\n")
	},
	"sysctls": func(s podSpace) {
		s.equal("value", s.output("p", `
securityContext: {sysctls: [{name: net.ipv4.tcp_keepalive_time, value: "123"}]}
containers: [{args: [cat /proc/sys/net/ipv4/tcp_keepalive_time]}]`), "123\n")
	},
	"the-containers-user-wins": func(s podSpace) {
		for name, c := range map[string]struct{ pod, container, want string }{
			"pod":       {"runAsUser: 1001, runAsGroup: 2002", "", "1001 2002\n"},
			"container": {"runAsUser: 7, runAsGroup: 8", "runAsUser: 1001, runAsGroup: 2002", "1001 2002\n"},
			"nobody":    {"runAsNonRoot: true", "runAsUser: 65534", "65534 65534\n"},
		} {
			s.equal(name, s.output(name, `{securityContext: {`+c.pod+`}, containers: [{args: ["echo $(id -u) $(id -g)"], securityContext: {`+c.container+`}}]}`), c.want)
		}
	},
	"unprivileged-with-a-writable-root": func(s podSpace) {
		s.contains("output", s.output("p", `containers: [{args: ["echo written >/file; cat /file; ip link add name b type bridge 2>&1; true"],
			securityContext: {privileged: false, readOnlyRootFilesystem: false}}]`), "written\n", "not permitted")
	},
	"set-uid-programs-need-escalation": func(s podSpace) {
		for allowed, effective := range map[string]string{"true": "0", "false": "1000"} {
			s.equal("real and effective user", s.output("allowed-"+allowed, `
volumes: [{name: v, emptyDir: {medium: Memory}}]
initContainers: [{name: copy, args: ["cp /bin/hello /v; chmod 4755 /v/hello"], volumeMounts: &v [{name: v, mountPath: /v}]}]
containers:
- args: ["/v/hello 2>/tmp/log & until [ -s /tmp/log ]; do sleep 0.05; done; awk '/^Uid/ {print $2, $3}' /proc/$!/status"]
  securityContext: {runAsUser: 1000, allowPrivilegeEscalation: `+allowed+`}
  volumeMounts: *v`), "1000 "+effective+"\n")
		}
	},
	"sysctl-of-shared-memory": func(s podSpace) {
		s.equal("value", s.output("p", `{securityContext: {sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]}, containers: [{args: [cat /proc/sys/kernel/shm_rmid_forced]}]}`), "1\n")
	},
	"malformed-sysctls": func(s podSpace) {
		pod := s.podFrom("p", `{securityContext: {sysctls: [{name: net.ipv4.tcp_syncookies, value: "1"}, {name: "dash-", value: "1"}, {name: "two..dots", value: "1"}]}, containers: [{}]}`)
		_, err := s.pods().Create(s.Context(), pod, metav1.CreateOptions{})
		s.contains("refusal", fmt.Sprint(err), `sysctls[1].name: Invalid value: "dash-"`, `sysctls[2].name: Invalid value: "two..dots"`)
	},
}
