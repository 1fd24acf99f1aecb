//go:build e2e

package clouds

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/clouds/standin"
	"skiff/test/harness"
)

// inGCE is a cluster on a stand-in of its own, whose instances run.
type inGCE struct {
	cluster
	cloud *standin.Cloud
}

func newInGCE(t *testing.T) inGCE {
	cloud := standin.NewWithMachines(t)
	return inGCE{cluster{harness.New(t), t}, cloud}
}

// configure takes lines of cluster.yaml, and keys for its gce.
func (c inGCE) configure(lines, keys string) {
	c.Settings = fmt.Sprintf("provider: gce\n%s\ngce: {project: %s, zones: [%s-b, %[3]s-c], endpoint: '%s', %s}\n", lines, standin.Project, region, c.cloud.Endpoint, keys)
}

func (c inGCE) resize(nodes int) {
	c.t.Helper()
	c.Up("--nodes", strconv.Itoa(nodes), "--yes")
	c.LoadImages()
}

func (c inGCE) fails(nodes int, parts ...string) {
	c.t.Helper()
	output, err := harness.Run(c.UpCommand("--nodes", strconv.Itoa(nodes)))
	if err == nil {
		c.t.Fatalf("up succeeded:\n%s", output)
	}
	contains(c.t, err.Error(), parts...)
}

func (c inGCE) instance(node string) compute.Instance {
	c.t.Helper()
	for _, instance := range c.cloud.Instances() {
		if strings.HasSuffix(instance.Name, "-"+node) {
			return instance
		}
	}
	c.t.Fatalf("%s has no instance", node)
	return compute.Instance{}
}

func (c inGCE) external(node string) string {
	return c.instance(node).NetworkInterfaces[0].AccessConfigs[0].NatIP
}

// described holds once each Node says what its instance does.
func (c inGCE) described(nodes ...string) {
	c.t.Helper()
	harness.Eventually(c.t, func() (err error) {
		for _, name := range nodes {
			node, instance := c.node(name), c.instance(name)
			zone, nic := path.Base(instance.Zone), instance.NetworkInterfaces[0]
			err = errors.Join(err, equal(name,
				fmt.Sprintln(node.Spec.ProviderID, addressOf(node, corev1.NodeInternalIP), addressOf(node, corev1.NodeExternalIP),
					node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelInstanceTypeStable]),
				fmt.Sprintln("gce://"+path.Join(standin.Project, zone, instance.Name), nic.NetworkIP, c.external(name), zone, region, path.Base(instance.MachineType))))
			if len(nic.AliasIpRanges) > 0 {
				err = errors.Join(err, equal("the pod range of "+name, node.Spec.PodCIDR, nic.AliasIpRanges[0].IpCidrRange))
			}
		}
		return err
	})
}

func (c inGCE) awaitRoutes(count int) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		return equal("the number of routes to instances", len(slices.DeleteFunc(c.cloud.Routes(), func(r compute.Route) bool { return r.NextHopInstance == "" })), count)
	})
}

func (c inGCE) awaitHealthy(address string, nodes ...string) {
	c.t.Helper()
	var names []string
	for _, node := range nodes {
		names = append(names, c.instance(node).Name)
	}
	slices.Sort(names)
	harness.Eventually(c.t, func() error {
		return equal("the list of healthy instances", fmt.Sprint(c.cloud.Healthy(address)), fmt.Sprint(names))
	})
}

// servesBalancers leaves a Service with the Cluster policy behind, and returns its address.
func (c inGCE) servesBalancers(nodes ...string) string {
	c.t.Helper()
	home, elsewhere, before := c.cloud.Home, c.cloud.Elsewhere, c.cloud.Contents()
	address := c.balance("externalTrafficPolicy: Local, " + port80)
	c.awaitHealthy(address, "skiff-2")
	harness.Check(c.t, equal("the client's address under Local", c.answers(elsewhere, address+":80"), elsewhere.String()))

	changed := c.balance(fmt.Sprintf(`externalTrafficPolicy: Cluster, sessionAffinity: ClientIP, loadBalancerSourceRanges: [%s/32],
  ports: [{name: a, port: 21, targetPort: 8080}, {name: b, port: 7000, targetPort: 8080}, {name: c, port: 53, protocol: UDP}]`, home))
	c.answers(home, address+":21")
	c.answers(home, address+":7000")
	c.awaitHealthy(address, nodes...)
	harness.Check(c.t, equal("the address after a change", changed, address))
	filtered(c.t, elsewhere, address+":7000")
	// The forwarding rule covers these too, and the nodes take its address for their own.
	filtered(c.t, home, address+":23")
	filtered(c.t, elsewhere, address+":22")
	filtered(c.t, elsewhere, address+":6443")

	c.Skiff("delete", "service", "web")
	harness.Check(c.t, unchanged(before, c.cloud.Contents()))
	address = c.balance(port80)
	c.answers(elsewhere, address+":80")
	return address
}

