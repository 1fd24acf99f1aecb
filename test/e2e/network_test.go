//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"skiff/test/harness"
)

// serverPod serves hello on 8080, and on 8081 a page with its client's address.
func serverPod(name, node, ports string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: server, pod: %[1]s}}
spec:
  nodeName: %[2]s
  hostname: %[1]s
  subdomain: peers
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: %[3]s
      ports: [%[4]s]
      command:
        - sh
        - -c
        - |
          mkdir -p /www/cgi-bin
          printf '#!/bin/sh\necho\necho "client $REMOTE_ADDR." | tr -d "[]f:"\n' >/www/cgi-bin/client
          chmod +x /www/cgi-bin/client
          httpd -p 8081 -h /www
          exec hello
---`, name, node, harness.Image, ports)
}

func service(name, spec string) string {
	return fmt.Sprintf("\napiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {%s}\n---", name, spec)
}

func awaitOutput(t *testing.T, c *harness.Cluster, pod, script, wanted string) {
	t.Helper()
	harness.Eventually(t, func() error {
		output, err := c.Shell(pod, "exec 2>&1; "+script+"; true")
		return contains(output, wanted, err)
	})
}

func TestNetwork(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	c.Apply(serverPod("one", "skiff-1", "{containerPort: 8080, hostPort: 8000}") +
		serverPod("two", "skiff-2", "{name: web, containerPort: 8080}") +
		service("both", "selector: {app: server}, ports: [{name: web, port: 80, targetPort: 8080}]") +
		service("sticky", "selector: {app: server}, sessionAffinity: ClientIP, ports: [{port: 80, targetPort: 8080}]") +
		service("near", "selector: {app: server}, internalTrafficPolicy: Local, ports: [{port: 80, targetPort: 8080}]") +
		service("two", "selector: {pod: two}, externalIPs: [198.51.100.7], ports: [{name: a, port: 80, targetPort: web}, {name: b, port: 81, targetPort: 8081}]") +
		service("direct", "selector: {pod: two}, type: NodePort, externalTrafficPolicy: Local, ports: [{port: 8081, nodePort: 30081}]") +
		service("peers", "selector: {app: server}, clusterIP: None, ports: [{name: web, port: 8080}]") +
		service("alias", "type: ExternalName, externalName: two.default.svc.cluster.local") +
		service("balanced", "selector: {pod: two}, type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30082, ports: [{port: 8080}]") +
		service("empty", "selector: {app: none}, ports: [{port: 80}]"))
	one, two := c.AwaitPod("one", harness.PodReady).Status.PodIP, c.AwaitPod("two", harness.PodReady).Status.PodIP

	outside := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.RemoteAddr) }))
	listener, err := net.Listen("tcp", c.HostAddress()+":0")
	harness.Check(t, err)
	harness.Check(t, outside.Listener.Close())
	outside.Listener = listener
	outside.Start()
	defer outside.Close()

	const get, distinct = "timeout 2 wget -qO- ", "echo $(for i in $(seq 20); do timeout 2 wget -qO- %s; done | sort -u | wc -l) distinct"
	for name, test := range map[string]struct{ pod, script, wanted string }{
		"a pod on another node sees the client's address": {"one", get + two + ":8081/cgi-bin/client", "client " + one + "."},
		"so does one behind a Service":                    {"one", get + "two:81/cgi-bin/client", "client " + one + "."},
		"the outside sees the node's address":             {"two", get + outside.URL, c.NodeAddress(2) + ":"},
		"a pod reaches itself through a Service":          {"two", get + "two.default", "from two"},
		"an external IP":                                  {"one", get + "198.51.100.7", "from two"},
		"connections are spread":                          {"one", fmt.Sprintf(distinct, "both"), "2 distinct"},
		"a Service without endpoints refuses":             {"one", get + "empty", "refused"},
		"a host port from another node's pod":             {"two", get + c.NodeAddress(1) + ":8000", "from one"},
		"a host port from its own pod":                    {"one", get + c.NodeAddress(1) + ":8000", "from one"},
		"the API's Service":                               {"two", "nc -w 2 kubernetes.default 443 </dev/null && echo connected", "connected"},
		"a pod's own name":                                {"one", get + "two.peers:8080", "from two"},
		"an ExternalName":                                 {"one", get + "alias", "from two"},
		"a headless Service":                              {"one", "nslookup -type=a peers.default.svc.cluster.local", two},
		"an SRV record":                                   {"one", "nslookup -type=srv _web._tcp.both.default.svc.cluster.local", "80 both.default.svc.cluster.local"},
		"a PTR record":                                    {"one", "nslookup " + two, "two.peers.default.svc.cluster.local"},
		"an unknown name":                                 {"one", "nslookup nobody.default.svc.cluster.local", "NXDOMAIN"},
	} {
		t.Run(name, func(t *testing.T) { awaitOutput(t, c, test.pod, test.script, test.wanted) })
	}
	t.Run("affinity and the Local policy keep to one pod", func(t *testing.T) {
		for name, wanted := range map[string]string{"sticky": "hello", "near": "from one"} {
			output, err := c.Shell("one", "for i in $(seq 20); do "+get+name+"; done | sort -u")
			if harness.Check(t, contains(output, wanted, err)); strings.Count(output, "\n") != 1 {
				t.Errorf("Service %s answered with:\n%s", name, output)
			}
		}
	})
	t.Run("a Local node port keeps the client's address", func(t *testing.T) {
		awaitPage(t, "http://"+c.NodeAddress(2)+":30081/cgi-bin/client", "client "+c.HostAddress()+".")
	})
	t.Run("a health check port counts the node's own endpoints", func(t *testing.T) {
		awaitPage(t, "http://"+c.NodeAddress(1)+":30082/healthz", `"localEndpoints":0`)
		awaitPage(t, "http://"+c.NodeAddress(2)+":30082/healthz", `"localEndpoints":1`)
	})
	t.Run("flushed rules come back, and others' rules stay", func(t *testing.T) {
		const foreign = "-A INPUT -s 203.0.113.1/32 -j DROP"
		c.OnNode("skiff-1", "sh", "-c", "iptables -t nat -F; iptables -F; iptables -X; iptables "+foreign)
		awaitOutput(t, c, "one", get+"two", "from two")
		mustContain(t, c.OnNode("skiff-1", "iptables-save"), foreign, "-A FORWARD -j SKIFF-FORWARD")
	})
	t.Run("a node reaches Services and its own host ports", func(t *testing.T) {
		address := c.Kubectl("get", "service", "two", "-o", "jsonpath={.spec.clusterIP}")
		mustContain(t, c.OnNode("skiff-1", "busybox", "wget", "-qO-", address), "from two")
		mustContain(t, c.OnNode("skiff-1", "busybox", "wget", "-qO-", "127.0.0.1:8000"), "from one")
	})
	t.Run("a host port outlives the agent and goes with its pod", func(t *testing.T) {
		url := "http://" + c.NodeAddress(1) + ":8000"
		c.Crash("skiff-1", "agent")
		page, err := fetch(url)
		harness.Check(t, contains(page, "from one", err))
		c.Kubectl("delete", "pod", "one")
		harness.Eventually(t, func() error {
			if rules := c.OnNode("skiff-1", "iptables-save"); strings.Contains(rules, "--dport 8000") {
				return fmt.Errorf("the host port still has a rule:\n%s", rules)
			}
			return nil
		})
	})
}

func TestALookupOutlastsAnAgentRestart(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(serverPod("one", "skiff-1", "") + service("web", "selector: {pod: one}, ports: [{port: 8080}]") +
		strings.Replace(clientPod("client", ""), "name: main,", `name: main, command: [sh, -c, "for i in $(seq 2000); do wget -qO- web.default.svc.cluster.local.:8080; usleep 10000; done"],`, 1))
	replies := func() (count int, log string) {
		log, _ = harness.Run(c.KubectlCommand("logs", "client"))
		return strings.Count(log, "from one"), log
	}
	awaitMore := func(than int) {
		harness.Eventually(t, func() error {
			if count, log := replies(); count < than+20 {
				return fmt.Errorf("the client's log is:\n%s", log)
			}
			return nil
		})
	}
	awaitMore(0)
	c.Crash("skiff-1", "agent")
	count, _ := replies()
	awaitMore(count)
	_, log := replies()
	if _, sinceFirst, _ := strings.Cut(log, "from one"); strings.Contains(sinceFirst, "wget:") {
		t.Errorf("a request failed:\n%s", sinceFirst)
	}
}
