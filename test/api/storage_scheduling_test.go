//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const selectedNode = "volume.kubernetes.io/selected-node"

func onNode(node string) string {
	return "local: {path: /mnt}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [" + node + "]}]}]}}"
}

func ofDriver(handle string) string {
	return "csi: {driver: example.com, volumeHandle: " + handle + "}"
}

func (s *server) awaitRefusal(pod, because string) {
	s.t.Helper()
	s.awaitAnswer(http.StatusOK, because, func() reply { return s.get(pods + "/" + pod) }).has("spec.nodeName", "")
}

// bindPair makes a claim and a volume of one name.
func (s *server) bindPair(name, modes, source string) {
	s.t.Helper()
	s.create(volumes, named(name)+volumeSpec("1Gi", "accessModes: ["+modes+"], "+source))
	s.create(claims, named(name)+claimSpec("1Gi", "accessModes: ["+modes+"], storageClassName: '', volumeName: "+name))
	s.awaitBinding(name, name)
}

func TestPodGoesWhereItsVolumeIs(t *testing.T) {
	s := startClassless(t)
	s.addNode("a", "topology.kubernetes.io/zone: east")
	s.addNode("b", "topology.kubernetes.io/zone: west")
	s.create(pods, named("tied")+podSpec(using("tied"), ""))
	s.awaitRefusal("tied", `persistentvolumeclaim \"tied\" not found`)
	s.create(claims, named("tied")+claimSpec("1Gi", ""))
	s.awaitRefusal("tied", "unbound immediate")
	s.create(volumes, named("tied")+volumeSpec("1Gi", onNode("c")))
	s.awaitRefusal("tied", "2 node(s) didn't match PersistentVolume's node affinity")

	s.bindPair("zoned", "ReadWriteOnce", onDisk)
	s.patch(volumes+"/zoned", `{"metadata":{"labels":{"failure-domain.beta.kubernetes.io/zone":"north"}}}`)
	s.create(pods, named("zoned")+podSpec(using("zoned"), ""))
	s.awaitRefusal("zoned", "2 node(s) had no available volume zone")
	s.patch(volumes+"/zoned", `{"metadata":{"labels":{"failure-domain.beta.kubernetes.io/zone":"north__west"}}}`)
	s.await(pods+"/zoned", "spec.nodeName", "b")
	s.addNode("c", "")
	s.await(pods+"/tied", "spec.nodeName", "c")
}

func TestLateClaimsTakeVolumesOnOneNode(t *testing.T) {
	s := startClassless(t)
	s.create(storageClasses, named("disks")+"provisioner: kubernetes.io/no-provisioner"+late)
	add := func(name, size string) {
		s.create(volumes, named(name)+volumeSpec(size, "storageClassName: disks, "+onNode(name[:1])))
	}
	s.addNode("a", "")
	s.addNode("b", "")
	add("a-large", "5Gi")
	add("b-large", "5Gi")
	s.create(claims, named("large")+claimSpec("4Gi", "storageClassName: disks"))
	s.create(claims, named("small")+claimSpec("1Gi", "storageClassName: disks"))
	s.awaitEvent("default", "WaitForFirstConsumer", `"name":"small"`)
	s.create(pods, named("p")+podSpec(using("large", "small"), ""))
	s.awaitRefusal("p", "2 node(s) didn't find available persistent volumes to bind")
	s.get(volumes).has("items[*].spec.claimRef", "")
	add("b-small", "1Gi")
	s.await(pods+"/p", "spec.nodeName", "b")
	s.awaitBinding("large", "b-large")
	s.awaitBinding("small", "b-small")

	const count = 12
	for i := range count - 1 {
		add(fmt.Sprint("ab"[i%2:][:1], i), "1Gi")
	}
	s.create(statefulSets, workload("db", count, "podManagementPolicy: Parallel, volumeClaimTemplates: [{metadata: {name: data}, "+claimSpec("1Gi", "storageClassName: disks")+"}]"))
	for _, pod := range slices.DeleteFunc(s.awaitCount(bound, count+1), func(name string) bool { return name == "p" }) {
		equal(t, s.get(claims+"/data-"+pod).has(phase, "Bound").at("spec.volumeName")[:1], s.get(pods+"/"+pod).at("spec.nodeName"))
	}
}

