//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"skiff/master"
	"skiff/test/harness"
)

const mutation = `failurePolicy: Fail, reinvocationPolicy: Never, matchConstraints: {resourceRules: [{apiGroups: [none], apiVersions: [v1], operations: [CREATE], resources: [things]}]}`

// TestEveryVerb takes kinds that the other tests do not through their whole life.
func TestEveryVerb(t *testing.T) {
	s := start(t)
	selecting := "selector: {matchLabels: {app: a}}, " + podTemplate("a")
	for _, kind := range []struct {
		groupVersion, collection, spec string
		hasStatus                      bool
	}{
		{"/api/v1", "/namespaces/default/resourcequotas", "spec: {}", true},
		{"/api/v1", "/namespaces/default/limitranges", "spec: {limits: []}", false},
		{"/api/v1", "/namespaces/default/replicationcontrollers", "spec: {replicas: 0, " + podTemplate("a") + "}", true},
		{"/apis/networking.k8s.io/v1", "/namespaces/default/ingresses", "spec: {ingressClassName: none, defaultBackend: {service: {name: a, port: {number: 80}}}}", true},
		{"/apis/networking.k8s.io/v1", "/namespaces/default/networkpolicies", "spec: {}", false},
		{"/apis/apps/v1", "/namespaces/default/controllerrevisions", "revision: 1\ndata: {}", false},
		{"/apis/apps/v1", "/namespaces/default/daemonsets", "spec: {" + selecting + "}", true},
		{"/apis/apps/v1", "/namespaces/default/replicasets", "spec: {replicas: 0, " + selecting + "}", true},
		{"/apis/apps/v1", "/namespaces/default/deployments", "spec: {replicas: 0, " + selecting + "}", true},
		{"/apis/apps/v1", "/namespaces/default/statefulsets", "spec: {replicas: 0, " + selecting + "}", true},
		{"/apis/batch/v1", "/namespaces/default/jobs", jobSpec("suspend: true"), true},
		{"/apis/batch/v1", "/namespaces/default/cronjobs", "spec: {schedule: '@yearly', suspend: true, jobTemplate: {" + jobSpec("") + "}}", true},
		{"/apis/policy/v1", "/namespaces/default/poddisruptionbudgets", "spec: {minAvailable: 1}", true},
		{"/apis/flowcontrol.apiserver.k8s.io/v1", "/flowschemas", "spec: {priorityLevelConfiguration: {name: any}}", true},
		{"/apis/flowcontrol.apiserver.k8s.io/v1", "/prioritylevelconfigurations", "spec: {type: Limited, limited: {limitResponse: {type: Reject}}}", true},
		{"/apis/storagemigration.k8s.io/v1", "/storageversionmigrations", "spec: {resource: {group: apps, resource: deployments}}", true},
		{admissions, "/validatingadmissionpolicies", `spec: {matchConstraints: {resourceRules: [{apiGroups: [none], apiVersions: [v1], operations: [CREATE], resources: [things]}]}, validations: [{expression: "true"}]}`, true},
		{admissions, "/validatingadmissionpolicybindings", "spec: {policyName: none, validationActions: [Deny]}", false},
		{admissions, "/mutatingadmissionpolicies", "spec: {" + mutation + `, mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/a'}]"}}]}`, false},
		{admissions, "/mutatingadmissionpolicybindings", "spec: {policyName: none}", false},
		{admissions, "/mutatingwebhookconfigurations", "webhooks: []", false},
		{admissions, "/validatingwebhookconfigurations", "webhooks: []", false},
	} {
		path, plural := kind.groupVersion+kind.collection, kind.collection[strings.LastIndex(kind.collection, "/")+1:]
		s.get(kind.groupVersion).is(http.StatusOK, `"name":"`+plural+`"`)
		changes := s.watch(path + "?labelSelector=set")
		for _, name := range []string{"a", "b"} {
			s.create(path, labelled(name, "set: one")+kind.spec)
		}
		s.create(path, named("other")+kind.spec)
		changes.sees("ADDED a")
		s.post(path, named("a")+kind.spec).is(http.StatusConflict, "AlreadyExists")
		s.patch(path+"/a", `{"metadata":{"annotations":{"patched":"yes"}}}`).has("metadata.annotations.patched", "yes")
		s.awaitAnswer(http.StatusOK, `"patched":"again"`, func() reply {
			return s.put(path+"/a", strings.Replace(s.get(path+"/a").body, `"patched":"yes"`, `"patched":"again"`, 1))
		})
		if kind.hasStatus {
			s.patch(path+"/a/status", `{"status":{}}`)
			s.awaitAnswer(http.StatusOK, "", func() reply { return s.put(path+"/a/status", s.get(path+"/a/status").body) })
		}
		s.get(kind.groupVersion+"/"+plural+"?labelSelector=set").has("items[*].metadata.name", "a b")
		s.remove(path + "/a?propagationPolicy=Background")
		s.remove(path+"?labelSelector=set").has("items[*].metadata.name", "b")
		s.await(path, "items[*].metadata.name", "other")
		s.remove(path + "/other?propagationPolicy=Background")
	}
}

