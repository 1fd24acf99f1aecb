//go:build e2e

package api

import "testing"

func TestClaimWrittenForK3sIsServedUntilItsClassExists(t *testing.T) {
	s := start(t)
	s.create(claims, named("c")+claimSpec("1Gi", "storageClassName: local-path"))
	s.create(pods, named("p")+podSpec("nodeName: a, "+using("c"), ""))
	s.awaitEvent("default", "WaitForFirstConsumer", "")
	defer s.keep("a", s.addShelf("a"))()
	s.get(volumes+"/"+s.await(claims+"/c", phase, "Bound").at("spec.volumeName")).has("spec.storageClassName", "local-path")
	s.patch(claims+"/c", `{"spec":{"resources":{"requests":{"storage":"3Gi"}}}}`)
	s.await(claims+"/c", "status.capacity.storage", "3Gi")

	s.create(storageClasses, named("local-path")+"provisioner: rancher.io/local-path")
	s.create(claims, named("later")+claimSpec("1Gi", "storageClassName: local-path"))
	s.awaitEvent("default", "ExternalProvisioning", "rancher.io/local-path")
}

func TestClaimsWrittenForAClusterWithoutADefaultClass(t *testing.T) {
	s := start(t)
	defer s.keep("a", s.addShelf("a"))()
	s.await(ownClass, "provisioner", "skiff.io/local")
	s.create(claims, named("names")+claimSpec("1Gi", "volumeName: named"))
	s.create(claims, named("selects")+claimSpec("1Gi", "selector: {matchLabels: {a: b}}"))
	s.create(volumes, named("named")+volumeSpec("1Gi", onDisk))
	s.create(volumes, labelled("selected", "a: b")+volumeSpec("1Gi", onDisk))
	s.awaitBinding("names", "named")
	s.awaitBinding("selects", "selected")

	s.create(volumes, named("spare")+volumeSpec("1Gi", onDisk))
	s.fill("vague")
	s.awaitEvent("default", "VolumePassedOver", "volume spare")
}
