//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"skiff/master"
)

const (
	storageAPI     = "/apis/storage.k8s.io/v1"
	volumes        = "/api/v1/persistentvolumes"
	storageClasses = storageAPI + "/storageclasses"
	phase          = "status.phase"
	onDisk         = "hostPath: {path: /data}"
	late           = "\nvolumeBindingMode: WaitForFirstConsumer"
	isDefault      = `annotations: {storageclass.kubernetes.io/is-default-class: "true"}`
)

// startClassless has no default class, so a claim that names none asks for a volume that has none.
func startClassless(t *testing.T) *server {
	t.Helper()
	t.Parallel()
	return launch(t, master.Config{DataDir: t.TempDir(), Disable: []master.Part{master.LocalVolumes}})
}

func withMode(fields string) string {
	if strings.Contains(fields, "accessModes") {
		return fields
	}
	return "accessModes: [ReadWriteOnce], " + fields
}

func volumeSpec(size, fields string) string {
	return "spec: {capacity: {storage: " + size + "}, " + withMode(fields) + "}"
}

func claimSpec(size, fields string) string {
	return "spec: {resources: {requests: {storage: " + size + "}}, " + withMode(fields) + "}"
}

func using(claims ...string) (field string) {
	for _, claim := range claims {
		field += fmt.Sprintf("{name: %s, persistentVolumeClaim: {claimName: %[1]s}}, ", claim)
	}
	return "volumes: [" + field + "]"
}

func annotation(key string) string {
	return "metadata.annotations." + strings.ReplaceAll(key, ".", `\.`)
}

func (s *server) awaitBinding(claim, volume string) reply {
	s.t.Helper()
	bound := s.await(claims+"/"+claim, phase, "Bound").has("spec.volumeName", volume)
	s.get(volumes+"/"+volume).has(phase, "Bound", "spec.claimRef.uid", bound.at("metadata.uid"))
	return bound
}

func TestClaimTakesTheSmallestVolumeThatSuitsIt(t *testing.T) {
	s := startClassless(t)
	for name, spec := range map[string]string{
		"tiny": volumeSpec("1Gi", onDisk), "right": volumeSpec("3Gi", onDisk), "large": volumeSpec("9Gi", onDisk),
		"shared":  volumeSpec("2Gi", "accessModes: [ReadWriteOnce, ReadWriteMany], "+onDisk),
		"block":   volumeSpec("2Gi", "volumeMode: Block, "+onDisk),
		"classed": volumeSpec("2Gi", "storageClassName: fast, "+onDisk),
		"tuned":   volumeSpec("2Gi", "volumeAttributesClassName: gold, csi: {driver: example.com, volumeHandle: a}"),
	} {
		equal(t, s.create(volumes, named(name)+spec).warnings(), "")
	}
	s.create(volumes, labelled("chosen", "pick: me")+volumeSpec("20Gi", onDisk))
	s.await(volumes, `items[?(@.status.phase!="Available")].metadata.name`, "")
	for _, test := range [][2]string{
		{"right", ""}, {"chosen", "selector: {matchLabels: {pick: me}}"}, {"large", ""}, {"shared", "accessModes: [ReadWriteMany]"},
		{"block", "volumeMode: Block"}, {"classed", "storageClassName: fast"}, {"tuned", "volumeAttributesClassName: gold"},
	} {
		s.create(claims, named(test[0])+claimSpec("2Gi", test[1]))
		s.awaitBinding(test[0], test[0]).has(annotation("pv.kubernetes.io/bind-completed"), "yes", annotation("pv.kubernetes.io/bound-by-controller"), "yes")
	}
	s.get(claims+"/right").has("status.capacity.storage", "3Gi")
	s.get(claims+"/shared").has("status.accessModes[*]", "ReadWriteOnce ReadWriteMany")
	s.get(claims+"/tuned").has("status.currentVolumeAttributesClassName", "gold")

	s.create(claims, named("waiting")+claimSpec("2Gi", ""))
	s.awaitEvent("default", "FailedBinding", "no persistent volumes available")
	s.patch(volumes+"/tiny", `{"spec":{"capacity":{"storage":"2Gi"}}}`)
	s.awaitBinding("waiting", "tiny")
}

