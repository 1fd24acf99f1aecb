//go:build e2e

package api

import (
	"path/filepath"
	"testing"
)

func TestVolumeIsNeverUpForDeletionOnItsWayToAnotherClaim(t *testing.T) {
	s := start(t)
	defer s.keep("a", s.addShelf("a"))()
	volume, file := s.fill("first")
	s.patch(volume, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	s.remove(claims + "/first")
	s.await(volume, phase, "Released")
	heir := s.create(claims, named("heir")+claimSpec("1Gi", "")).at("metadata.uid")
	s.patch(volume, `{"spec":{"claimRef":{"name":"heir","uid":"`+heir+`"},"persistentVolumeReclaimPolicy":"Delete"}}`).has(phase, "Pending")
	s.awaitBinding("heir", filepath.Base(volume))
	equal(t, exists(file), true)
}

func TestCopyOfALocalVolumeWithoutItsAnnotationsCanBeDeleted(t *testing.T) {
	s := start(t)
	s.create(volumes, "metadata: {name: copy, finalizers: [skiff.io/local-volume]}\n"+volumeSpec("1Gi", onDisk))
	s.remove(volumes + "/copy")
	s.awaitGone(volumes + "/copy")
}
