//go:build linux

package doctor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"skiff/agent/network/servicerules"
	"skiff/internal/links"
	"skiff/internal/ranges"
	"skiff/units"
)

func (p Purpose) checkPorts(ctx context.Context) Finding {
	var states [2]units.State
	if manager, err := units.Connect(ctx); err == nil {
		defer manager.Close()
		states[0], _ = manager.State(ctx, units.Master)
		states[1], _ = manager.State(ctx, units.Agent)
	}
	taken := func(protocol, address string, err error, otherwise string) Finding {
		return Finding{Severity: Problem, Text: fmt.Sprintf("cannot have %s %s: %v", protocol, address, err), Remedy: "stop the program on that port (ss -lntup shows it)" + otherwise}
	}
	if p.Listen != "" && states[0].PID == 0 {
		listener, err := net.Listen("tcp", p.Listen)
		if err != nil {
			return taken("TCP", p.Listen, err, ", or change --listen")
		}
		_ = listener.Close()
	}
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_unprivileged_port_start")
	lowest, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if listen, err := net.ResolveTCPAddr("tcp", p.Listen); err == nil && listen.Port > 0 && listen.Port < lowest {
		return Finding{
			Severity: Problem, Text: fmt.Sprintf("the master has no privileges, so it cannot have a port below %d", lowest),
			Remedy: "change --listen, or lower the sysctl net.ipv4.ip_unprivileged_port_start for good",
		}
	}
	// The overlay's port stays with its link when an agent stops.
	if _, err := netlink.LinkByName(servicerules.OverlayLink); err != nil && states[1].PID == 0 {
		address := ":" + strconv.Itoa(servicerules.OverlayPort)
		socket, err := net.ListenPacket("udp4", address)
		if err != nil {
			return taken("UDP", address, err, "")
		}
		_ = socket.Close()
	}
	return fine("free, or Skiff's own")
}

func (p Purpose) checkAddresses(context.Context) Finding {
	own, _ := links.Addresses(nil)
	for _, address := range p.NodeAddress.All() {
		if links.Assigned(own).Holder(address) == 0 {
			return Finding{Severity: Problem, Text: fmt.Sprintf("%s is not this machine's", address), Remedy: "give the node an address that ip address shows"}
		}
	}
	table, _ := os.ReadFile(ranges.RouteTable)
	used := ranges.InRoutes(string(table), "this machine")
	for _, wanted := range []struct {
		key       string
		addresses netip.Prefix
	}{{"pod-range", p.PodRange.Of(ranges.IPv4)}, {"service-range", p.ServiceRange.Of(ranges.IPv4)}} {
		if overlap := used.Overlap(wanted.addresses); overlap != "" {
			return Finding{
				Severity: Problem, Text: fmt.Sprintf("the %s %s overlaps %s", wanted.key, wanted.addresses, overlap),
				Remedy: "remove that route, or create the cluster with another " + wanted.key,
			}
		}
	}
	return fine("no route is in the way of the cluster's ranges")
}

func (p Purpose) checkFirewall(ctx context.Context) Finding {
	ask := func(words ...string) string {
		command := exec.CommandContext(ctx, words[0], words[1:]...)
		command.Env = append(os.Environ(), "LC_ALL=C")
		output, _ := command.Output() // a program that is missing filters nothing
		return strings.TrimSpace(string(output))
	}
	ports := []string{strconv.Itoa(servicerules.OverlayPort) + "/udp"}
	if p.KubeletPort != 0 {
		ports = append(ports, strconv.Itoa(p.KubeletPort)+"/tcp")
	}
	if _, port, err := net.SplitHostPort(p.Listen); err == nil {
		ports = append(ports, port+"/tcp")
	}
	warn := func(firewall, remedy string) Finding {
		return Finding{Severity: Warning, Text: firewall + " may cut this machine off from other nodes and their pods", Remedy: remedy}
	}
	switch {
	case ask("firewall-cmd", "--state") == "running":
		return warn("firewalld", fmt.Sprintf("firewall-cmd --permanent --add-port=%s; firewall-cmd --permanent --zone=trusted --add-source=%s --add-source=%s; firewall-cmd --reload",
			strings.Join(ports, " --add-port="), p.PodRange, p.ServiceRange))
	case strings.HasPrefix(ask("ufw", "status"), "Status: active"):
		return warn("ufw", fmt.Sprintf("ufw allow %s; ufw allow from %s", strings.Join(ports, "; ufw allow "), p.PodRange))
	}
	// Reading a table that is not in use creates nothing, with iptables-save.
	if rules := ask("iptables-save"); strings.Contains(rules, ":INPUT DROP") || strings.Contains(rules, "-A INPUT -j REJECT") || strings.Contains(rules, "-A INPUT -j DROP") {
		return warn("the INPUT chain of iptables", fmt.Sprintf("accept %s from the other nodes, and everything from %s", strings.Join(ports, " and "), p.PodRange))
	}
	return fine("neither firewalld, ufw nor iptables turns packets away")
}