func TestUpdates(t *testing.T) {
	s := start(t)
	first := s.create(configMaps, named("a")+"data: {key: one}")
	second := s.put(configMaps+"/a", strings.Replace(first.body, `"one"`, `"two"`, 1)).is(http.StatusOK)
	s.put(configMaps+"/a", first.body).is(http.StatusConflict, "the object has been modified")
	s.put(configMaps+"/b", first.body).is(http.StatusBadRequest, "does not match the name on the URL")
	s.put(configMaps+"/b", named("b")).is(http.StatusNotFound)
	s.put(configMaps+"/a", "metadata: {name: a, uid: other}").is(http.StatusConflict, "UID")
	s.post(configMaps, "metadata: {name: b, namespace: kube-system}").is(http.StatusBadRequest, "namespace")

	// None of these changes anything, so none is a write.
	s.put(configMaps+"/a", named("a")+"data: {key: two}").is(http.StatusOK)
	s.patch(configMaps+"/a", `{"data":{"key":"two"}}`)
	s.patch(configMaps+"/a?dryRun=All", `{"data":{"key":"three"}}`).has("data.key", "three")
	s.remove(configMaps + "/a?dryRun=All")
	s.send(http.MethodDelete, configMaps+"/a?dryRun=All", "{}").is(http.StatusOK)
	s.create(configMaps+"?dryRun=All", named("b")).has("metadata.resourceVersion", "")
	s.get(configMaps+"/a").has("metadata.resourceVersion", second.version(), "metadata.uid", first.at("metadata.uid"))
	s.get(configMaps + "/b").is(http.StatusNotFound)

	contains(t, s.create(configMaps, "metadata: {generateName: made-}").at("metadata.name"), "made-")
}

func TestStatusAndSpecAreWrittenApart(t *testing.T) {
	t.Parallel()
	s := launch(t, master.Config{DataDir: t.TempDir(), Disable: []master.Part{master.Controllers}})
	const path = statefulSets
	s.create(path, workload("a", 1, "")+"\nstatus: {replicas: 7}").has("status.replicas", "0", "metadata.generation", "1")
	s.patch(path+"/a", `{"spec":{"replicas":2},"status":{"replicas":7}}`).has("status.replicas", "0", "metadata.generation", "2")
	s.patch(path+"/a/status", `{"spec":{"replicas":9},"status":{"replicas":7}}`).has("spec.replicas", "2", "status.replicas", "7", "metadata.generation", "2")
	s.patch(path+"/a/scale?fieldManager=scaler", `{"spec":{"replicas":5}}`).has("kind", "Scale", "spec.replicas", "5", "status.selector", "app=a")
	s.patchAs(mergePatch, path+"/a/scale", `{"spec":{"replicas":-1}}`).is(http.StatusUnprocessableEntity, "spec.replicas")
	s.get(path+"/a").has("spec.replicas", "5", "metadata.generation", "3", `metadata.managedFields[?(@.manager=="scaler")].subresource`, "scale")
}

func TestKindThatNothingActsOnWarns(t *testing.T) {
	s := start(t)
	contains(t, s.create("/apis/resource.k8s.io/v1/deviceclasses", named("a")+"spec: {}").warnings(), "does not allocate devices")
}

func TestPatches(t *testing.T) {
	s := start(t)
	s.create(deployments, workload("a", 0, "paused: true"))
	const path, containers = deployments + "/a", "spec.template.spec.containers[*].name"
	const second = `{"spec":{"template":{"spec":{"containers":[{"name":"second","image":"b"}]}}}}`
	s.patchAs(strategicPatch, path, second).is(http.StatusOK).has(containers, "second main")
	s.patch(path, second).has(containers, "second", "spec.template.spec.containers[0].imagePullPolicy", "Always")
	s.patchAs(jsonPatch, path, `[{"op":"test","path":"/spec/paused","value":true},{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`).is(http.StatusOK).has("metadata.labels.a", "b")
	s.patchAs(jsonPatch, path, `[{"op":"test","path":"/spec/paused","value":false}]`).is(http.StatusUnprocessableEntity)
	s.patchAs(mergePatch, path, `{"metadata":{"resourceVersion":"1"}}`).is(http.StatusConflict)
	s.patchAs(mergePatch, path, `{"spec":{"selector":{"matchLabels":{"app":"b"}}}}`).is(http.StatusUnprocessableEntity, "spec.selector")
	s.patchAs(mergePatch, path, `{"spec":{"replicas":"two"}}`).is(http.StatusUnprocessableEntity)
	s.patchAs(strategicPatch, path, `{`).is(http.StatusBadRequest)
	s.patchAs("text/plain", path, `{}`).is(http.StatusUnsupportedMediaType)
	s.patch(path, `{"metadata":{"managedFields":[{}]}}`).has("metadata.managedFields", "", containers, "second")
}