// leavesAsNode checks that the Internet sees a pod at its node's address.
func (c inGCE) leavesAsNode(pod corev1.Pod) {
	c.t.Helper()
	url, err := serveSources(netip.AddrPortFrom(c.cloud.Home, 0))
	harness.Check(c.t, err)
	source, err := c.Shell(pod.Name, "timeout 10 wget -qO- "+url)
	harness.Check(c.t, errors.Join(err, equal("a pod's public address", source, c.external(pod.Spec.NodeName))))
	mtu, err := c.Shell(pod.Name, "cat /sys/class/net/eth0/mtu")
	harness.Check(c.t, errors.Join(err, equal("a pod's MTU", mtu, "1460\n")))
}

func (c inGCE) purgeLeaves(before map[string]string) {
	c.t.Helper()
	c.Skiff("down", "--purge", "--yes")
	harness.Check(c.t, unchanged(before, c.cloud.Contents()))
}

func TestGCEWithRoutes(t *testing.T) {
	t.Parallel()
	c := newInGCE(t)
	before, allowed := c.cloud.Contents(), fmt.Sprintf("allow-from: [%s]", c.cloud.Home)
	c.configure("", allowed)
	c.Skiff(c.UpCommand("--nodes", "2", "--dry-run").Args[1:]...)
	harness.Check(t, unchanged(before, c.cloud.Contents()))

	c.resize(2)
	pods := c.works(2)
	c.described("skiff-1", "skiff-2")
	c.awaitRoutes(2)
	c.leavesAsNode(pods[0])
	c.refusesLinkLocal(pods[0].Name)
	c.cloud.Machine(c.instance("skiff-2").Name).Run("python3 -c 'import urllib.request as r; r.urlopen(\"" + linkLocal + "\", timeout=10)'")
	c.grantsLittle()

	made := c.cloud.Contents()
	c.Up("--nodes", "2")
	harness.Check(t, unchanged(made, c.cloud.Contents()))
	for _, node := range []string{"skiff-1", "skiff-2"} {
		name := c.instance(node).Name
		own := c.cloud.PublishHostKey(name, standin.NewHostKey())
		c.fails(2, "is not the one that the instance "+name+" has published")
		c.cloud.PublishHostKey(name, own)
	}
	address := c.servesBalancers("skiff-1", "skiff-2")

	c.cloud.Limit("instances", 2)
	c.fails(3, "Quota 'INSTANCES' exceeded", "raise that quota")
	c.cloud.Limit("instances", 3)
	c.configure("pod-metadata: allow", "machine-type: e2-standard-4")
	contains(t, c.Skiff(c.UpCommand("--nodes", "3", "--dry-run").Args[1:]...),
		"restart the master as an e2-standard-4", "make each node an e2-standard-4", "let anyone reach ssh and the API", "set to allow")
	c.configure("", allowed+", master-machine-type: e2-standard-4")
	c.resize(3)
	harness.Check(t, equal("the master's type", path.Base(c.instance("skiff-1").MachineType), "e2-standard-4"))
	c.works(3)
	c.described("skiff-1", "skiff-2", "skiff-3")
	c.awaitHealthy(address, "skiff-1", "skiff-2", "skiff-3")

	c.resize(2)
	harness.Check(t, errors.Join(equal("the list of nodes", c.nodeNames(), "skiff-1 skiff-2"), equal("the number of instances", len(c.cloud.Instances()), 2)))
	harness.Eventually(t, func() error {
		return equal("whether a disk, a route or a pool is left of skiff-3", strings.Contains(fmt.Sprint(c.cloud.Contents()), "-skiff-3"), false)
	})
	c.resumes(address)
	c.purgeLeaves(before)
}

var onlyPublic = regexp.MustCompile(`^block-project-ssh-keys=TRUE\nenable-guest-attributes=TRUE\nenable-oslogin=FALSE\nssh-keys=[-a-z]+:ssh-ed25519 [\w+/]{68} [-a-z]+$`)

