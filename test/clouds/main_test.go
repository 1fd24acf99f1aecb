//go:build e2e

// Package clouds tests Skiff on a stand-in for Compute Engine, and with another cloud's controller.
package clouds

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/links"
	"skiff/test/clouds/standin"
	"skiff/test/harness"
)

// These are servers on the throwaway host, at an address like a metadata server's.
const linkLocal, linkLocalDNS = "http://169.254.77.7:80", "http://169.254.77.7:53"

func TestMain(m *testing.M) {
	if dir := os.Getenv(smallCloudVariable); dir != "" {
		os.Exit(runControllerManager(dir))
	}
	harness.Enclose()
	if err := prepareHost(); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

func prepareHost() error {
	address := netip.MustParseAddr("169.254.77.7")
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.AddrAdd(loopback, &netlink.Addr{IPNet: links.Host(address)})
	}
	if err != nil {
		return err
	}
	for _, port := range []uint16{80, 53} {
		if _, err := serveSources(netip.AddrPortFrom(address, port)); err != nil {
			return err
		}
	}
	// Forwarding that a local cluster had turned on would end with that cluster.
	return errors.Join(links.Sysctl("ipv4/ip_forward", "1"), standin.Setup(harness.WorkDir()))
}

// serveSources returns the URL of a server that answers with its client's address.
func serveSources(at netip.AddrPort) (string, error) {
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return "", err
	}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, netip.MustParseAddrPort(r.RemoteAddr).Addr())
		}))
	}()
	return "http://" + listener.Addr().String(), nil
}

func dialer(from netip.Addr, patience time.Duration) *net.Dialer {
	return &net.Dialer{Timeout: patience, LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
}

// fetch makes one connection, from an address of the throwaway host.
func fetch(from netip.Addr, url string) (string, error) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dialer(from, 2*time.Second).DialContext}}
	answer, err := client.Get(url)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(answer.Body)
	return string(text), errors.Join(err, answer.Body.Close())
}

// filtered requires silence, since a refusal would come from the instance itself.
func filtered(t *testing.T, from netip.Addr, target string) {
	t.Helper()
	conn, err := dialer(from, 500*time.Millisecond).Dial("tcp", target)
	if err == nil {
		_ = conn.Close()
	}
	if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
		t.Errorf("the firewall lets %s reach %s: %v", from, target, err)
	}
}

func equal[T comparable](what string, got, wanted T) error {
	if got != wanted {
		return fmt.Errorf("%s is %v, and should be %v", what, got, wanted)
	}
	return nil
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// unchanged compares two of a cloud's Contents.
func unchanged(before, after map[string]string) (err error) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if before[path] != after[path] {
			err = errors.Join(err, fmt.Errorf("%s was %q, and is %q", path, before[path], after[path]))
		}
	}
	return err
}

// cluster has what the tests of both kinds of cloud need.
type cluster struct {
	*harness.Cluster
	t *testing.T
}

const everywhere = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: everywhere}
spec:
  selector: {matchLabels: {app: everywhere}}
  template:
    metadata: {labels: {app: everywhere}}
    spec:
      containers: [{name: main, imagePullPolicy: Never, image: ` + harness.Image + `}]
---
apiVersion: v1
kind: Service
metadata: {name: everywhere}
spec: {selector: {app: everywhere}, ports: [{port: 80, targetPort: 8080}]}
`

// works holds once each of so many nodes has a pod that reaches all the others, and their Service by name.
func (c cluster) works(nodes int) (pods []corev1.Pod) {
	c.t.Helper()
	c.Apply(everywhere)
	harness.Eventually(c.t, func() error {
		pods = c.AwaitReadyPods("app=everywhere", nodes)
		script := "timeout 3 wget -qO- http://everywhere"
		for _, pod := range pods {
			script += fmt.Sprintf(" && timeout 3 wget -qO- http://%s:8080 | grep %s", pod.Status.PodIP, pod.Name)
		}
		for _, pod := range pods {
			if _, err := c.Shell(pod.Name, script); err != nil {
				return err
			}
		}
		return nil
	})
	// No node has hidden a pod's address from the others.
	for _, pod := range pods {
		contains(c.t, c.Skiff("logs", pods[0].Name), "from "+pod.Status.PodIP+":")
	}
	return pods
}

func (c cluster) node(name string) *corev1.Node {
	c.t.Helper()
	node, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	harness.Check(c.t, err)
	return node
}

func (c cluster) nodeNames() string {
	return strings.Join(strings.Fields(c.Skiff("get", "nodes", "-o", "custom-columns=:metadata.name")), " ")
}

func addressOf(node *corev1.Node, kind corev1.NodeAddressType) string {
	for _, address := range node.Status.Addresses {
		if address.Type == kind {
			return address.Address
		}
	}
	return ""
}

const port80 = "ports: [{port: 80, targetPort: 8080}]"

const balanced = `
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: skiff-2
  containers: [{name: main, image: ` + harness.Image + `}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: LoadBalancer, selector: {app: web}, %s}
`

// balance gives the pod web, on skiff-2, a LoadBalancer Service, and returns its address.
func (c cluster) balance(spec string) (address string) {
	c.t.Helper()
	c.Apply(fmt.Sprintf(balanced, spec))
	c.AwaitPod("web", harness.PodReady)
	harness.Eventually(c.t, func() error {
		if address = c.Skiff("get", "service", "web", "-o", "jsonpath={.status.loadBalancer.ingress[*].ip}"); address == "" {
			return errors.New("the Service has no address")
		}
		return nil
	})
	return address
}

// answers holds once enough connections in a row reach web to have met every node. It returns the source that web last saw.
func (c cluster) answers(from netip.Addr, target string) string {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		for range 6 {
			if text, err := fetch(from, "http://"+target); !strings.Contains(text, "from web") {
				return fmt.Errorf("%s answers %q: %w", target, text, err)
			}
		}
		return nil
	})
	words := strings.Fields(c.Skiff("logs", "web", "--tail", "1"))
	return netip.MustParseAddrPort(words[len(words)-1]).Addr().String()
}

// refusesLinkLocal requires a refusal, not silence, so that a cloud's library gives up at once. The port of DNS is open.
func (c cluster) refusesLinkLocal(pod string) {
	c.t.Helper()
	if output, err := c.Shell(pod, "timeout 10 wget -qO- "+linkLocal); err == nil || !strings.Contains(err.Error(), "refused") {
		c.t.Errorf("a pod's request to %s gave %q and %v", linkLocal, output, err)
	}
	_, err := c.Shell(pod, "timeout 10 wget -qO- "+linkLocalDNS)
	harness.Check(c.t, err)
}
