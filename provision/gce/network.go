package gce

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"time"

	compute "google.golang.org/api/compute/v1"

	"skiff/internal/gce"
	"skiff/provision/provider"
)

// podsRange names the secondary range in the cluster's own subnetwork.
const podsRange = "pods"

func (p *Provider) masterTag() string { return p.record.Name("master") }

func (p *Provider) subnetworkPath() string {
	return p.record.Path("regions/"+p.record.Region, "subnetworks", cmp.Or(p.record.Subnetwork, p.record.Prefix+"-nodes"))
}

func (p *Provider) makeNetwork(ctx context.Context, client *gce.Client, cluster provider.Cluster) (err error) {
	if p.record.Subnetwork == "" {
		err = p.makeSubnetwork(ctx, client, cluster)
	} else {
		err = p.adoptSubnetwork(ctx, client, cluster)
	}
	if err == nil {
		err = p.reserveAddress(ctx, client)
	}
	if err != nil {
		return err
	}
	allowFrom := p.settings.AllowFrom
	if len(allowFrom) == 0 {
		allowFrom = []string{"0.0.0.0/0"}
	}
	rule := func(name, tag string, sources []string, allowed *compute.FirewallAllowed) *compute.Firewall {
		return &compute.Firewall{
			Name: client.Name(name), Description: client.Mark(), Network: p.record.Network, TargetTags: []string{tag}, SourceRanges: sources, Allowed: []*compute.FirewallAllowed{allowed},
		}
	}
	inside := rule("inside", client.NodeTag(), []string{cluster.NodeRange.String(), cluster.PodRange.String()}, &compute.FirewallAllowed{IPProtocol: "all"})
	operators := rule("operators", p.masterTag(), allowFrom, &compute.FirewallAllowed{IPProtocol: "tcp", Ports: []string{"22", strconv.Itoa(provider.APIPort)}})
	// Without these, it would also open those ports of each load balancer, whatever its source ranges.
	operators.DestinationRanges = []string{cluster.Master.Address.String() + "/32", p.record.APIAddress + "/32"}
	return gce.Each([]*compute.Firewall{inside, operators}, func(wanted *compute.Firewall) error { return client.Firewalls.Keep(ctx, wanted, gce.SameFirewall) })
}

func (p *Provider) reserveAddress(ctx context.Context, client *gce.Client) error {
	// An earlier run may have left it half made.
	return gce.Poll(ctx, func() (time.Duration, error) {
		reserved, err := client.Addresses.Ensure(ctx, &compute.Address{Name: client.Name("api"), Description: client.Mark()})
		if err != nil {
			return 0, err
		}
		if reserved.Address == "" {
			return longestBoot, fmt.Errorf("the address %s is still %s", reserved.Name, reserved.Status)
		}
		p.record.APIAddress = reserved.Address
		return 0, nil
	})
}

func (p *Provider) makeSubnetwork(ctx context.Context, client *gce.Client, cluster provider.Cluster) error {
	network := &compute.Network{Name: client.Name("network"), Description: client.Mark(), ForceSendFields: []string{"AutoCreateSubnetworks"}}
	if _, err := client.Networks.Ensure(ctx, network); err != nil {
		return err
	}
	p.record.Network = client.Path("global", "networks", network.Name)
	wanted := &compute.Subnetwork{Name: path.Base(p.subnetworkPath()), Description: client.Mark(), Network: p.record.Network, IpCidrRange: cluster.NodeRange.String()}
	if p.aliasRange = podsRange; p.record.Aliases {
		wanted.SecondaryIpRanges = []*compute.SubnetworkSecondaryRange{{RangeName: podsRange, IpCidrRange: cluster.PodRange.String()}}
	}
	_, err := client.Subnetworks.Ensure(ctx, wanted)
	return err
}

func (p *Provider) noSubnetwork() error {
	return fmt.Errorf("there is no subnetwork %s in %s", p.record.Subnetwork, p.record.Region)
}

func (p *Provider) adoptSubnetwork(ctx context.Context, client *gce.Client, cluster provider.Cluster) error {
	given, err := client.Subnetworks.Find(ctx, p.record.Subnetwork)
	if err != nil {
		return err
	}
	const remedy = "run skiff down --purge, and then this again"
	if given == nil {
		return p.noSubnetwork()
	}
	if whole, _ := netip.ParsePrefix(given.IpCidrRange); !whole.Contains(cluster.NodeRange.Addr()) || whole.Bits() > cluster.NodeRange.Bits() {
		return fmt.Errorf("the node-range %s is not within the subnetwork's %s; name a free part of that, %s", cluster.NodeRange, whole, remedy)
	}
	for _, secondary := range given.SecondaryIpRanges {
		if taken, _ := netip.ParsePrefix(secondary.IpCidrRange); p.record.Aliases && taken == cluster.PodRange[0] {
			p.aliasRange = secondary.RangeName
		} else if taken.Overlaps(cluster.PodRange[0]) || taken.Overlaps(cluster.ServiceRange[0]) {
			return fmt.Errorf("the subnetwork's range %s overlaps the pod-range or the service-range; name others, %s", taken, remedy)
		}
	}
	if p.record.Aliases && p.aliasRange == "" {
		return fmt.Errorf("the pod-range %s is not a secondary range of the subnetwork %s; add it there, or name one that is and %s", cluster.PodRange, given.Name, remedy)
	}
	p.record.Network = gce.PathOf(given.Network)
	return nil
}
