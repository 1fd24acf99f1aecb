//go:build linux

package doctor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"skiff/agent/network/firewall"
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
		if own.Holder(address) == 0 {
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
	ports := strconv.Itoa(servicerules.OverlayPort) + "/udp"
	if p.KubeletPort != 0 {
		ports += fmt.Sprintf(" and %d/tcp", p.KubeletPort)
	}
	ports += " from the cluster"
	if _, port, err := net.SplitHostPort(p.Listen); err == nil {
		ports = port + "/tcp, and " + ports
	}
	opened, obstacles := firewall.Survey(ctx, p.NodeAddress[0], p.PodRange, ports)
	names := strings.Join(opened, " and ")
	if p.LeaveFirewall && len(opened) > 0 {
		obstacles = append(obstacles, firewall.Obstacle{
			Text:   names + " may cut this machine off from other nodes and their pods, and Skiff is set to leave it alone",
			Remedy: fmt.Sprintf("set --firewall=open; or accept %s, and forward all from or to %s", ports, p.PodRange),
		})
	}
	var texts, remedies []string
	for _, obstacle := range obstacles {
		texts, remedies = append(texts, obstacle.Text), append(remedies, obstacle.Remedy)
	}
	switch {
	case len(obstacles) > 0:
		return Finding{Severity: Warning, Text: strings.Join(texts, "; also, "), Remedy: strings.Join(remedies, "; also, ")}
	case len(opened) > 0:
		return fine("Skiff opens what the cluster needs in %s", names)
	}
	return fine("neither firewalld, ufw nor iptables turns packets away")
}