func TestRacingClaimsNeverShareAVolume(t *testing.T) {
	s := startClassless(t)
	const count = 20
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { s.post(claims, named(fmt.Sprint("c", i))+claimSpec("1Gi", "")) })
		all.Go(func() { s.post(volumes, named(fmt.Sprint("v", i))+volumeSpec("1Gi", onDisk)) })
	}
	all.Wait()
	taken := s.await(claims, "items[*].status.phase", strings.TrimSpace(strings.Repeat("Bound ", count))).at("items[*].spec.volumeName")
	equal(t, len(slices.Compact(slices.Sorted(strings.FieldsSeq(taken)))), count)
}

func TestEitherSideCanNameTheOther(t *testing.T) {
	s := startClassless(t)
	s.create(volumes, named("reserved")+volumeSpec("5Gi", "storageClassName: other, claimRef: {namespace: default, name: owner}, "+onDisk))
	s.create(volumes, named("free")+volumeSpec("1Gi", onDisk))
	s.await(volumes+"/reserved", phase, "Available")
	s.create(claims, named("thief")+claimSpec("1Gi", "storageClassName: other, volumeName: reserved"))
	s.awaitEvent("default", "FailedBinding", "already bound to a different claim")
	s.create(claims, named("owner")+claimSpec("1Gi", ""))
	s.awaitBinding("owner", "reserved")
	s.get(volumes+"/reserved").has(annotation("pv.kubernetes.io/bound-by-controller"), "")

	s.create(claims, named("greedy")+claimSpec("2Gi", "volumeName: free"))
	s.awaitEvent("default", "VolumeMismatch", "too small")
	s.create(claims, named("early")+claimSpec("1Gi", "volumeName: coming, selector: {matchLabels: {counts: not}}"))
	s.create(volumes, named("coming")+volumeSpec("7Gi", onDisk))
	s.awaitBinding("early", "coming").has(annotation("pv.kubernetes.io/bound-by-controller"), "")
	s.get(claims).has("items[*].status.phase", "Bound Pending Bound Pending")

	// A second volume that was picked for a bound claim is offered again.
	s.create(volumes, `metadata: {name: spare, annotations: {pv.kubernetes.io/bound-by-controller: "yes"}}`+"\n"+
		volumeSpec("1Gi", "claimRef: {namespace: default, name: owner, uid: "+s.get(claims+"/owner").at("metadata.uid")+"}, "+onDisk))
	s.await(volumes+"/spare", phase, "Available").has("spec.claimRef", "")
}

func TestReleasedVolumesAreNeverHandedOn(t *testing.T) {
	s := startClassless(t)
	for name, fields := range map[string]string{"retain": onDisk, "delete": "persistentVolumeReclaimPolicy: Delete, " + onDisk, "recycle": "persistentVolumeReclaimPolicy: Recycle, " + onDisk} {
		s.create(volumes, named(name)+volumeSpec("1Gi", fields))
		s.create(claims, named(name)+claimSpec("1Gi", "volumeName: "+name))
		s.awaitBinding(name, name)
	}
	s.remove(claims)
	s.await(volumes, "items[*].status.phase", "Failed Failed Released")
	s.awaitEvent("default", "VolumeFailedDelete", "No provisioner made this volume")
	s.awaitCount(claims, 0)

	s.create(claims, named("retain")+claimSpec("1Gi", ""))
	s.awaitEvent("default", "FailedBinding", "no persistent volumes available")
	s.patch(volumes+"/retain", `{"spec":{"claimRef":null}}`)
	s.awaitBinding("retain", "retain")
}

func TestClaimIsLostWithItsVolumeAndFoundWithIt(t *testing.T) {
	s := startClassless(t)
	s.create(volumes, named("v")+volumeSpec("1Gi", onDisk))
	s.create(claims, named("c")+claimSpec("1Gi", ""))
	s.awaitBinding("c", "v")
	s.remove(volumes+"/v").has("metadata.finalizers[*]", "kubernetes.io/pv-protection")
	s = s.restart()
	s.patch(volumes+"/v", `{"metadata":{"finalizers":null}}`)
	s.await(claims+"/c", phase, "Lost")
	s.awaitEvent("default", "ClaimLost", "no longer exists")
	s.create(volumes, named("v")+volumeSpec("1Gi", onDisk))
	s.awaitBinding("c", "v").has("status.capacity.storage", "1Gi")

	s.create(pods, named("user")+podSpec("nodeName: somewhere, "+using("c"), ""))
	s.remove(volumes + "/v")
	s.remove(claims + "/c")
	s.get(volumes+"/v").has(phase, "Bound")
	s.remove(pods + "/user?gracePeriodSeconds=0")
	s.awaitGone(volumes + "/v")
}

