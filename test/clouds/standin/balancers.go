package standin

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"
)

// probeInterval takes the place of a health check's own, which would make tests slow.
const probeInterval = 300 * time.Millisecond

func (c *Cloud) declareBalancing() {
	c.healthChecks = declare(c, table[compute.HttpHealthCheck]{name: "httpHealthChecks", kind: "httpHealthCheck", admit: admitHealthCheck, mutable: true})
	c.pools = declare(c, table[compute.TargetPool]{
		name: "targetPools", kind: "targetPool", admit: c.admitPool,
		// A pool goes on naming an instance that has been deleted.
		holds: func(p *compute.TargetPool) []string { return p.HealthChecks },
		verbs: map[string]func(*request, string, *compute.TargetPool) (change, error){"addInstance": c.addToPool, "removeInstance": c.removeFromPool},
	})
	c.forwardingRules = declare(c, table[compute.ForwardingRule]{
		name: "forwardingRules", kind: "forwardingRule", admit: c.admitForwardingRule,
		holds: func(f *compute.ForwardingRule) []string { return []string{f.Target, c.reservation(f.IPAddress)} },
	})
}

func admitHealthCheck(_ *request, _ string, h *compute.HttpHealthCheck) error {
	h.Port, h.RequestPath, h.CheckIntervalSec, h.TimeoutSec = cmp.Or(h.Port, 80), cmp.Or(h.RequestPath, "/"), cmp.Or(h.CheckIntervalSec, 5), cmp.Or(h.TimeoutSec, 5)
	h.HealthyThreshold, h.UnhealthyThreshold = cmp.Or(h.HealthyThreshold, 2), cmp.Or(h.UnhealthyThreshold, 2)
	switch {
	case h.TimeoutSec > h.CheckIntervalSec || h.CheckIntervalSec > 300:
		return invalid("timeoutSec", fmt.Sprint(h.TimeoutSec), "TimeoutSec should be less than checkIntervalSec.")
	case h.Port < 1 || h.Port > 65535:
		return invalid("port", fmt.Sprint(h.Port), "Must be from 1 to 65535.")
	case !whole(`/[^?#\s]*`).MatchString(h.RequestPath):
		return invalid("requestPath", h.RequestPath, "Must be a path without a query.")
	case max(h.HealthyThreshold, h.UnhealthyThreshold) > 10:
		return invalid("healthyThreshold", fmt.Sprint(h.HealthyThreshold), "Thresholds must be at most 10.")
	}
	return nil
}

func (c *Cloud) admitPool(r *request, path string, p *compute.TargetPool) error {
	if p.SessionAffinity = cmp.Or(p.SessionAffinity, "NONE"); !whole("NONE|CLIENT_IP|CLIENT_IP_PROTO").MatchString(p.SessionAffinity) || len(p.HealthChecks) > 1 {
		return invalid("sessionAffinity", p.SessionAffinity, "A target pool has one health check at most, and an affinity by the client's address or none.")
	}
	for i := range p.HealthChecks {
		if _, err := c.healthChecks.resolve(r, "healthChecks[0]", &p.HealthChecks[i], "useReadOnly"); err != nil {
			return err
		}
	}
	return c.admitMembers(r, path, p.Instances)
}

func (c *Cloud) admitMembers(r *request, pool string, members []string) error {
	for i := range members {
		if _, err := c.instances.resolve(r, "instances", &members[i], "use"); err != nil {
			return err
		}
		if regionOf(pathOf(members[i])) != regionOf(pool) {
			return invalid("instances", members[i], "It is in another region.")
		}
	}
	return nil
}

// namedMembers reads the body of addInstance or removeInstance, which are alike.
func namedMembers(r *request) (links []string, err error) {
	for _, reference := range decode[compute.TargetPoolsAddInstanceRequest](r.body).Instances {
		links = append(links, linkRoot+pathOf(reference.Instance))
	}
	if links == nil {
		err = invalid("instances", "", "At least one must be given.")
	}
	return links, err
}

func (c *Cloud) addToPool(r *request, path string, p *compute.TargetPool) (change, error) {
	added, err := namedMembers(r)
	return change{commit: func() {
		p.Instances = slices.Compact(slices.Sorted(slices.Values(append(p.Instances, added...))))
	}}, cmp.Or(err, c.admitMembers(r, path, added))
}

func (c *Cloud) removeFromPool(r *request, _ string, p *compute.TargetPool) (change, error) {
	removed, err := namedMembers(r)
	for _, link := range removed {
		if !slices.Contains(p.Instances, link) {
			err = invalid("instances", link, "It is not a member of the target pool.")
		}
	}
	return change{commit: func() {
		p.Instances = slices.DeleteFunc(p.Instances, func(link string) bool { return slices.Contains(removed, link) })
	}}, cmp.Or(err, c.authorize(r, "compute.instances.use"))
}