// grantsLittle checks the firewall, the metadata and the accounts of a cluster that only Home may reach.
func (c inGCE) grantsLittle() {
	for _, target := range []string{c.external("skiff-1") + ":10250", c.external("skiff-2") + ":22", c.external("skiff-2") + ":10256"} {
		filtered(c.t, c.cloud.Home, target)
	}
	filtered(c.t, c.cloud.Elsewhere, c.external("skiff-1")+":22")
	filtered(c.t, c.cloud.Elsewhere, c.external("skiff-1")+":6443")
	for _, instance := range c.cloud.Instances() {
		var items []string
		for _, item := range instance.Metadata.Items {
			items = append(items, item.Key+"="+*item.Value)
		}
		slices.Sort(items)
		if all := strings.Join(items, "\n"); !onlyPublic.MatchString(all) {
			c.t.Errorf("the metadata of %s is:\n%s", instance.Name, all)
		}
	}
	master := c.instance("skiff-1")
	harness.Check(c.t, errors.Join(equal("the master's protection", master.DeletionProtection, true), equal("the number of a node's accounts", len(c.instance("skiff-2").ServiceAccounts), 0)))
	for _, permission := range c.cloud.Permissions(master.ServiceAccounts[0].Email) {
		if action, ok := strings.CutPrefix(permission, "compute.instances."); ok && !slices.Contains([]string{"get", "list", "use"}, action) {
			c.t.Errorf("the master has %s", permission)
		}
	}
}

// resumes takes two nodes down and up, which gives the second another public address.
func (c inGCE) resumes(balancer string) {
	c.t.Helper()
	api, node, uid := c.external("skiff-1"), c.external("skiff-2"), c.node("skiff-2").UID
	c.Skiff("down")
	for _, instance := range c.cloud.Instances() {
		harness.Check(c.t, equal("the state of "+instance.Name, instance.Status, "TERMINATED"))
	}
	if _, err := harness.Run(c.Command("status")); err == nil || !strings.Contains(err.Error(), "the cluster is stopped") {
		c.t.Errorf("status gave %v", err)
	}
	c.Skiff("up")
	harness.Check(c.t, errors.Join(
		equal("the API's address", c.external("skiff-1"), api), equal("whether the node's is new", c.external("skiff-2") != node, true), equal("the Node's UID", c.node("skiff-2").UID, uid)))
	c.works(2)
	c.described("skiff-1", "skiff-2")
	c.Skiff("delete", "pod", "web", "--now", "--ignore-not-found")
	harness.Check(c.t, equal("the balancer's address", c.balance(port80), balancer))
	c.answers(c.cloud.Home, balancer+":80")
}

// honoursWishes is for a project where the user has reserved the address shop.
func (c inGCE) honoursWishes(u user) {
	before := c.cloud.Contents()
	shop, err := u.Addresses.Get(project, region, "shop").Do()
	harness.Check(c.t, err)
	harness.Check(c.t, equal("the Service's address", c.balance("loadBalancerIP: "+shop.Address+", "+port80), shop.Address))
	c.answers(c.cloud.Home, shop.Address+":80")
	// What is meant to be internal does not stay public.
	c.Skiff("annotate", "service", "web", "networking.gke.io/load-balancer-type=Internal")
	harness.Eventually(c.t, func() error {
		return errors.Join(unchanged(before, c.cloud.Contents()), equal("its status", c.Skiff("get", "service", "web", "-o", "jsonpath={.status.loadBalancer}"), "{}"))
	})
	contains(c.t, c.Skiff("describe", "service", "web"), "Skiff makes only public ones")
	c.Skiff("delete", "service", "web")
}

// outlivesNoService takes the finalizer from a Service before the master has deleted anything.
func (c inGCE) outlivesNoService() {
	before := c.cloud.Contents()
	awaitGone := func() { harness.Eventually(c.t, func() error { return unchanged(before, c.cloud.Contents()) }) }
	awaitAddress := func() { c.Skiff("wait", "service", "brief", "--for", "jsonpath={.status.loadBalancer.ingress[0].ip}") }
	c.Skiff("create", "service", "loadbalancer", "brief", "--tcp", "80")
	awaitAddress()
	// As by kubectl replace.
	c.Skiff("patch", "service", "brief", "--patch", `{"metadata": {"finalizers": null}, "spec": {"type": "NodePort"}}`)
	awaitGone()

	c.Skiff("patch", "service", "brief", "--patch", `{"spec": {"type": "LoadBalancer"}}`)
	awaitAddress()
	c.cloud.Intercept(func(call standin.Call) standin.Fault {
		if strings.HasSuffix(call.Method, ".delete") {
			return standin.Forbidden
		}
		return standin.None
	})
	c.Skiff("delete", "service", "brief", "--wait=false")
	c.Skiff("patch", "service", "brief", "--patch", `{"metadata": {"finalizers": null}}`)
	c.cloud.Intercept(nil)
	awaitGone()
}

