//go:build e2e

package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	mutators   = admissions + "/mutatingwebhookconfigurations"
	validators = admissions + "/validatingwebhookconfigurations"
	dryRun     = "?dryRun=All"
)

var webhookPatches = map[string]string{
	"/first":   `[{"op":"add","path":"/data","value":{"first":"added"}}]`,
	"/second":  `[{"op":"copy","from":"/data/first","path":"/data/second"}]`,
	"/sidecar": `[{"op":"add","path":"/spec/initContainers","value":[{"name":"added","image":"a"}]}]`,
	"/label":   `[{"op":"add","path":"/metadata/labels","value":{"mutated":"yes"}}]`,
}

// admit patches by its path. /deny refuses, /picky refuses what says "bad", and /hang never answers.
func admit(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	_ = json.NewDecoder(r.Body).Decode(&review)
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Warnings: []string{"seen " + review.Request.UserInfo.Username}}
	switch path := r.URL.Path; {
	case path == "/hang":
		<-r.Context().Done()
	case path == "/deny", path == "/picky" && bytes.Contains(review.Request.Object.Raw, []byte(`"bad"`)):
		review.Response.Allowed, review.Response.Result = false, &metav1.Status{Message: "refused " + string(review.Request.Operation)}
	case webhookPatches[path] != "":
		review.Response.Patch, review.Response.PatchType = []byte(webhookPatches[path]), new(admissionv1.PatchTypeJSONPatch)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func (b backend) webhook(path, operations, resources, more string) string {
	return fmt.Sprintf(`{name: %s.example.com, sideEffects: None, admissionReviewVersions: [v1], %s,
 rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [%s], resources: [%s]}], %s}`,
		path, strings.Replace(b.clientConfig(), "service: {", "service: {path: /"+path+", ", 1), operations, resources, more)
}

func configuration(name string, webhooks ...string) string {
	return labelled(name, "set: one") + "webhooks: [" + strings.Join(webhooks, ",") + "]"
}

func startWithWebhooks(t *testing.T) (*server, backend) {
	s := start(t)
	return s, s.backend("hooks", http.HandlerFunc(admit))
}

func TestMutatingWebhooks(t *testing.T) {
	s, b := startWithWebhooks(t)
	const skip = `matchConditions: [{name: skip, expression: "object.metadata.name != 'skip-me'"}]`
	s.create(mutators, configuration("a", b.webhook("first", "CREATE", "configmaps", skip), b.webhook("second", "CREATE", "configmaps", skip), b.webhook("sidecar", "CREATE", "pods", "")))
	try := func() reply { return s.post(configMaps+dryRun, named("a")) }
	contains(t, s.awaitAnswer(http.StatusCreated, `"second":"added"`, try).warnings(), "seen skiff-admin")
	s.create(configMaps, named("skip-me")).has("data", "")
	s.create(pods, named("a")+podSpec("", "")).has("spec.initContainers[0].terminationMessagePolicy", "File", "spec.initContainers[0].volumeMounts[0].readOnly", "true")

	s.put(mutators+"/a", strings.Replace(s.get(mutators+"/a").body, "skip-me", "a", 2)).is(http.StatusOK, "!= 'a'")
	s.awaitAnswer(http.StatusCreated, `"creationTimestamp"`, try)
	s.awaitAnswer(http.StatusCreated, `"second":"added"`, func() reply { return s.post(configMaps+dryRun, named("b")) })
	s.remove(mutators + "?labelSelector=set")
	s.create(configMaps, named("b")).has("data", "")
	for _, path := range []string{mutators, validators} {
		s.post(path, configuration("a", b.webhook("first", "CREATE", "pods", `matchConditions: [{name: a, expression: "..."}]`))).is(http.StatusUnprocessableEntity, "compilation failed")
	}
}

func TestWebhooksOnCustomResources(t *testing.T) {
	s, b := startWithWebhooks(t)
	storeAs := func(stored string) {
		const schema = "schema: {openAPIV3Schema: {type: object, properties: {note: {type: string}, data: {type: object, properties: {first: {type: string}}}}}}"
		s.define(widgetDefinition(widgetVersion("v1", stored == "v1", schema) + "," + widgetVersion("v2", stored == "v2", schema)))
	}
	storeAs("v1")
	onlyV1 := strings.NewReplacer(`apiVersions: ["*"]`, "apiVersions: [v1]").Replace
	s.create(mutators, onlyV1(configuration("a", b.webhook("first", "CREATE, UPDATE", "widgets", ""), b.webhook("second", "CREATE, UPDATE", "widgets", ""))))
	s.awaitAnswer(http.StatusCreated, "added", func() reply { return s.post(widgets("v1")+dryRun, widget("v1", "a", "")) })
	s.create(widgets("v1"), widget("v1", "a", "")).has("data", `{"first":"added"}`)
	storeAs("v2")
	s.patch(widgets("v2")+"/a", `{"note":"new","data":null}`).has("apiVersion", "example.com/v2", "note", "new", "data", `{"first":"added"}`)

	s.create(validators, configuration("a", b.webhook("deny", `"*"`, "widgets, customresourcedefinitions", "")))
	s.awaitAnswer(http.StatusBadRequest, "refused CREATE", func() reply { return s.post(widgets("v1")+dryRun, widget("v1", "b", "")) })
	s.patchAs(mergePatch, widgets("v1")+"/a", `{"note":"newer"}`).is(http.StatusBadRequest, "refused UPDATE")
	s.send(http.MethodDelete, widgets("v1")+"/a", "").is(http.StatusBadRequest, "refused DELETE")
	s.post(definitions, definitionOf("Gadget", "example.com", widgetVersion("v1", true, openSchema), "")).is(http.StatusBadRequest, "refused CREATE")
}

func TestValidatingWebhooks(t *testing.T) {
	s, b := startWithWebhooks(t)
	s.create(pods, named("a")+podSpec("nodeName: somewhere", ""))
	s.create(validators, configuration("a", b.webhook("deny", "CONNECT", "pods/attach", ""),
		b.webhook("picky", "CREATE, UPDATE", "configmaps, pods", "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}")))
	bad := func() reply { return s.post(configMaps+dryRun, named("bad")) }
	s.awaitAnswer(http.StatusBadRequest, "refused CREATE", bad)
	s.post(pods, named("bad")+podSpec("", "")).is(http.StatusBadRequest, "refused CREATE")
	s.create(namespaces+"/kube-system/configmaps", named("bad"))
	s.create(configMaps, named("good"))
	s.put(configMaps+"/good", named("good")+"data: {key: bad}").is(http.StatusBadRequest, "refused UPDATE")
	s.post(pods+"/a/attach?stdout=true", "").is(http.StatusBadRequest, "refused CONNECT")

	s.patchAs(jsonPatch, validators+"/a", `[{"op":"replace","path":"/webhooks/1/rules/0/operations","value":["UPDATE"]}]`).is(http.StatusOK)
	s.awaitAnswer(http.StatusCreated, "", bad)
	s.remove(validators + "?labelSelector=set")
	s.patch(configMaps+"/good", `{"data":{"key":"bad"}}`)
}

func TestFailingWebhooks(t *testing.T) {
	s, b := startWithWebhooks(t)
	untrusted := b
	untrusted.caBundle = `""`
	s.create(validators, configuration("a", b.webhook("hang", "CREATE", "secrets", "timeoutSeconds: 1"), untrusted.webhook("picky", "CREATE", "podtemplates, serviceaccounts", "")))
	s.create(validators, configuration("b", b.webhook("hang", "CREATE", "configmaps", "timeoutSeconds: 1, failurePolicy: Ignore")))
	s.awaitAnswer(http.StatusInternalServerError, "hang.example.com", func() reply { return s.post(secrets+dryRun, named("a")) })
	s.post(inDefault+"/serviceaccounts", named("a")).is(http.StatusInternalServerError, "certificate")
	s.create(configMaps, named("a"))
}

func TestWebhooksCannotLockOutTheirRemoval(t *testing.T) {
	s, b := startWithWebhooks(t)
	s.create(mutators, configuration("a", b.webhook("label", `"*"`, `"*"`, "")))
	s.create(validators, configuration("a", b.webhook("deny", `"*"`, `"*"`, "")))
	s.awaitAnswer(http.StatusBadRequest, "refused", func() reply { return s.post(secrets+dryRun, named("a")) })
	s.create(mutators, named("b")).has("metadata.labels", "")
	s.remove(mutators + "/a")
	s.remove(validators + "/a")
	s.create(secrets, named("a"))
}

const onDeployments = "matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]}"

func TestValidatingPolicies(t *testing.T) {
	s := start(t)
	s.create(configMaps, named("limits")+`data: {least: "2"}`)
	s.create(admissions+"/validatingadmissionpolicies", named("a")+"spec: {"+onDeployments+`, paramKind: {apiVersion: v1, kind: ConfigMap},
 variables: [{name: replicas, expression: object.spec.replicas}], validations: [{expression: "variables.replicas >= int(params.data.least)", message: too few}]}`)
	s.create(admissions+"/validatingadmissionpolicybindings", named("a")+"spec: {policyName: a, validationActions: [Deny], paramRef: {name: limits, namespace: default, parameterNotFoundAction: Deny}}")
	s.awaitAnswer(http.StatusUnprocessableEntity, "too few", func() reply { return s.post(deployments+dryRun, workload("a", 1, "")) })
	s.create(deployments, workload("a", 2, ""))
}

func TestMutatingPolicies(t *testing.T) {
	s := start(t)
	s.create(admissions+"/mutatingadmissionpolicies", named("a")+"spec: {"+onDeployments+`, reinvocationPolicy: Never, mutations: [
 {patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{annotations: {'seen': 'yes'}}}"}},
 {patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'replace', path: '/spec/replicas', value: 3}]"}}]}`)
	s.create(admissions+"/mutatingadmissionpolicybindings", named("a")+"spec: {policyName: a}")
	s.awaitAnswer(http.StatusCreated, `"seen":"yes"`, func() reply { return s.post(deployments+dryRun, workload("a", 1, "")) }).has("spec.replicas", "3")
}
