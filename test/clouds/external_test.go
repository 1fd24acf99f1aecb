//go:build e2e

package clouds

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/cloud-provider/api"

	"skiff/test/harness"
)

// vendorRights are what a vendor's manifest gives a controller manager whose
// controllers each take an account of their own. Those have their roles from the cluster.
const vendorRights = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cloud-controller-manager}
rules:
- {apiGroups: [""], resources: [nodes, services, namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [serviceaccounts, serviceaccounts/token], verbs: [get, create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cloud-controller-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloud-controller-manager}
subjects: [{kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cloud-controller-manager, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}]
`

func (c cluster) startControllerManager(dir string, flags ...string) {
	c.Apply(vendorRights)
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	harness.Check(c.t, err)
	token := strings.TrimSpace(c.Skiff("create", "token", "cloud-controller-manager", "--namespace", "kube-system"))
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	self, err := os.Executable()
	harness.Check(c.t, errors.Join(err, clientcmd.WriteToFile(*config, kubeconfig)))
	manager := exec.CommandContext(c.t.Context(), self, append(flags, "--cloud-provider=small", "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig,
		"--bind-address=127.0.0.1", "--use-service-account-credentials", "--route-reconciliation-period=500ms", "--node-monitor-period=500ms")...)
	var output strings.Builder
	manager.Env, manager.Stderr = append(os.Environ(), smallCloudVariable+"="+dir), &output
	harness.Check(c.t, manager.Start())
	c.t.Cleanup(func() {
		_ = manager.Wait()
		if text := output.String(); c.t.Failed() || strings.Contains(text, "forbidden") {
			c.t.Errorf("the controller manager said:\n%s", text[max(0, len(text)-8000):])
		}
	})
}

func uninitialized(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == api.TaintExternalCloudProvider })
}

func TestACloudControllerManager(t *testing.T) {
	t.Parallel()
	const podRange = "10.250.0.0/16"
	c := cluster{harness.UpWith(t, 3, "cloud-provider: external\nnetwork: cloud\npod-range: "+podRange), t}
	cloud, host := smallCloud(filepath.Join(c.Dir, "cloud")), netip.MustParseAddr(c.HostAddress())
	nodes := []string{"skiff-1", "skiff-2", "skiff-3"}
	for i, name := range nodes {
		c.WriteFile("cloud/instances/"+name, c.NodeAddress(i+1))
		harness.Check(t, equal("whether "+name+" waits for the controller", uninitialized(c.node(name)), true))
	}
	harness.Check(t, os.Mkdir(cloud.path("routes", ""), 0o755))
	c.startControllerManager(string(cloud), "--configure-cloud-routes", "--allocate-node-cidrs", "--cluster-cidr="+podRange)

	pods := c.works(3)
	c.refusesLinkLocal(pods[0].Name)
	if routes := c.OnNode("skiff-1", "ip", "route"); strings.Contains(routes, c.node("skiff-2").Spec.PodCIDR) {
		t.Errorf("a node has its own way to another's pods:\n%s", routes)
	}
	// An agent that starts again neither brings the taint back nor takes over the addresses.
	c.Crash("skiff-3", "agent")
	for i, name := range nodes {
		node := c.node(name)
		harness.Check(t, equal(name,
			fmt.Sprintln(uninitialized(node), node.Spec.ProviderID, node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelInstanceTypeStable], node.Status.Addresses),
			fmt.Sprintf("false small://%s here-a tiny [{InternalIP %s} {ExternalIP 198.18.202.1} {Hostname %[1]s.small.example.com}]\n", name, c.NodeAddress(i+1))))
	}

	for _, policy := range []struct{ name, node string }{{"Cluster", "skiff-1"}, {"Local", "skiff-2"}} {
		address := c.balance("externalTrafficPolicy: " + policy.name + ", " + port80)
		harness.Eventually(t, func() error {
			chosen, err := os.ReadFile(cloud.path("", "balancer"))
			return errors.Join(err, equal("the balancer", address+" "+string(chosen), smallBalancer+" "+policy.node))
		})
		harness.Check(t, equal("whether the pod sees the client under "+policy.name, c.answers(host, address+":80") == host.String(), policy.name == "Local"))
	}
	c.Skiff("delete", "service", "web")
	if _, exists, _ := cloud.GetLoadBalancer(t.Context(), "", nil); exists {
		t.Error("the Service went before its load balancer")
	}

	harness.Check(t, os.Remove(cloud.path("instances", "skiff-3")))
	for pid := range c.NodeProcesses("skiff-3") {
		_ = syscall.Kill(pid, syscall.SIGKILL) // the others end with the first
	}
	harness.Eventually(t, func() error {
		routes, err := cloud.ListRoutes(t.Context(), "")
		return errors.Join(err, equal("the list of nodes", c.nodeNames(), "skiff-1 skiff-2"), equal("the number of routes", len(routes), 2))
	})
}

// The test plays a controller that gives out pod ranges, which the library has none of.
func TestPodRangesFromACloudAndTheOverlay(t *testing.T) {
	t.Parallel()
	c := cluster{harness.New(t), t}
	c.Settings = "cloud-provider: external\ndisable: [podranges]\npod-range: 10.251.0.0/16"
	c.Up("--nodes", "2")
	contains(t, c.Skiff("describe", "node", "skiff-2"), "the node has no pod range yet")
	for number := 1; number <= 2; number++ {
		patch := fmt.Sprintf(`{"spec": {"taints": null, "podCIDR": "10.251.7%d.0/25", "podCIDRs": ["10.251.7%[1]d.0/25"]}}`, number)
		c.Skiff("patch", "node", fmt.Sprint("skiff-", number), "--patch", patch)
	}
	c.LoadImages()
	c.Apply(fmt.Sprintf(balanced, port80))
	c.works(2)
	if way := c.OnNode("skiff-1", "ip", "route", "get", "10.251.72.5"); strings.Contains(way, "eth0") {
		t.Errorf("pods' packets go out as they are: %s", way)
	}
	service, err := c.Client.CoreV1().Services("default").Get(t.Context(), "web", metav1.GetOptions{})
	harness.Check(t, err)
	harness.Check(t, equal("the number of addresses that the built-in load balancer gave", len(service.Status.LoadBalancer.Ingress), 0))
}

func TestJoiningWithAProviderID(t *testing.T) {
	t.Parallel()
	machines := harness.NewNetwork(t).Boot(harness.Prepared, "outside", "inside")
	outside, inside := machines[0], machines[1]
	for _, m := range machines {
		m.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
	}
	join := regexp.MustCompile(`skiff join \S+ --token \S+`).FindString(outside.Run("skiff install master --cloud-provider external"))
	inside.Run(join + " --cloud-provider external --provider-id small://i-1234 --taints busy:NoSchedule")
	contains(t, outside.Run("skiff get node inside -o 'jsonpath={.spec.providerID} {.spec.taints[*].key}'"), "small://i-1234 ", "busy", api.TaintExternalCloudProvider)

	// No controller finds the master's machine, so the user opens its node to pods, once.
	outside.Run("skiff taint node outside " + api.TaintExternalCloudProvider + "- && systemctl restart skiff-agent && skiff install master")
	harness.Check(t, equal("whether the taint is back", strings.Contains(outside.Run("skiff get node outside -o 'jsonpath={.spec.taints}'"), api.TaintExternalCloudProvider), false))
}