// refusesOthersAddresses tries a loadBalancerIP that would open the master's ports, or share the balancer at this address.
func (c inGCE) refusesOthersAddresses(balancer string) {
	for i, wish := range []struct{ address, refusal string }{
		{c.instance("skiff-1").NetworkInterfaces[0].NetworkIP, "was not found in the region"},
		{c.external("skiff-1"), "is the API's or another Service's"},
		{balancer, "is the API's or another Service's"},
		{"shop", "is not an IPv4 address"},
	} {
		name, firewalls := fmt.Sprint("wish-", i), len(c.cloud.Firewalls())
		c.Apply(fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: LoadBalancer, loadBalancerIP: %s, ports: [{port: 22}]}}", name, wish.address))
		harness.Eventually(c.t, func() error {
			return equal("whether an event says that it "+wish.refusal, strings.Contains(c.Skiff("describe", "service", name), wish.refusal), true)
		})
		harness.Check(c.t, equal("the number of firewall rules after a wish for "+wish.address, len(c.cloud.Firewalls()), firewalls))
		c.Skiff("delete", "service", name)
	}

	// A port that is given up closes, even if the rest of the change is refused.
	c.Skiff("create", "service", "loadbalancer", "git", "--tcp", "22,80")
	c.Skiff("wait", "service", "git", "--for", "jsonpath={.status.loadBalancer.ingress[0].ip}")
	address := c.Skiff("get", "service", "git", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}")
	c.Skiff("patch", "service", "git", "--type", "merge", "--patch", `{"spec": {"loadBalancerIP": "shop", "ports": [{"port": 80}]}}`)
	harness.Eventually(c.t, func() error {
		var open []string
		for _, rule := range c.cloud.Firewalls() {
			if slices.Contains(rule.DestinationRanges, address+"/32") && slices.Contains(rule.SourceRanges, "0.0.0.0/0") {
				open = append(open, rule.Allowed[0].Ports...)
			}
		}
		return equal("the list of open ports", fmt.Sprint(open), "[80]")
	})
	c.Skiff("delete", "service", "git")
}

func TestGCEWithAliases(t *testing.T) {
	t.Parallel()
	c := newInGCE(t)
	u := newUser(t, c.cloud)
	u.makeSubnetwork("172.24.0.0/14", "10.128.0.0/20")
	u.must(u.Addresses.Insert(project, region, &compute.Address{Name: "shop"}).Do())
	before := c.cloud.Contents()
	c.configure("pod-range: 10.128.0.0/20\npod-metadata: allow", "pod-addresses: aliases, alias-size: 26, subnetwork: shared, machine-type: n2-standard-4")
	c.resize(2)
	pods := c.works(2)
	c.described("skiff-1", "skiff-2")
	c.awaitRoutes(0)
	node := c.node("skiff-2")
	harness.Check(t, errors.Join(
		equal("the size of a node's range", netip.MustParsePrefix(node.Spec.PodCIDR).Bits(), 26), equal("its room for pods", node.Status.Capacity.Pods().Value(), 61)))
	c.leavesAsNode(pods[1])
	_, err := c.Shell(pods[0].Name, "timeout 10 wget -qO- "+linkLocal)
	harness.Check(t, err)
	c.honoursWishes(u)
	address := c.servesBalancers("skiff-1", "skiff-2")
	c.refusesOthersAddresses(address)
	c.outlivesNoService()
	// Traffic would not show a local alias range: a pod's own route wins until the machine has a routing rule.
	harness.Eventually(t, func() error {
		return equal("what the guest agent has made local", c.cloud.Machine(c.instance("skiff-2").Name).Run("ip route show table local proto 66 | cut -d' ' -f2"), address)
	})
	c.resumes(address)

	// The master does not hear that the instance has gone before another has its name, and another range.
	c.cloud.Intercept(func(call standin.Call) standin.Fault {
		if call.Caller != standin.Operator && call.Method == "compute.instances.get" {
			return standin.Forbidden
		}
		return standin.None
	})
	u.deleteInstance(c.instance("skiff-2"))
	c.resize(2)
	c.described("skiff-1", "skiff-2")
	c.works(2)
	c.awaitHealthy(address, "skiff-1", "skiff-2")
	c.purgeLeaves(before)
}

