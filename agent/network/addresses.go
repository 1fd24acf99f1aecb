package network

import (
	"fmt"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"

	"skiff/internal/links"
	"skiff/internal/ranges"
)

// Addresses are the node's own: one in each of the cluster's families where the machine
// has one, in the cluster's order, and then any other that it was given.
func (n *Network) Addresses() ranges.Addresses { return *n.addresses.Load() }

// Identified is closed once Addresses knows the cluster's families, if the node has been told them.
func (n *Network) Identified() <-chan struct{} { return n.nodes.Loaded() }

func (n *Network) addressesFor(node *corev1.Node) (found ranges.Addresses) {
	given := n.config.NodeAddresses
	for _, family := range ranges.PodRangesOf(node).Families() {
		address := given.Of(family)
		if !address.IsValid() {
			assigned, _ := links.Addresses(nil)
			address = assigned.Beside(given[0], family, n.Addresses().Of(family), ranges.OfNode(node).Of(family))
		}
		found = found.With(address)
	}
	return found.With(given[0]).With(given[1])
}

// inClusterOrder puts the address of the cluster's primary family first.
func (n *Network) inClusterOrder(addresses ranges.Addresses) ranges.Addresses {
	primary := addresses.Of(ranges.FamilyOf(n.Addresses()[0]))
	return ranges.Addresses{primary}.With(addresses[0]).With(addresses[1])
}

// checkAddresses returns [links.ErrMoved] if the node's are no longer what they were.
func (n *Network) checkAddresses() error {
	if now, err := n.config.Locate(); err == nil && now != n.config.NodeAddresses {
		return fmt.Errorf("%w from %s to %s", links.ErrMoved, n.config.NodeAddresses, now)
	}
	if node := n.Node(); node != nil {
		// An address that is missing may be about to come back.
		if was, now := n.Addresses(), n.addressesFor(node); now != was && len(now.All()) >= len(was.All()) {
			return fmt.Errorf("%w from %s to %s", links.ErrMoved, was, now)
		}
	}
	return nil
}

// linkMTU is that of the link with the node's address.
func (n *Network) linkMTU() (int, error) {
	const usual = 1500
	assigned, err := links.Addresses(nil)
	address := n.config.NodeAddresses[0]
	index := assigned.Holder(address)
	if err != nil || index == 0 || address.IsLoopback() {
		return usual, err
	}
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return 0, fmt.Errorf("find the link of %s: %w", address, err)
	}
	return link.Attrs().MTU, nil
}
