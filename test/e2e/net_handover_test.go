//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"skiff/internal/tunnel"
	"skiff/test/harness"
)

// steady is a UDP sender that keeps its port.
type steady struct {
	t    *testing.T
	conn net.Conn
}

func newSteady(t *testing.T, place harness.Place, address netip.Addr, port uint16) steady {
	return steady{t, opened(t, place, func() (net.Conn, error) { return net.Dial("udp", netip.AddrPortFrom(address, port).String()) })}
}

func (s steady) await(wanted string) (answer string) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		reply := make([]byte, 100)
		_, _ = s.conn.Write([]byte("?")) // it is refused while there is no endpoint
		harness.Check(s.t, s.conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		size, err := s.conn.Read(reply)
		answer = string(reply[:size])
		return contains(answer, wanted, err)
	})
	return answer
}

// UDP has no end of connection, so only the removal of its tracked flow moves a sender.
func TestUDPSenderReachesAReplacedBackend(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.UpWith(t, 2, dualStack))
	var moving, staying []steady
	for i := range 2 {
		moving = append(moving, newSteady(t, p.one.place, p.clusterIPs("two")[i], 70), newSteady(t, "", p.node(1).addresses[i], 30070))
		for range 8 {
			staying = append(staying, newSteady(t, p.one.place, p.clusterIPs("both")[i], 70))
		}
	}
	for _, sender := range moving {
		sender.await("two saw")
	}
	var before []string
	for _, sender := range staying {
		before = append(before, sender.await("saw"))
	}

	p.Apply(responderPod("three", "skiff-2", 0))
	p.responder("three")
	p.Kubectl("label", "--overwrite", "pod", "three", "pod=two")
	began := time.Now()
	p.Kubectl("label", "pod", "two", "pod-")
	for _, sender := range moving {
		sender.await("three saw")
	}
	t.Logf("all senders moved within %s", time.Since(began))

	// The other Service has gained a backend and lost none, so no flow of it is stale.
	distinctAnswers(t, p.one.place, p.clusterIPs("both")[1], 70, 3)
	for i, sender := range staying {
		if now := sender.await("saw"); now != before[i] {
			t.Errorf("a sender that had %q now has %q", before[i], now)
		}
	}
}

func TestSIGTERMWaitsForASlowNode(t *testing.T) {
	t.Parallel()
	restore, err := exec.LookPath("iptables-restore")
	harness.Check(t, err)
	programs := t.TempDir()
	harness.Check(t, os.WriteFile(filepath.Join(programs, "iptables-restore"), fmt.Appendf(nil, "#!/bin/sh\n[ -e /run/slow ] && sleep 0.5\nexec %s \"$@\"\n", restore), 0o755))
	c := harness.UpWith(t, 2, "", "PATH="+programs+":"+os.Getenv("PATH"))
	hosted := strings.Replace(clientPod("hosted", "skiff-2"), "spec:", "spec:\n  hostNetwork: true", 1)
	c.Apply(strings.ReplaceAll(clientPod("staying", "skiff-2")+"---"+clientPod("leaving", "skiff-2")+"---"+hosted, "role: client", "app: web") + "---" +
		service("web", "type: NodePort, selector: {app: web}, ports: [{port: 8080, nodePort: 30080}]"))
	url := "http://" + c.NodeAddress(1) + ":30080"
	awaitPage(t, url, "from staying")
	awaitPage(t, url, "from leaving")
	awaitPage(t, url, "from skiff-2")

	c.OnNode("skiff-1", "touch", "/run/slow")
	ctx, stop := context.WithTimeout(t.Context(), harness.Patience)
	defer stop()
	var client errgroup.Group
	client.Go(func() (err error) {
		for pace := time.Tick(5 * time.Millisecond); ctx.Err() == nil && err == nil; <-pace {
			_, err = fetch(url)
		}
		return err
	})
	for _, pod := range []string{"leaving", "hosted"} {
		c.Kubectl("delete", "pod", pod)
		c.Kubectl("get", "--raw", tunnel.ProxiesPath)
	}
	stop()
	harness.Check(t, client.Wait())
}