func (c *Cloud) admitForwardingRule(r *request, path string, f *compute.ForwardingRule) error {
	f.IPProtocol, f.LoadBalancingScheme, f.NetworkTier = cmp.Or(f.IPProtocol, "TCP"), cmp.Or(f.LoadBalancingScheme, "EXTERNAL"), cmp.Or(f.NetworkTier, "PREMIUM")
	if _, err := c.pools.resolve(r, "target", &f.Target, "use"); err != nil {
		return err
	}
	first, last, ok := parsePorts(cmp.Or(f.PortRange, "1-65535"))
	switch {
	case regionOf(pathOf(f.Target)) != regionOf(path):
		return invalid("target", f.Target, "It is in another region.")
	case f.LoadBalancingScheme != "EXTERNAL" || f.Network+f.Subnetwork+f.BackendService != "" || f.Ports != nil || f.AllPorts || f.SourceIpRanges != nil:
		return invalid("target", f.Target, "A rule for a target pool is EXTERNAL, and has a portRange but no network, ports or source ranges.")
	case f.IPProtocol != "TCP" && f.IPProtocol != "UDP":
		return invalid("IPProtocol", f.IPProtocol, "A target pool takes TCP or UDP.")
	case !ok || first == 0:
		return invalid("portRange", f.PortRange, "Must be a port or a range.")
	}
	if f.PortRange = fmt.Sprintf("%d-%d", first, last); f.IPAddress == "" {
		f.IPAddress = c.newExternalAddress()
		return nil
	}
	if err := c.useAddress(r, "IPAddress", path, &f.IPAddress); err != nil {
		return err
	}
	for _, other := range c.forwardingRules.all() {
		if from, to, _ := parsePorts(other.PortRange); other.IPAddress == f.IPAddress && other.IPProtocol == f.IPProtocol && from <= last && first <= to {
			return invalid("IPAddress", f.IPAddress, "Specified IP address is in-use and would result in a conflict.")
		}
	}
	return nil
}

// health is what the probes of one forwarding rule's address have found at one guest.
type health struct {
	good bool
	// against counts the latest probes that say otherwise.
	against int64
}

// members are the guests in a rule's pool that are plugged in.
func (c *Cloud) members(rule *compute.ForwardingRule) (found []*guest) {
	for _, link := range c.pools.at(rule.Target).Instances {
		if g := c.guests[pathOf(link)]; g != nil && g.port != nil {
			found = append(found, g)
		}
	}
	return found
}

func (c *Cloud) healthyMembers(rule *compute.ForwardingRule) []*guest {
	return slices.DeleteFunc(c.members(rule), func(g *guest) bool { return !g.port.health[rule.IPAddress].good })
}

// Healthy names the instances that pass the health check of the load balancer at an address.
// Traffic does not show that: while none passes, all get some.
func (c *Cloud) Healthy(address string) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, rule := range c.forwardingRules.inEffect() {
		for _, g := range c.healthyMembers(rule) {
			if rule.IPAddress == address {
				names = append(names, g.instance.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *Cloud) keepProbing() {
	for {
		select {
		case <-c.closing:
			return
		case <-time.After(probeInterval):
		}
		var round sync.WaitGroup
		c.mu.Lock()
		for _, rule := range c.forwardingRules.inEffect() {
			for _, link := range c.pools.at(rule.Target).HealthChecks {
				for _, g := range c.members(rule) {
					at, check := g.port, *c.healthChecks.at(link)
					round.Go(func() { c.probe(at, rule.IPAddress, check) })
				}
			}
		}
		c.mu.Unlock()
		round.Wait()
	}
}

// probe asks for the load balancer's address, not the instance's own.
func (c *Cloud) probe(at *port, address string, check compute.HttpHealthCheck) {
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{
		DisableKeepAlives: true, DialContext: func(_ context.Context, _, target string) (net.Conn, error) { return at.dial(target) },
	}}
	answer, err := client.Get("http://" + net.JoinHostPort(address, strconv.FormatInt(check.Port, 10)) + check.RequestPath)
	good := err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK
	c.mu.Lock()
	defer c.mu.Unlock()
	state, needed := at.health[address], check.UnhealthyThreshold
	if good {
		needed = check.HealthyThreshold
	}
	switch {
	case good == state.good:
		at.health[address] = health{good: good}
	case state.against+1 < needed:
		at.health[address] = health{state.good, state.against + 1}
	default:
		at.health[address] = health{good: good}
		c.rewire()
	}
}

// portsFlag is iptables' way to match a protocol, and ports that may be left out.
func portsFlag(protocol, ports string) string {
	if ports == "" {
		return "-p " + protocol
	}
	return fmt.Sprintf("-p %s --dport %s", strings.ToLower(protocol), strings.Replace(ports, "-", ":", 1))
}