// interruptEverywhere runs a command until it ends by itself. Each run is cut short at the first
// call that no run has made before: at a change before it is made, and next time while it is waited for.
func (c inGCE) interruptEverywhere(args ...string) (runs int) {
	seen := map[standin.Call]bool{}
	var waitedFor standin.Call
	stopped := map[standin.Call]bool{}
	for ; ; runs++ {
		command := c.Command(args...)
		var output strings.Builder
		command.Stdout, command.Stderr = &output, &output
		var cut atomic.Bool
		started, signal := make(chan struct{}), []syscall.Signal{syscall.SIGINT, syscall.SIGKILL}[runs%2]
		c.cloud.Intercept(func(call standin.Call) standin.Fault {
			if <-started; call.Caller != standin.Operator {
				return standin.None
			}
			// Each operation has a new name, so a wait is known by the call before it.
			known := seen
			if strings.HasSuffix(call.Method, ".wait") {
				call, known = waitedFor, stopped
			}
			if waitedFor = call; !cut.Load() && !known[call] {
				known[call] = true
				cut.Store(true)
				_ = command.Process.Signal(signal)
			}
			if cut.Load() {
				return standin.Unavailable
			}
			return standin.None
		})
		err := command.Start()
		close(started)
		harness.Check(c.t, err)
		err = command.Wait()
		if c.cloud.Intercept(nil); !cut.Load() {
			if err != nil {
				c.t.Fatalf("after %d interrupts, skiff %s: %v\n%s", runs, args[0], err, &output)
			}
			return runs
		}
	}
}

func TestGCEThroughInterruptsAndErrors(t *testing.T) {
	t.Parallel()
	c := newInGCE(t)
	u, before := newUser(t, c.cloud), c.cloud.Contents()
	c.configure("", "")
	ups := c.interruptEverywhere(c.UpCommand("--nodes", "2").Args[1:]...)
	c.resize(2)
	c.works(2)

	// The Node has to be there after each of these, and at the call that follows them.
	type step struct {
		verb  string
		fault standin.Fault
	}
	steps := []step{
		{"get", standin.Misrouted}, {"aggregatedList", standin.Misrouted}, {"get", standin.Forbidden}, {"aggregatedList", standin.Forbidden},
		{"get", standin.Unavailable}, {"get", standin.RateLimited}, {"get", standin.LostResponse}, {"get", standin.None},
	}
	var taken atomic.Int32
	c.cloud.Intercept(func(call standin.Call) standin.Fault {
		next := int(taken.Load())
		if call.Caller == standin.Operator || next == len(steps) || call.Method != "compute.instances."+steps[next].verb {
			return standin.None
		}
		if _, err := c.Client.CoreV1().Nodes().Get(t.Context(), "skiff-2", metav1.GetOptions{}); err != nil {
			t.Errorf("after %v: %v", steps[:next], err)
		}
		taken.Add(1)
		return steps[next].fault
	})
	u.deleteInstance(c.instance("skiff-2"))
	harness.Eventually(t, func() error { return equal("the list of nodes", c.nodeNames(), "skiff-1") })
	harness.Check(t, equal("the number of answers before the Node went", int(taken.Load()), len(steps)))
	c.awaitRoutes(1)
	c.resize(2)
	c.works(2)

	// Each change of the master's goes wrong at its first try.
	made, tried := c.cloud.Contents(), map[standin.Call]bool{}
	c.balance(port80)
	c.cloud.Intercept(func(call standin.Call) standin.Fault {
		if tried[call] || !startsOperation.MatchString(call.Method) {
			return standin.None
		}
		tried[call] = true
		return []standin.Fault{standin.FailedOperation, standin.LostResponse, standin.Forbidden}[len(tried)%3]
	})
	c.Skiff("delete", "service", "web")
	harness.Check(t, unchanged(made, c.cloud.Contents()))
	c.answers(c.cloud.Home, c.balance(port80)+":80")

	purges := c.interruptEverywhere("down", "--purge", "--yes")
	harness.Check(t, unchanged(before, c.cloud.Contents()))
	if t.Logf("up was interrupted %d times, and purge %d", ups, purges); min(ups, purges) < 20 {
		t.Error("that is fewer than they have calls")
	}
}
