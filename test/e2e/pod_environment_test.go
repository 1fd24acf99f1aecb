//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

var podEnvironmentCases = podCases{
	"variables": func(s podSpace) {
		s.putConfigMap("settings", map[string]string{"a": "1", "b": "2"})
		s.putSecret("login", "", map[string]string{"password": "it's $(secret)"})
		env := s.output("p", `
containers:
- command: [sh, -c, 'env; echo "ARG=$0"', $(JOINED)]
  resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 1500m, memory: 64Mi}}
  envFrom: [{configMapRef: {name: settings}, prefix: CM_}, {secretRef: {name: absent, optional: true}}]
  env:
  - {name: CM_b, value: overridden}
  - {name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}
  - {name: OPTIONAL, valueFrom: {configMapKeyRef: {name: settings, key: absent, optional: true}}}
  - {name: JOINED, value: '$(CM_a)-$$(CM_a)-$(LATER)'}
  - {name: LATER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['pod']"}}}
  - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: UID_, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
  - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
  - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1Mi}}}`)
		pod := s.await("p", podEnded)
		s.contains("env", env, "CM_a=1\n", "CM_b=overridden\n", "PASSWORD=it's $(secret)\n", "\nARG=1-$(CM_a)-$(LATER)\n", "LATER=p\n", "CPU=2\n", "MEMORY=8\n",
			"IP="+pod.Status.PodIP+"\n", "UID_="+string(pod.UID), "HOSTNAME=p\n", "VERSION=v1\n", "KUBERNETES_SERVICE_PORT=443\n")
		if strings.Contains(env, "OPTIONAL=") {
			s.Errorf("a variable whose key is absent is set:\n%s", env)
		}
	},
	"service-variables": func(s podSpace) {
		service, err := s.client.CoreV1().Services(s.namespace).Create(s.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: "my-db"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "sql", Port: 5432}}},
		}, metav1.CreateOptions{})
		s.check(err)
		// The node may hear of a pod before it hears of the Service.
		tries, address := 0, service.Spec.ClusterIP
		s.awaitText("env", func() string {
			tries++
			return s.output(fmt.Sprint("p", tries), `containers: [{args: ["echo $MY_DB_SERVICE_HOST $MY_DB_SERVICE_PORT_SQL $MY_DB_PORT $MY_DB_PORT_5432_TCP_ADDR"]}]`)
		}, fmt.Sprintf("%s 5432 tcp://%[1]s:5432 %[1]s\n", address))
		s.equal("without links", s.output("off", `{enableServiceLinks: false, containers: [{args: ["echo $MY_DB_PORT."]}]}`), ".\n")
	},
	"missing-secret-holds-the-container": func(s podSpace) {
		s.create("p", `containers: [{env: [{name: A, valueFrom: {secretKeyRef: {name: late, key: a}}}]}]`)
		s.equal("message", podMain(s.await("p", podWaitsFor("CreateContainerConfigError"))).State.Waiting.Message, `secret "late" not found`)
		s.putSecret("late", "", map[string]string{"a": "1"})
		s.await("p", harness.PodReady)
	},
	"names-and-resolver": func(s podSpace) {
		out := s.output("p", `
hostname: web
subdomain: site
hostAliases: [{ip: 192.0.2.9, hostnames: [one, two]}]
dnsConfig: {searches: [example.test], options: [{name: ndots, value: "2"}]}
containers: [{args: ["hostname; cat /etc/hostname /etc/hosts /etc/resolv.conf"]}]`)
		s.contains("files", out, "web\nweb\n# Kubernetes-managed hosts file.\n", "\tweb.site."+s.namespace+".svc.cluster.local\tweb\n", "192.0.2.9\tone\ttwo\n",
			"search "+s.namespace+".svc.cluster.local svc.cluster.local cluster.local", " example.test\nnameserver ", ".10\noptions ndots:2\n")
		s.equal("policy None", s.output("none", `{dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.53]}, containers: [{args: [cat /etc/resolv.conf]}]}`), "nameserver 192.0.2.53\n")
	},
	"containers-share-network-and-memory": func(s podSpace) {
		s.start("p", `containers: [{args: ["IDLE"]}, {name: server, args: ["echo shared >/dev/shm/note; exec hello"]}]`)
		s.awaitShell("p", "wget -qO- 127.0.0.1:8080; cat /dev/shm/note", "hello v1 from p\nshared\n")
		s.equal("the server's processes", s.shell("p", "pidof hello; true"), "")
	},
	"shared-process-namespace": func(s podSpace) {
		s.start("p", `{shareProcessNamespace: true, containers: [{args: ["IDLE"]}, {name: server}]}`)
		s.awaitShell("p", "ps -o args", "/bin/hello")
		s.remove("p")
	},
	"host-namespaces": func(s podSpace) {
		pod := s.start("p", `{hostNetwork: true, hostPID: true, hostIPC: true, containers: [{args: ["IDLE"]}]}`)
		s.equal("address", pod.Status.PodIP, pod.Status.HostIP)
		s.contains("view", s.shell("p", "ip -o address; ps -o args; cat /etc/hosts"), pod.Status.HostIP+"/", " --config", "(host network)")
		s.remove("p")
	},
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
	"command-and-arguments-override-the-image": func(s podSpace) {
		s.equal("command", s.output("command", `containers: [{command: [echo, one]}]`), "one\n")
		s.equal("args", s.output("args", `containers: [{args: [echo, two]}]`), "two\n")
		s.equal("both", s.output("both", `containers: [{command: [echo, one], args: [two, three]}]`), "one two three\n")
	},
	"limits-default-to-the-nodes": func(s podSpace) {
		out := s.output("p", `
volumes: [{name: v, downwardAPI: {items: [{path: memory, resourceFieldRef: {containerName: main, resource: limits.memory}}]}}]
containers:
- args: ["echo $HOST $CPU; cat /v/memory"]
  env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}, {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}]
  volumeMounts: [{name: v, mountPath: /v}]`)
		pod := s.await("p", podEnded)
		node, err := s.client.CoreV1().Nodes().Get(s.Context(), pod.Spec.NodeName, metav1.GetOptions{})
		s.check(err)
		s.equal("values", out, fmt.Sprintf("%s %d\n%d", pod.Status.HostIP, node.Status.Allocatable.Cpu().Value(), node.Status.Allocatable.Memory().Value()))
	},
	"own-hosts-file-and-full-hostname": func(s podSpace) {
		s.putConfigMap("hosts", map[string]string{"hosts": "mine\n"})
		s.equal("output", s.output("p", `
subdomain: d
setHostnameAsFQDN: true
volumes: [{name: v, configMap: {name: hosts}}]
containers: [{args: ["cat /etc/hosts; uname -n"], volumeMounts: [{name: v, mountPath: /etc/hosts, subPath: hosts}]}]`), "mine\np.d."+s.namespace+".svc.cluster.local\n")
	},
	"privileged": func(s podSpace) {
		s.equal("output", s.output("p", `containers: [{args: ["mount -t tmpfs none /tmp && echo mounted"], securityContext: {privileged: true}}]`), "mounted\n")
	},
	"sysctls": func(s podSpace) {
		s.equal("value", s.output("p", `
securityContext: {sysctls: [{name: net.ipv4.tcp_keepalive_time, value: "123"}]}
containers: [{args: [cat /proc/sys/net/ipv4/tcp_keepalive_time]}]`), "123\n")
	},
}
