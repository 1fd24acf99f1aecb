//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"skiff/test/harness"
)

// An agent that knows of policies, and not yet of the pods that they speak of, can plan nothing.
func TestAnAgentThatWaitsForItsMasterLeavesPodsConnected(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.Up(t, 2))
	p.Apply("apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: one}\nspec: {podSelector: {matchLabels: {pod: one}}}")
	awaitFailure(t, p.two.place, "tcp", p.one.addresses[0], answerPort, "timeout")
	awaitAnswer(t, p.one.place, "tcp", p.two.addresses[0], answerPort, "two saw")

	master, agent := p.Daemon("skiff-1", "master"), p.Daemon("skiff-2", "agent")
	harness.Check(t, syscall.Kill(master, syscall.SIGSTOP))
	defer func() { harness.Check(t, syscall.Kill(master, syscall.SIGCONT)) }()
	// The copies are saved as the agent ends, and that of the pods is made unreadable for the next.
	p.OnNode("skiff-2", "sh", "-ec", "cd /var/lib/skiff/agent/network; until ls pods*; do sleep 0.1; done; for copy in pods*; do rm $copy; mkdir $copy; done")
	harness.Check(t, syscall.Kill(agent, syscall.SIGTERM))
	pace := time.Tick(50 * time.Millisecond)
	for i := range 100 {
		if _, err := ask(p.one.place, "tcp", p.two.addresses[0], answerPort); err != nil {
			t.Fatal(err)
		}
		if <-pace; i%10 == 9 { // as when any link changes
			p.OnNode("skiff-2", "ip", "route", "add", "blackhole", fmt.Sprint("203.0.113.", i))
		}
	}
}

func TestWhatOthersUndoIsPutBack(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.UpWith(t, 2, dualStack))
	reaches := func(wanted string) {
		for _, address := range p.clusterIPs("two").All() {
			awaitAnswer(t, p.one.place, "tcp", address, 70, wanted)
		}
	}
	reaches("two saw")
	p.OnNode("skiff-2", "ip", "link", "delete", "skiff0")
	p.OnNode("skiff-2", "ip", "-6", "route", "flush", "exact", p.two.addresses[1].String())
	reaches("two saw")

	// As netfilter-persistent does: the saved chains are as long as today's, and lead elsewhere.
	p.Kubectl("delete", "service", "direct", "both")
	awaitFailure(t, "", "tcp", p.node(1).addresses[1], 30090, "refused")
	p.OnNode("skiff-1", "sh", "-ec", "iptables-save >/run/rules.v4; ip6tables-save >/run/rules.v6")
	p.Apply(responderPod("three", "skiff-2", 0))
	p.responder("three")
	p.Kubectl("patch", "service", "two", "-p", "spec: {selector: {pod: three}}")
	reaches("three saw")
	p.OnNode("skiff-1", "sh", "-ec", "iptables-restore /run/rules.v4; ip6tables-restore /run/rules.v6")
	reaches("three saw")

	// A UDP flow that began without the rules is not translated, for as long as it is kept up.
	agent, sender := p.Daemon("skiff-1", "agent"), newSteady(t, "", p.node(1).addresses[0], 30070)
	harness.Check(t, syscall.Kill(agent, syscall.SIGSTOP))
	p.OnNode("skiff-1", "iptables", "-t", "nat", "-F")
	_, err := sender.conn.Write([]byte("?"))
	harness.Check(t, errors.Join(err, syscall.Kill(agent, syscall.SIGCONT)))
	sender.await("three saw")
}

// A lower address beside the node's, such as one that keepalived moves about, is not the node's.
func TestANodeKeepsItsSecondAddress(t *testing.T) {
	t.Parallel()
	p := pair{Cluster: harness.UpWith(t, 1, dualStack), t: t}
	before := p.node(1).addresses
	p.OnNode("skiff-1", "ip", "address", "add", "fd00:1::1/64", "dev", "eth0", "nodad")
	p.Crash("skiff-1", "agent")
	p.Apply(clientPod("new", "skiff-1"))
	if hosts := p.AwaitPod("new", harness.PodReady).Status.HostIPs; hosts[1].IP != before[1].String() {
		t.Errorf("the node had %s, and has %v", before, hosts)
	}
}
