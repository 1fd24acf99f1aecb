package network

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/network/servicerules"
	"skiff/internal/ranges"
)

// Attach connects the network namespace at netnsPath and returns the pod's
// addresses. It is safe to repeat, also in a later run, and needs Ready.
func (n *Network) Attach(sandbox *runtimeapi.PodSandboxConfig, netnsPath string) (ranges.Addresses, error) {
	podUID := sandbox.Metadata.Uid
	if n.config.Delegated {
		given, err := n.plugins.Add(sandbox, netnsPath)
		if err != nil {
			return given, err
		}
		return n.adopt(podUID, lease{Addresses: given, Namespace: netnsPath})
	}
	pod, err := enterPod(netnsPath)
	if err != nil {
		return ranges.Addresses{}, err
	}
	defer pod.leave()

	policed := n.policies.awaitPod(podUID)
	_, missing := pod.LinkByName(podLink)
	held, pool, err := n.leases.take(podUID, func(held *lease) {
		if missing != nil {
			// A new name each time: the link to an earlier namespace may linger.
			held.Link = servicerules.PodLinkPrefix + strings.ToLower(rand.Text()[:12])
		}
		held.Namespace, held.HostPorts = netnsPath, hostPortsOf(sandbox.PortMappings, held.Addresses)
	})
	if err != nil {
		return ranges.Addresses{}, err
	}
	if missing != nil {
		if err := pod.addVeth(held.Link, pool); err != nil {
			return ranges.Addresses{}, fmt.Errorf("add veth: %w", err)
		}
	}
	if err := pod.setUp(held, pool); err != nil {
		return ranges.Addresses{}, fmt.Errorf("set up link %s: %w", held.Link, err)
	}
	// Nothing runs in the pod yet, so it is never open before its policies apply.
	if policed || len(held.HostPorts) > 0 {
		if err := n.sync(); err != nil && !errors.Is(err, errUnreachablePeer) {
			return ranges.Addresses{}, err
		}
	}
	return held.Addresses, nil
}

// Adopt notes the addresses of a pod that a runtime has had a CNI plugin connect.
func (n *Network) Adopt(podUID string, given ranges.Addresses) (ranges.Addresses, error) {
	if held := n.leases.of(podUID).Addresses; held.Has(given[0]) {
		return held, nil
	}
	return n.adopt(podUID, lease{Addresses: given})
}

func (n *Network) adopt(podUID string, held lease) (ranges.Addresses, error) {
	defer n.wake()
	held.Addresses = n.inClusterOrder(held.Addresses)
	return held.Addresses, n.leases.adopt(podUID, held)
}

func hostPortsOf(ports []*runtimeapi.PortMapping, pod ranges.Addresses) []servicerules.HostPort {
	var hostPorts []servicerules.HostPort
	for _, port := range ports {
		only := ranges.AddressesIn(port.HostIp)[0]
		for _, address := range pod.All() {
			if port.HostPort == 0 || only.IsValid() && ranges.FamilyOf(only) != ranges.FamilyOf(address) {
				continue
			}
			hostPort := servicerules.HostPort{Protocol: corev1.Protocol(port.Protocol.String()), Port: uint16(port.HostPort), Pod: netip.AddrPortFrom(address, uint16(port.ContainerPort))}
			if !only.IsUnspecified() {
				hostPort.Address = only
			}
			hostPorts = append(hostPorts, hostPort)
		}
	}
	return hostPorts
}

// Detach frees a pod's addresses and host ports, and needs no Run. The link goes
// with the pod's namespace, which is far quicker than deleting it.
func (n *Network) Detach(podUID string) error {
	n.plugins.Delete(podUID)
	held, err := n.leases.release(podUID)
	n.progress.forget(types.UID(podUID))
	if len(held.HostPorts) > 0 || n.config.Delegated || n.policies.exist() {
		n.wake()
	}
	return err
}

// PodAddresses are none for a pod that is not attached.
func (n *Network) PodAddresses(podUID string) ranges.Addresses { return n.leases.of(podUID).Addresses }

// Traffic counts what has passed a pod's link, as the pod sees it.
func (n *Network) Traffic(podUID string) (cri.Traffic, error) {
	held := n.leases.of(podUID)
	name, find := held.Link, netlink.LinkByName
	if name == "" {
		pod, err := enterPod(held.Namespace)
		if err != nil {
			return cri.Traffic{}, errors.New("the pod has no link of its own")
		}
		defer pod.leave()
		name, find = podLink, pod.LinkByName
	}
	link, err := find(name)
	if err != nil {
		return cri.Traffic{}, fmt.Errorf("find the pod's link: %w", err)
	}
	s := link.Attrs().Statistics
	in, out := cri.LinkCounts{Bytes: s.RxBytes, Packets: s.RxPackets, Errors: s.RxErrors, Dropped: s.RxDropped}, cri.LinkCounts{Bytes: s.TxBytes, Packets: s.TxPackets, Errors: s.TxErrors, Dropped: s.TxDropped}
	if held.Link != "" { // the node's end
		in, out = out, in
	}
	return cri.Traffic{Received: in, Sent: out}, nil
}

// Retain detaches every pod but these.
func (n *Network) Retain(podUIDs []string) error {
	var err error
	for uid := range n.leases.all() {
		if !slices.Contains(podUIDs, uid) {
			_, releaseErr := n.leases.release(uid)
			err = errors.Join(err, releaseErr)
		}
	}
	// A lease ends with a reboot, and a plugin's books do not.
	n.plugins.Retain(func(podUID string) bool { return n.PodAddresses(podUID).IsValid() })
	return err
}
