//go:build e2e

package api

import (
	"net/http"
	"strings"
	"testing"
)

func TestStorageKindsGoThroughTheirLives(t *testing.T) {
	s := startClassless(t)
	s.get("/apis").is(http.StatusOK, `"storage.k8s.io/v1"`)
	for _, kind := range []struct{ groupVersion, collection, spec, status string }{
		{"/api/v1", "/persistentvolumes", volumeSpec("1Gi", "storageClassName: unused, csi: {driver: example.com, volumeHandle: a}"), `{"reason":"Set","message":"first"}`},
		{"/api/v1", "/namespaces/default/persistentvolumeclaims", claimSpec("1Gi", ""), `{"conditions":[{"type":"Set","status":"True","message":"first"}]}`},
		{"/api/v1", "/namespaces/default/pods", podSpec("volumes: [{name: v, csi: {driver: example.com}}]", ""), ""},
		{storageAPI, "/storageclasses", "provisioner: example.com", ""},
		{storageAPI, "/volumeattributesclasses", "driverName: example.com\nparameters: {a: b}", ""},
		{storageAPI, "/csidrivers", "spec: {volumeLifecycleModes: [Ephemeral]}", ""},
		{storageAPI, "/csinodes", "spec: {drivers: []}", ""},
		{storageAPI, "/namespaces/default/csistoragecapacities", "storageClassName: any", ""},
		{storageAPI, "/volumeattachments", "spec: {attacher: example.com, nodeName: none, source: {persistentVolumeName: none}}", `{"attached":true,"attachmentMetadata":{"a":"first"}}`},
	} {
		path, plural := kind.groupVersion+kind.collection, kind.collection[strings.LastIndex(kind.collection, "/")+1:]
		s.get(kind.groupVersion).is(http.StatusOK, `"name":"`+plural+`"`)
		changes := s.watch(path + "?labelSelector=set")
		uid := s.create(path, labelled("a", "set: one")+kind.spec).at("metadata.uid")
		equal(t, s.create(path, labelled("b", "set: one")+kind.spec).warnings(), "")
		changes.sees("ADDED a")
		s.get(path+"/a").has("metadata.uid", uid)
		replace := func(path string) {
			s.awaitAnswer(http.StatusOK, `"second"`, func() reply { return s.put(path, strings.ReplaceAll(s.get(path).body, `"first"`, `"second"`)) })
		}
		s.patch(path+"/a", `{"metadata":{"labels":{"step":"first"}}}`).has("metadata.labels.step", "first")
		replace(path + "/a")
		if kind.status != "" {
			s.patch(path+"/a/status", `{"status":`+kind.status+`}`).is(http.StatusOK, `"first"`)
			replace(path + "/a/status")
		}
		s.get(kind.groupVersion+"/"+plural+"?labelSelector=set").has("items[*].metadata.name", "a b")
		s.remove(path + "/a")
		s.awaitGone(path + "/a")
		s.create(path, labelled("a", "set: one")+kind.spec)
		s.remove(path + "?labelSelector=set")
		s.awaitCount(path, 0)
	}
}
