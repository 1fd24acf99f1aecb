package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"skiff/internal/enclosure"
	"skiff/internal/iptables"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

// Obstacle is a part of a firewall that Skiff does not open.
type Obstacle struct{ Text, Remedy string }

// Survey names the firewalls that Skiff will open, and what it cannot. It changes
// nothing. The address may be invalid. Ports say what a node needs, for a remedy.
func Survey(ctx context.Context, address netip.Addr, podRanges ranges.Prefixes, ports string) (opened []string, obstacles []Obstacle) {
	daemon, err := findFirewalld(ctx, enclosure.Host{})
	if daemon != nil {
		defer daemon.close()
		opened = append(opened, "firewalld")
		obstacles, err = daemon.obstacles(address, podRanges)
	}
	if err != nil {
		obstacles = append(obstacles, Obstacle{err.Error(), "see that D-Bus and firewalld answer: firewall-cmd --state"})
	}
	for _, family := range podRanges.Families() {
		// Unlike a listing, this loads no table that is not in use. A program that is missing filters nothing.
		saved, _ := iptables.Run(family, "-save", nil)
		_, filter, _ := strings.Cut(saved, "*filter\n")
		filter, _, _ = strings.Cut(filter, "\nCOMMIT")
		switch {
		case strings.Contains(filter, ":"+ufwChain(family, "user-input")):
			opened = append(opened, "ufw")
		case daemon == nil && closedChain.MatchString(filter):
			opened = append(opened, "iptables")
		}
		if strings.Contains(filter, ":OUTPUT DROP") {
			obstacles = append(obstacles, Obstacle{
				"the firewall drops what this machine sends, which Skiff does not change",
				fmt.Sprintf("allow outgoing packets to the other nodes, to %s, and to your registries and name servers", podRanges.Of(family)),
			})
		}
	}
	for _, table := range closedTables(ctx) {
		obstacles = append(obstacles, Obstacle{
			fmt.Sprintf("the nftables table %s drops packets by default, and Skiff does not edit it", table),
			fmt.Sprintf("there, accept %s; all with ct status dnat; and in the forward hook all from or to %s", ports, podRanges),
		})
	}
	slices.Sort(opened)
	return slices.Compact(opened), obstacles
}

var closedChain = regexp.MustCompile(`(?m)^(:(INPUT|FORWARD) DROP|-A (INPUT|FORWARD) -j (DROP|REJECT))`)

func (f *firewalld) obstacles(address netip.Addr, podRanges ranges.Prefixes) (found []Obstacle, err error) {
	if !address.IsValid() {
		address, _ = links.Outward() // without one, the default zone is judged
	}
	z, err := f.zoning(address)
	if err != nil {
		return nil, err
	}
	// Versions before 0.9 lack the setting, and so does the answer.
	settings, _ := ask[map[string]dbus.Variant](f, busPath, "zone.getZoneSettings2", z.near)
	if settings["forward"].Value() != true && settings["target"].Value() != "ACCEPT" {
		found = append(found, Obstacle{
			fmt.Sprintf("firewalld's zone %s forwards nothing, so other nodes cannot reach this one's pods", z.near),
			fmt.Sprintf("firewall-cmd --permanent --zone=%s --add-forward; firewall-cmd --reload", z.near),
		})
	}
	for _, pods := range podRanges.All() {
		if zone := z.bySource(pods); zone != "" && zone != trusted {
			found = append(found, Obstacle{
				fmt.Sprintf("firewalld's zone %s has the pod-range %s among its sources, so pods may be cut off", zone, pods),
				"narrow that source, or create the cluster with another pod-range",
			})
		}
	}
	return found, nil
}

var dropsByDefault = regexp.MustCompile(`hook (input|forward) .*policy drop`)

// closedTables are those of rules written for nft itself, where no ACCEPT of iptables counts.
func closedTables(ctx context.Context) (closed []string) {
	chains, _ := exec.CommandContext(ctx, "nft", "list", "chains").Output()
	for table := range strings.SplitSeq("\n"+string(chains), "\ntable ") {
		name, body, _ := strings.Cut(table, " {")
		// iptables spells its chains in capitals.
		if byIptables := strings.HasPrefix(name, "ip") && (strings.Contains(body, "chain INPUT") || strings.Contains(body, "chain FORWARD")); !byIptables && dropsByDefault.MatchString(body) {
			closed = append(closed, name)
		}
	}
	return closed
}