func TestConcurrentPatchesAllLand(t *testing.T) {
	s := start(t)
	s.create(configMaps, named("a"))
	const writers = 40
	var group sync.WaitGroup
	for i := range writers {
		group.Go(func() { s.patchAs(mergePatch, configMaps+"/a", fmt.Sprintf(`{"data":{"key%d":"x"}}`, i)) })
	}
	group.Wait()
	equal(t, len(strings.Fields(s.get(configMaps+"/a").at("data.*"))), writers)
}

func TestServerSideApply(t *testing.T) {
	s := start(t)
	apply := func(query, data string) reply {
		return s.patchAs(applyPatch, configMaps+"/a?"+query, "apiVersion: v1\nkind: ConfigMap\n"+named("a")+"data: {"+data+"}")
	}
	apply("", "").is(http.StatusUnprocessableEntity, "fieldManager")
	made := apply("fieldManager=first", "a: one, b: one").is(http.StatusCreated)
	apply("fieldManager=first", "a: one, b: one").is(http.StatusOK).has("metadata.resourceVersion", made.version())
	apply("fieldManager=second", "a: two").is(http.StatusConflict, `conflict with \"first\"`, ".data.a")
	apply("fieldManager=second&force=true", "a: two").is(http.StatusOK).has("data.a", "two", "data.b", "one")
	apply("fieldManager=first", "c: one").is(http.StatusOK).has("data", `{"a":"two","c":"one"}`)
	s.patch(configMaps+"/a", `{"data":{"c":"edited"}}`).has(`metadata.managedFields[?(@.manager=="tester")].fieldsV1`, `{"f:data":{"f:c":{}}}`)
}

func TestOneObjectInTwoVersions(t *testing.T) {
	s := start(t)
	path := func(version string) string {
		return "/apis/autoscaling/" + version + "/namespaces/default/horizontalpodautoscalers"
	}
	changes := s.watch(path("v2"))
	s.patchAs(applyPatch, path("v1")+"/a?fieldManager=old", "apiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\n"+named("a")+
		"spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3, targetCPUUtilizationPercentage: 40}").is(http.StatusCreated)
	changes.sees("ADDED a").has("object.spec.metrics[0].resource.target.averageUtilization", "40")
	s.patchAs(applyPatch, path("v2")+"/a?fieldManager=new", "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\n"+named("a")+"spec: {maxReplicas: 4}").is(http.StatusConflict, ".spec.maxReplicas")
}

func TestDeletion(t *testing.T) {
	s := start(t)
	s.create(configMaps, "metadata: {name: held, finalizers: [example.com/hold]}")
	s.send(http.MethodDelete, configMaps+"/held", "preconditions: {uid: other}").is(http.StatusConflict)
	s.send(http.MethodDelete, configMaps+"/held", `preconditions: {resourceVersion: "1"}`).is(http.StatusConflict)
	s.remove(configMaps+"/held").has("kind", "ConfigMap", "metadata.deletionGracePeriodSeconds", "0")
	s.patchAs(mergePatch, configMaps+"/held", `{"metadata":{"finalizers":["example.com/hold","example.com/more"]}}`).is(http.StatusUnprocessableEntity, "finalizers")
	s.patch(configMaps+"/held", `{"metadata":{"finalizers":null}}`)
	s.get(configMaps + "/held").is(http.StatusNotFound)

	s.create(pods, named("a")+podSpec("nodeName: somewhere", ""))
	s.remove(pods+"/a").has("metadata.deletionGracePeriodSeconds", "30")
	s.remove(pods+"/a?gracePeriodSeconds=60").has("metadata.deletionGracePeriodSeconds", "30")
	s.remove(pods+"/a?gracePeriodSeconds=10").has("metadata.deletionGracePeriodSeconds", "10")
	s.remove(pods + "/a?gracePeriodSeconds=0")
	s.get(pods + "/a").is(http.StatusNotFound)
}