func TestProvisionerIsToldTheNode(t *testing.T) {
	s := startClassless(t)
	for _, node := range []string{"a", "b", "c"} {
		s.addNode(node, "rack: "+node)
	}
	s.create(storageAPI+"/csidrivers", named("example.com")+"spec: {storageCapacity: true}")
	s.create(storageClasses, named("disks")+"provisioner: example.com\nallowedTopologies: [{matchLabelExpressions: [{key: rack, values: [b, c]}]}]"+late)
	const capacities = storageAPI + "/namespaces/default/csistoragecapacities"
	room := func(rack, amounts string) {
		s.create(capacities, "metadata: {generateName: r-}\nstorageClassName: disks\nnodeTopology: {matchLabels: {rack: "+rack+"}}\n"+amounts)
	}
	room("a", "capacity: 9Gi")
	room("b", "capacity: 9Gi\nmaximumVolumeSize: 1Gi")
	uid := s.create(claims, named("c")+claimSpec("2Gi", "storageClassName: disks")).at("metadata.uid")
	s.create(pods, named("p")+podSpec(using("c"), fmt.Sprintf(cpus, 3)))
	s.awaitRefusal("p", "2 node(s) did not have enough free storage, 1 node(s) didn't find available persistent volumes to bind")
	room("c", "capacity: 2Gi")
	s.await(claims+"/c", annotation("volume.kubernetes.io/storage-provisioner"), "example.com").has(annotation(selectedNode), "c")

	// The pod holds its place, until the provisioner gives the node up.
	s.create(pods, named("rival")+podSpec("nodeSelector: {rack: c}", fmt.Sprintf(cpus, 3)))
	s.awaitRefusal("rival", "Insufficient cpu")
	s.remove(capacities)
	room("b", "capacity: 2Gi")
	s.patch(claims+"/c", `{"metadata":{"annotations":{"`+selectedNode+`":null}}}`)
	s.await(claims+"/c", annotation(selectedNode), "b")
	s.await(pods+"/rival", "spec.nodeName", "c")

	s = s.restart()
	s.create(pods, named("sharer")+podSpec(using("c"), ""))
	s.awaitEvent("default", "WaitingForVolumes", "goes to b")
	s.get(bound).has("items[*].metadata.name", "rival")
	s.create(volumes, named("made")+volumeSpec("2Gi", "storageClassName: disks, claimRef: {namespace: default, name: c, uid: "+uid+"}, "+onNode("b")))
	s.await(pods, "items[*].spec.nodeName", "b c b")
}

func TestOnePodAtATimeUsesAnExclusiveClaim(t *testing.T) {
	s := startClassless(t)
	s.addNode("a", "")
	s.addNode("b", "")
	s.create(priorities, named("high")+"value: 100")
	s.bindPair("c", "ReadWriteOncePod", onDisk)
	s.create(pods, named("first")+podSpec(using("c"), ""))
	s.create(pods, named("bystander")+podSpec("", ""))
	s.awaitCount(bound, 2)
	s.create(pods, named("second")+podSpec(using("c"), ""))
	s.awaitRefusal("second", "ReadWriteOncePod")
	s.create(pods, named("urgent")+podSpec("priorityClassName: high, "+using("c"), ""))
	s.await(pods, leaving, "first")
	s.get(bound).has("items[*].metadata.name", "bystander first")
	s.remove(pods + "/first?gracePeriodSeconds=0")
	s.await(bound, "items[*].metadata.name", "bystander urgent")
	s.patch(pods+"/urgent/status", `{"status":{"phase":"Succeeded"}}`)
	s.await(bound, "items[*].metadata.name", "bystander second urgent")
}

func TestNodeTakesNoMoreVolumesThanItsDriverAllows(t *testing.T) {
	s := startClassless(t)
	s.addNode("a", "")
	s.create(storageAPI+"/csidrivers", named("example.com")+"spec: {preventPodSchedulingIfMissing: true}")
	for _, name := range []string{"one", "two", "three"} {
		s.bindPair(name, "ReadWriteOnce", ofDriver(name))
	}
	s.create(pods, named("both")+podSpec(using("one", "two"), ""))
	s.awaitRefusal("both", "didn't have the CSI driver")
	s.create(storageAPI+"/csinodes", named("a")+"spec: {drivers: [{name: example.com, nodeID: a, allocatable: {count: 2}}]}")
	s.create(pods, named("again")+podSpec(using("one"), ""))
	s.awaitCount(bound, 2)
	s.create(pods, named("more")+podSpec(using("three"), ""))
	s.awaitRefusal("more", "exceed max volume count")

	// A volume counts until it is detached.
	held := s.awaitCount(attachments, 2)
	for _, name := range held {
		s.patch(attachments+"/"+name, `{"metadata":{"finalizers":["example.com/attacher"]}}`)
	}
	s.remove(pods + "/both?gracePeriodSeconds=0")
	var detaching string
	s.awaitAnswer(http.StatusOK, "deletionTimestamp", func() reply {
		list := s.get(attachments)
		detaching = strings.TrimSpace(list.at(leaving))
		return list
	})
	s.get(pods+"/more").has("spec.nodeName", "")
	s.patch(attachments+"/"+detaching, `{"metadata":{"finalizers":null}}`)
	s.await(pods+"/more", "spec.nodeName", "a")
}
