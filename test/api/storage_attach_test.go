//go:build e2e

package api

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"testing"

	"skiff/internal/pki"
)

const (
	attachments = storageAPI + "/volumeattachments"
	attachedTo  = "items[*].spec.nodeName"
	listed      = "status.volumesAttached[*].name"
	diskName    = "kubernetes.io/csi/example.com^disk"
)

func attachmentOn(node string) string {
	return fmt.Sprintf("%s/csi-%x", attachments, sha256.Sum256([]byte("diskexample.com"+node)))
}

// mountOn does what the attacher and the node do.
func (s *server) mountOn(node string) {
	s.t.Helper()
	s.await(attachmentOn(node), "spec.nodeName", node).has("spec.attacher", "example.com")
	s.patch(attachmentOn(node), `{"metadata":{"finalizers":["example.com/attacher"]}}`)
	s.patch(nodes+"/"+node+"/status", `{"status":{"volumesInUse":["`+diskName+`"]}}`).has(listed, "")
	s.patch(attachmentOn(node)+"/status", `{"status":{"attached":true}}`)
	s.await(nodes+"/"+node, listed, diskName)
}

// finishDetach checks that the attachment is the only one until the attacher lets it go.
func (s *server) finishDetach(node string) {
	s.t.Helper()
	s.awaitAnswer(http.StatusOK, "deletionTimestamp", func() reply { return s.get(attachmentOn(node)) })
	s.get(nodes+"/"+node).has(listed, "")
	s.get(attachments).has(attachedTo, node)
	s.patch(attachmentOn(node), `{"metadata":{"finalizers":null}}`)
}

func TestVolumeMovesOnlyOnceItIsUnmountedAndDetached(t *testing.T) {
	s := startClassless(t)
	s.addNode("a", "")
	s.addNode("b", "")
	s.bindPair("c", "ReadWriteOnce", ofDriver("disk"))
	s.bindPair("alias", "ReadWriteMany", ofDriver("disk"))
	s.create(pods, named("first")+podSpec("nodeName: a, "+using("c"), ""))
	s.mountOn("a")
	s.awaitEvent("default", "SuccessfulAttachVolume", `\"c\"`)
	s.create(pods, named("second")+podSpec("nodeName: b, "+using("alias"), ""))
	s.awaitEvent("default", "FailedAttachVolume", "Multi-Attach error")

	s.remove(pods + "/first?gracePeriodSeconds=0")
	s = s.restart()
	s.patch(nodes+"/a/status", `{"status":{"volumesAttached":[{"name":"`+diskName+`","devicePath":""},{"name":"`+diskName+`-never","devicePath":""}]}}`)
	s.await(nodes+"/a", listed, diskName)
	s.get(attachments).has(attachedTo, "a", leaving, "")
	s.patch(nodes+"/a/status", `{"status":{"volumesInUse":null}}`)
	s.finishDetach("a")
	s.mountOn("b")

	// The node dies with the volume mounted, and an operator vouches that it is off.
	s.patch(pods+"/second/status", `{"status":{"containerStatuses":[{"name":"main","state":{"running":{}}}]}}`)
	s.patch(nodes+"/b/status", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)
	s.remove(pods + "/second")
	s.create(pods, named("third")+podSpec("nodeName: a, "+using("c"), ""))
	s.awaitEvent("default", "FailedAttachVolume", "until node b")
	s.get(attachments).has(attachedTo, "b", leaving, "")
	s.patch(nodes+"/b", `{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`)
	s.finishDetach("b")
	s.await(attachments, attachedTo, "a")
	s.patch(attachmentOn("a")+"/status", `{"status":{"attachError":{"message":"no slot is free"}}}`)
	s.awaitEvent("default", "FailedAttachVolume", "no slot is free")
}

func TestSharedVolumesAndDriversThatNeedNoAttaching(t *testing.T) {
	s := startClassless(t)
	s.create(storageAPI+"/csidrivers", named("files.example.com")+"spec: {attachRequired: false}")
	s.bindPair("files", "ReadWriteMany", "csi: {driver: files.example.com, volumeHandle: share}")
	s.bindPair("c", "ReadOnlyMany", ofDriver("disk"))
	for _, node := range []string{"a", "b"} {
		s.create(pods, named(node)+podSpec("nodeName: "+node+", "+using("files", "c"), ""))
		s.addNode(node, "")
		s.mountOn(node)
	}
	s.get(attachments).has("items[*].spec.source.persistentVolumeName", "c c")
}

func TestNodeSeesOnlyTheStorageOfItsPods(t *testing.T) {
	s := startClassless(t)
	mine, theirs := s.as(pki.Node("mine")), s.as(pki.Node("theirs"))
	s.addNode("mine", "")
	s.addNode("theirs", "")
	const keys = namespaces + "/kube-system/secrets"
	s.create(keys, named("stage"))
	s.create(keys, named("controller"))
	s.bindPair("c", "ReadWriteOnce", "csi: {driver: example.com, volumeHandle: disk, "+
		"nodeStageSecretRef: {namespace: kube-system, name: stage}, controllerPublishSecretRef: {namespace: kube-system, name: controller}}")
	s.create(pods, named("user")+podSpec("nodeName: mine, "+using("c"), ""))
	s.create(claims, named("pretender")+claimSpec("1Gi", "volumeName: c"))
	s.create(pods, named("pretender")+podSpec("nodeName: theirs, "+using("pretender"), ""))
	s.awaitCount(attachments, 1)
	for _, path := range []string{
		claims + "/c", volumes + "/c", keys + "/stage", attachmentOn("mine"), claims + "?fieldSelector=metadata.name=c", volumes + "?fieldSelector=metadata.name=c",
	} {
		mine.get(path).is(http.StatusOK)
		theirs.get(path).is(http.StatusForbidden)
	}
	for _, path := range []string{claims, volumes, attachments, keys + "/controller", volumes + "?labelSelector=skiff.io/node=theirs", volumes + "?labelSelector=skiff.io/node!=mine"} {
		mine.get(path).is(http.StatusForbidden)
	}

	mine.get(volumes+"?labelSelector=skiff.io/node=mine").is(http.StatusOK).has("items[*].metadata.name", "")

	const grown = `{"status":{"capacity":{"storage":"2Gi"}}}`
	mine.patch(claims+"/c/status", grown)
	mine.put(claims+"/c/status", mine.get(claims+"/c").body).is(http.StatusOK)
	theirs.patchAs(mergePatch, claims+"/c/status", grown).is(http.StatusForbidden)
	for path, patch := range map[string]string{
		claims + "/c/status": `{"status":{"phase":"Lost"}}`, claims + "/c": `{"metadata":{"labels":{"a":"b"}}}`, volumes + "/c": `{"spec":{"claimRef":null}}`,
		volumes + "/c/status": `{"status":{"phase":"Released"}}`, attachmentOn("mine") + "/status": `{"status":{"attached":true}}`,
	} {
		mine.patchAs(mergePatch, path, patch).is(http.StatusForbidden)
	}
	mine.patchAs(mergePatch, claims+"/c/status", `{"metadata":{"finalizers":null}}`).is(http.StatusForbidden)
	mine.create(storageAPI+"/csinodes", named("mine")+"spec: {drivers: []}")
	mine.post(storageAPI+"/csinodes", named("theirs")+"spec: {drivers: []}").is(http.StatusForbidden)
}