func TestFieldValidation(t *testing.T) {
	s := start(t)
	const sloppy = `{"metadata":{"name":"a","colour":"red"},"data":{},"data":{},"extra":1}`
	asJSON := []string{"Content-Type", "application/json"}
	s.post(configMaps+"?fieldValidation=Strict", sloppy, asJSON...).is(http.StatusBadRequest, `unknown field \"metadata.colour\"`, `duplicate field \"data\"`, `unknown field \"extra\"`)
	contains(t, s.post(configMaps+"?dryRun=All", sloppy, asJSON...).is(http.StatusCreated).warnings(), "metadata.colour", "duplicate field", "extra")
	equal(t, s.post(configMaps+"?fieldValidation=Ignore", sloppy, asJSON...).is(http.StatusCreated).warnings(), "")
	s.post(configMaps+"?fieldValidation=Strict", named("b")+"data: {}\ndata: {}").is(http.StatusBadRequest, "already set")
	for _, mediaType := range []string{mergePatch, strategicPatch} {
		s.patchAs(mediaType, configMaps+"/a?fieldValidation=Strict", `{"extra":1}`).is(http.StatusUnprocessableEntity, "unknown field")
	}
}

func TestFormats(t *testing.T) {
	s := start(t)
	s.create(configMaps, "\ufeff---\r\nmetadata:\r\n  name: a\r\ndata:\r\n  key: |\r\n    line\r\n").has("data.key", "line\n")
	s.get(configMaps+"/a", "Accept", "application/yaml").is(http.StatusOK, "kind: ConfigMap\n")
	s.get(configMaps, "Accept", "application/yaml").is(http.StatusOK, "kind: ConfigMapList\n", "name: a\n")
	s.get(configMaps+"/a?pretty=true").is(http.StatusOK, "\n  \"kind\"")
	s.get(configMaps, "Accept", "text/html").is(http.StatusNotAcceptable)

	const table, metadata = "application/json;as=Table;g=meta.k8s.io;v=v1", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	s.get(configMaps+"/a", "Accept", table).has("columnDefinitions[*].name", "Name Data Age", "rows[0].cells[1]", "1", "rows[0].object.kind", "PartialObjectMetadata")
	s.get(configMaps+"/a?includeObject=Object", "Accept", table).has("rows[0].object.kind", "ConfigMap")
	s.get(configMaps+"/a", "Accept", metadata).has("kind", "PartialObjectMetadata", "data", "")
	s.get(configMaps, "Accept", metadata).is(http.StatusNotAcceptable)
	s.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "spec: {nonResourceAttributes: {path: /, verb: get}}", "Accept", table).is(http.StatusNotAcceptable)

	s.config.ContentType = runtime.ContentTypeProtobuf
	binary := s.typed().CoreV1().Secrets("default")
	changes, err := binary.Watch(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	_, err = binary.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, StringData: map[string]string{"key": "value"}}, metav1.CreateOptions{})
	harness.Check(t, err)
	list, err := binary.List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	equal(t, string(list.Items[0].Data["key"]), "value")
	change := <-changes.ResultChan()
	equal(t, change.Type, watch.Added)
	equal(t, string(change.Object.(*corev1.Secret).Data["key"]), "value")
}

func TestBadInputChangesNothing(t *testing.T) {
	s := start(t)
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		laughs += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for body, code := range map[string]int{
		"":                                   http.StatusUnprocessableEntity,
		"{":                                  http.StatusBadRequest,
		"[]":                                 http.StatusBadRequest,
		"kind: Pod\n" + named("a"):           http.StatusBadRequest,
		"apiVersion: apps/v1\n" + named("a"): http.StatusBadRequest,
		named("Capital"):                     http.StatusUnprocessableEntity,
		named("a") + "data: {key: 1}":        http.StatusBadRequest,
		named("a") + laughs:                  http.StatusBadRequest,
		named("a") + "x: " + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000): http.StatusBadRequest,
		named("a") + "x: " + strings.Repeat("y", 4<<20):                                http.StatusRequestEntityTooLarge,
	} {
		s.post(secrets, body).is(code, `"kind":"Status"`)
	}
	s.post(pods, named("a")+podSpec("", "args: ["+strings.Repeat("y", 2<<20)+"]")).is(http.StatusRequestEntityTooLarge)
	s.post(secrets, named("a"), "Content-Type", "text/plain").is(http.StatusUnsupportedMediaType)
	s.post("/api/v1/secrets", named("a")).is(http.StatusMethodNotAllowed)
	s.post(namespaces+"/absent/secrets", named("a")).is(http.StatusNotFound)
	for path, code := range map[string]int{
		secrets + "?labelSelector=a%20b": http.StatusBadRequest, secrets + "?fieldSelector=colour=red": http.StatusBadRequest,
		secrets + "?continue=nonsense": http.StatusBadRequest, secrets + "?limit=many": http.StatusBadRequest,
		secrets + "/a/nothing": http.StatusNotFound, "/apis/apps/v9": http.StatusNotFound, inDefault + "/nodes": http.StatusNotFound,
	} {
		s.get(path).is(code)
	}
	s.get(secrets).has("items", "[]")
}
