package scheduler

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"skiff/internal/localvolume"
	"skiff/master/control"
	"skiff/master/storage"
)

// zoneLabels maps the labels that tie a volume to a place to their current names.
var zoneLabels = map[string]string{
	corev1.LabelTopologyZone: corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone: corev1.LabelTopologyZone,
	corev1.LabelTopologyRegion: corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
}

// site is a volume, and the nodes that can reach it.
type site struct {
	volume   *corev1.PersistentVolume
	affinity *nodeaffinity.LazyErrorNodeSelector
	zones    map[string][]string
}

func siteOf(volume *corev1.PersistentVolume) site {
	found := site{volume: volume}
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		found.affinity = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
	}
	for key, value := range volume.Labels {
		if zoneLabels[key] != "" {
			if found.zones == nil {
				found.zones = map[string][]string{}
			}
			found.zones[key] = strings.Split(value, "__")
		}
	}
	return found
}

func (s site) refuses(node *corev1.Node) string {
	if s.affinity != nil {
		if matches, _ := s.affinity.Match(node); !matches { // a malformed term matches nothing
			return "node(s) didn't match PersistentVolume's node affinity"
		}
	}
	for key, zones := range s.zones {
		if !slices.Contains(zones, cmp.Or(node.Labels[key], node.Labels[zoneLabels[key]])) && inSomeZone(node) {
			return "node(s) had no available volume zone"
		}
	}
	return ""
}

// inSomeZone is false in a cluster that has no zones, where a volume's zone means nothing.
func inSomeZone(node *corev1.Node) bool {
	for key := range zoneLabels {
		if _, has := node.Labels[key]; has {
			return true
		}
	}
	return false
}

// openClaim is a claim that has waited for a pod, and the ways to serve it.
type openClaim struct {
	claim *corev1.PersistentVolumeClaim
	class *storagev1.StorageClass
	// selected is the node that a provisioner has already been given.
	selected string
	free     []site
	// room selects the nodes for which the driver has space, if it reports that.
	room        []labels.Selector
	reportsRoom bool
}

func (o *openClaim) size() *resource.Quantity { return o.claim.Spec.Resources.Requests.Storage() }

func (d *depot) open(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) *openClaim {
	o := &openClaim{claim: claim, class: class, selected: claim.Annotations[volumehelper.AnnSelectedNode]}
	if o.selected != "" {
		return o
	}
	for _, volume := range d.Free(claim) {
		if !d.promised[volume.Name] {
			o.free = append(o.free, siteOf(volume))
		}
	}
	driver := d.drivers.Get("", class.Provisioner)
	if o.reportsRoom = driver != nil && ptr.Deref(driver.Spec.StorageCapacity, false); o.reportsRoom {
		for _, report := range d.capacities.List("") {
			if largest := cmp.Or(report.MaximumVolumeSize, report.Capacity); report.StorageClassName == class.Name && largest != nil && largest.Cmp(*o.size()) >= 0 {
				o.room = append(o.room, control.Selector(report.NodeTopology))
			}
		}
	}
	return o
}

// whyNotMade says why no volume can be provisioned for the node.
func (o *openClaim) whyNotMade(node *corev1.Node) string {
	inTopology := func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(wanted corev1.TopologySelectorLabelRequirement) bool {
			value, has := node.Labels[wanted.Key]
			return !has || !slices.Contains(wanted.Values, value)
		})
	}
	switch allowed := o.class.AllowedTopologies; {
	case o.class.Provisioner == volumehelper.NotSupportedProvisioner, len(allowed) > 0 && !slices.ContainsFunc(allowed, inTopology):
		return "node(s) didn't find available persistent volumes to bind"
	case o.class.Provisioner == localvolume.Provisioner && !storage.MakesLocal(node):
		return "node(s) cannot make local volumes"
	case o.reportsRoom && !slices.ContainsFunc(o.room, func(has labels.Selector) bool { return has.Matches(labels.Set(node.Labels)) }):
		return "node(s) did not have enough free storage"
	}
	return ""
}

// order gives a claim a volume that exists, or with none asks its provisioner for one.
type order struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
}

// ordersFor serves all the open claims on one node, or says why it cannot.
func (n *needs) ordersFor(h *host) (orders []order, refusal string) {
	for _, o := range n.open {
		if o.selected != "" {
			if o.selected != h.name {
				return nil, "node(s) were not the one selected for a volume"
			}
			continue
		}
		next := order{claim: o.claim}
		if i := slices.IndexFunc(o.free, func(free site) bool {
			return free.refuses(h.node) == "" && !slices.ContainsFunc(orders, func(earlier order) bool { return earlier.volume != nil && earlier.volume.Name == free.volume.Name })
		}); i >= 0 {
			next.volume = o.free[i].volume
		} else if refusal = o.whyNotMade(h.node); refusal != "" {
			return nil, refusal
		}
		orders = append(orders, next)
	}
	return orders, ""
}
