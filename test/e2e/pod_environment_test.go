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
	"variables-from-objects-take-any-prefix": func(s podSpace) {
		s.putConfigMap("settings", map[string]string{"a": "1", "b.c": "2"})
		s.putSecret("login", "", map[string]string{"d": "3", "e-f": "4"})
		var sources, want []string
		for _, prefix := range []string{"", "p_", "7", "$%-~ "} {
			sources = append(sources, fmt.Sprintf("{prefix: %q, configMapRef: {name: settings}}, {prefix: %[1]q, secretRef: {name: login}}", prefix))
			for _, variable := range []string{"a=1", "b.c=2", "d=3", "e-f=4"} {
				want = append(want, "\n"+prefix+variable+"\n")
			}
		}
		s.contains("env", "\n"+s.output("p", `containers: [{command: [env], envFrom: [`+strings.Join(sources, ", ")+`],
			env: [{name: ONE, valueFrom: {configMapKeyRef: {name: settings, key: b.c}}}]}]`), append(want, "\nONE=2\n")...)
	},
	"variables-about-the-pod": func(s podSpace) {
		var variables []string
		for i, path := range strings.Fields("metadata.name metadata.namespace spec.nodeName spec.serviceAccountName status.hostIP status.podIPs") {
			variables = append(variables, fmt.Sprintf("{name: V%d, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: %s}}}", i, path))
		}
		for i, name := range strings.Fields("requests.cpu limits.cpu requests.memory limits.memory") {
			variables = append(variables, fmt.Sprintf("{name: R%d, valueFrom: {resourceFieldRef: {resource: %s}}}", i, name))
		}
		out := s.output("p", `
containers:
- command: [echo, $(V0) $(V1) $(V2)]
  args: [$(V3) $(V4) $(V5), $(R0) $(R1) $(R2) $(R3)]
  resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 1250m, memory: 64Mi}}
  env: [`+strings.Join(variables, ", ")+`]`)
		pod := s.await("p", podEnded)
		s.equal("values", out, fmt.Sprintln("p", s.namespace, pod.Spec.NodeName, "default", pod.Status.HostIP, pod.Status.PodIPs[0].IP, 1, 2, 8<<20, 64<<20))
		s.equal("hostIPs", fmt.Sprint(pod.Status.HostIPs), "[{"+s.node(pod.Spec.NodeName).Status.Addresses[0].Address+"}]")
	},
	"host-port": func(s podSpace) {
		node := s.start("client", `containers: [{args: ["IDLE"]}]`).Status.HostIP
		s.start("p", `containers: [{ports: [{containerPort: 8080, hostPort: 18080, hostIP: `+node+`, protocol: TCP}]}]`)
		s.awaitShell("client", "timeout 2 wget -qO- "+node+":18080", "hello v1 from p")
	},
	"since-1.35-hostname-override": func(s podSpace) {
		s.equal("name", s.output("p", `{hostname: lost, hostnameOverride: own.example, containers: [{command: [hostname]}]}`), "own.example\n")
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
			return s.output(fmt.Sprint("p", tries), `containers: [{args: ["echo $MY_DB_SERVICE_HOST $MY_DB_SERVICE_PORT_SQL $MY_DB_SERVICE_PORT $MY_DB_PORT $(env | grep ^MY_DB_PORT_5432_TCP | sort | cut -d_ -f5-)"]}]`)
		}, fmt.Sprintf("%s 5432 5432 tcp://%[1]s:5432 TCP=tcp://%[1]s:5432 TCP_ADDR=%[1]s TCP_PORT=5432 TCP_PROTO=tcp\n", address))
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
	"command-and-arguments-override-the-image": func(s podSpace) {
		for name, c := range map[string]struct{ fields, want string }{
			"neither": {"", "entry default\n"},
			"command": {"command: [/bin/echo, one]", "one\n"},
			"args":    {"args: [two, three]", "entry two three\n"},
			"both":    {"command: [/bin/echo, one], args: [two, three]", "one two three\n"},
		} {
			s.equal(name, s.output(name, `containers: [{image: "`+harness.EchoImage+`", `+c.fields+`}]`), c.want)
		}
	},
	"limits-default-to-the-nodes": func(s podSpace) {
		out := s.output("p", `
volumes: [{name: v, downwardAPI: {items: [{path: memory, resourceFieldRef: {containerName: main, resource: limits.memory}}]}}]
containers:
- args: ["echo $HOST $CPU $MEMORY; cat /v/memory"]
  env:
  - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
  - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
  - {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
  volumeMounts: [{name: v, mountPath: /v}]`)
		pod := s.await("p", podEnded)
		node := s.node(pod.Spec.NodeName)
		s.equal("values", out, fmt.Sprintf("%s %d %d\n%[3]d", pod.Status.HostIP, node.Status.Allocatable.Cpu().Value(), node.Status.Allocatable.Memory().Value()))
	},
	"own-hosts-file-and-full-hostname": func(s podSpace) {
		s.putConfigMap("hosts", map[string]string{"hosts": "mine\n"})
		s.equal("output", s.output("p", `
subdomain: d
setHostnameAsFQDN: true
volumes: [{name: v, configMap: {name: hosts}}]
containers: [{args: ["cat /etc/hosts; uname -n"], volumeMounts: [{name: v, mountPath: /etc/hosts, subPath: hosts}]}]`), "mine\np.d."+s.namespace+".svc.cluster.local\n")
	},
}