func TestExternalProvisionerAndResizer(t *testing.T) {
	s := startClassless(t)
	s.create(claims, named("c")+claimSpec("1Gi", ""))
	s.create(storageClasses, "metadata: {name: disks, "+isDefault+"}\nprovisioner: disk.example.com")
	uid := s.await(claims+"/c", annotation("volume.kubernetes.io/storage-provisioner"), "disk.example.com").
		has("spec.storageClassName", "disks", annotation("volume.beta.kubernetes.io/storage-provisioner"), "disk.example.com").at("metadata.uid")
	s.awaitEvent("default", "ExternalProvisioning", "'disk.example.com'")
	s.patch(claims+"/c", `{"metadata":{"labels":{"look":"again"}}}`)
	s = s.restart()

	s.create(volumes, "metadata: {name: made, annotations: {pv.kubernetes.io/provisioned-by: disk.example.com}}\n"+volumeSpec("1Gi",
		"storageClassName: disks, persistentVolumeReclaimPolicy: Delete, csi: {driver: disk.example.com, volumeHandle: a}, claimRef: {namespace: default, name: c, uid: "+uid+"}"))
	s.awaitBinding("c", "made")
	s.get(inDefault+"/events?fieldSelector=reason=ExternalProvisioning").has("items[*].count", "1")

	const grow = `{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`
	s.patchAs(mergePatch, claims+"/c", grow).is(http.StatusForbidden, "must support resize")
	s.patch(storageClasses+"/disks", `{"allowVolumeExpansion":true}`)
	s.patch(claims+"/c", grow)
	s.patch(volumes+"/made", `{"spec":{"capacity":{"storage":"2Gi"}}}`)
	s.awaitEvent("default", "ExternalExpanding", "2Gi")
	s.get(claims+"/c").has("status.capacity.storage", "1Gi") // until the file system has grown

	s.remove(claims + "/c")
	s.await(volumes+"/made", phase, "Released")
}

func TestEphemeralVolumeLivesAndDiesWithItsPod(t *testing.T) {
	s := startClassless(t)
	s.addNode("a", "")
	s.create(volumes, named("v")+volumeSpec("1Gi", onDisk))
	spec := podSpec("volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {metadata: {labels: {made: so}}, "+claimSpec("1Gi", "")+"}}}]", "")
	uid := s.create(pods, named("p")+spec).at("metadata.uid")
	s.await(pods+"/p", "spec.nodeName", "a")
	s.awaitBinding("p-scratch", "v").has("metadata.ownerReferences[0].uid", uid, "metadata.labels.made", "so")
	s.remove(pods + "/p?gracePeriodSeconds=0&propagationPolicy=Foreground")
	s.awaitGone(pods + "/p")
	s.await(volumes+"/v", phase, "Released")

	s.create(claims, named("q-scratch")+claimSpec("1Gi", ""))
	s.create(pods, named("q")+spec)
	s.awaitAnswer(http.StatusOK, "was not created for this pod", func() reply { return s.get(pods + "/q") })
}

func TestStorageQuotaAndAttributesClassProtection(t *testing.T) {
	s := startClassless(t)
	s.create(quotas, named("q")+"spec: {hard: {requests.storage: 5Gi, fast.storageclass.storage.k8s.io/requests.storage: 2Gi}}")
	s.create(storageClasses, named("fast")+"provisioner: example.com\nallowVolumeExpansion: true")
	s.create(storageAPI+"/volumeattributesclasses", named("gold")+"driverName: example.com\nparameters: {a: b}")
	const fields = "storageClassName: fast, volumeAttributesClassName: gold"
	s.create(volumes, named("v")+volumeSpec("2Gi", fields+", csi: {driver: example.com, volumeHandle: a}"))
	s.create(claims, named("c")+claimSpec("2Gi", fields))
	s.awaitBinding("c", "v")
	s.post(claims, named("d")+claimSpec("4Gi", "")).is(http.StatusForbidden, "exceeded quota")
	s.patchAs(mergePatch, claims+"/c", `{"spec":{"resources":{"requests":{"storage":"3Gi"}}}}`).is(http.StatusForbidden, "fast.storageclass")

	s.remove(storageAPI + "/volumeattributesclasses/gold")
	s.remove(claims + "/c")
	s.await(quotas+"/q", `status.used.requests\.storage`, "0")
	s.get(storageAPI + "/volumeattributesclasses/gold").is(http.StatusOK)
	s.remove(volumes + "/v")
	s.awaitGone(storageAPI + "/volumeattributesclasses/gold")
}
