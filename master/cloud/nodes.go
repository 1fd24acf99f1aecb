package cloud

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/gce"
	"skiff/internal/marks"
	"skiff/master/control"
	"skiff/master/controllers/nodes"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const (
	nodeController = "cloud-node-controller"
	// lostRecheck is how often the instance of a node that is not ready is looked for.
	lostRecheck = 15 * time.Second
)

type nodeTies struct {
	*link
	nodes  registry.Writer[*corev1.Node]
	events control.Recorder
}

// tieNodes works on all nodes at once, since one listing serves them all.
func tieNodes(ctx context.Context, h *control.Host, link *link) {
	t := &nodeTies{link, registry.WriterOf(h.Actor(nodeController), kinds.Nodes), h.Recorder(nodeController, kinds.Nodes.Kind)}
	loop := control.NewLoop(ctx, h, nodeController, 1, t.sync)
	t.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if old == nil || node == nil || old.Spec.PodCIDR != node.Spec.PodCIDR || nodes.IsReady(old) != nodes.IsReady(node) {
			loop.AddAfter(struct{}{}, 100*time.Millisecond)
		}
	})
}

func (t *nodeTies) sync(ctx context.Context, _ struct{}) (time.Duration, error) {
	client, err := t.connect(ctx)
	if err != nil {
		return 0, err
	}
	// In this order, a node is never newer than the listing that its instance is looked for in.
	all := t.nodes.List("")
	instances, err := client.Instances.ByName(ctx)
	if err != nil {
		return 0, err
	}
	routed, err := t.route(ctx, client, all, instances)
	err = errors.Join(err, gce.Each(all, func(node *corev1.Node) error {
		instance := instances[t.Name(node.Name)]
		switch {
		case instance == nil:
			return t.removeIfGone(ctx, client, node.Name)
		case t.Aliases || routed(node.Name):
			return t.describe(ctx, node.Name, instance)
		}
		return nil
	}))
	if slices.ContainsFunc(all, func(node *corev1.Node) bool { return !nodes.IsReady(node) }) {
		return lostRecheck, err
	}
	return recheck, err
}

// route gives each node's pod range its route, and deletes all others. It says which nodes have theirs.
func (t *nodeTies) route(ctx context.Context, client *gce.Client, all []*corev1.Node, instances map[string]*compute.Instance) (routed func(node string) bool, err error) {
	var done sync.Map
	routed = func(node string) bool { _, found := done.Load(node); return found }
	if t.Aliases {
		return routed, nil
	}
	present, err := client.Routes.List(ctx)
	if err != nil {
		return routed, err
	}
	nameOf := func(node *corev1.Node) string { return t.nameFor("pods", string(node.UID)) }
	missing := map[string]*corev1.Node{}
	for _, node := range all {
		missing[nameOf(node)] = node
	}
	stale := slices.DeleteFunc(present, func(route *compute.Route) bool {
		node := missing[route.Name]
		if delete(missing, route.Name); node != nil {
			done.Store(node.Name, true)
		}
		return node != nil
	})
	// First, since a new node may have been given the range of one that has gone.
	if err := gce.Each(stale, func(route *compute.Route) error { return client.Routes.Delete(ctx, route) }); err != nil {
		return routed, err
	}
	return routed, gce.Each(slices.Collect(maps.Values(missing)), func(node *corev1.Node) error {
		instance := instances[t.Name(node.Name)]
		if instance == nil || node.Spec.PodCIDR == "" {
			return nil
		}
		err := client.Routes.Insert(ctx, &compute.Route{
			Name: nameOf(node), Description: t.Mark(), Network: t.Network, DestRange: node.Spec.PodCIDR, NextHopInstance: gce.PathOf(instance.SelfLink), Priority: 1000,
		})
		if err != nil {
			t.events.Warning(node, "FailedToCreateRoute", "%v", err)
			return err
		}
		done.Store(node.Name, true)
		return nil
	})
}

// describe ends by opening the node to pods.
func (t *nodeTies) describe(ctx context.Context, name string, instance *compute.Instance) error {
	node, card, zone := t.nodes.Get("", name), instance.NetworkInterfaces[0], gce.Zone(instance)
	if node == nil {
		return nil
	}
	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: card.NetworkIP}}
	for _, access := range card.AccessConfigs {
		if access.NatIP != "" {
			addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: access.NatIP})
		}
	}
	node, err := t.nodes.EditStatus(ctx, node, func(node *corev1.Node) {
		node.Status.Addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: name})
	})
	if err != nil {
		return err
	}
	if t.Aliases && len(card.AliasIpRanges) == 0 {
		t.events.Warning(node, "CIDRNotAvailable", "The instance %s has no IP alias range", instance.Name)
		return nil
	}
	_, err = t.nodes.Edit(ctx, node, func(node *corev1.Node) {
		node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, t.ProviderID(zone, instance.Name))
		if t.Aliases && node.Spec.PodCIDR == "" {
			node.Spec.PodCIDR, node.Spec.PodCIDRs = card.AliasIpRanges[0].IpCidrRange, []string{card.AliasIpRanges[0].IpCidrRange}
		}
		for key, value := range map[string]string{corev1.LabelTopologyZone: zone, corev1.LabelTopologyRegion: t.Region, corev1.LabelInstanceTypeStable: path.Base(instance.MachineType)} {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == marks.Uninitialized.Key })
	})
	return err
}

// removeIfGone asks for the instance by name, since only that answer is certain.
func (t *nodeTies) removeIfGone(ctx context.Context, client *gce.Client, name string) error {
	node := t.nodes.Get("", name)
	if node == nil || nodes.IsReady(node) {
		return nil
	}
	zone, own := t.ZoneOf(name, node.Spec.ProviderID)
	if !own {
		return nil
	}
	if instance, err := client.Instances.In(zone).Find(ctx, t.Name(name)); instance != nil || err != nil {
		return err
	}
	t.events.Normal(node, "DeletingNode", "Its instance no longer exists")
	return t.nodes.Delete(ctx, node)
}
