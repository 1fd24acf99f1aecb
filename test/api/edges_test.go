//go:build e2e

package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	admissionv1 "k8s.io/api/admission/v1"

	"skiff/internal/pki"
)

const acceptTable = "application/json;as=Table;g=meta.k8s.io;v=v1"

func TestRightsInOneNamespaceReachNoOther(t *testing.T) {
	s := start(t)
	s.create(namespaces, named("other"))
	s.create(rbac+"/namespaces/default/rolebindings", binding("owner", "ClusterRole", "cluster-admin", "owner"))
	owner := s.as(pki.Identity{User: "owner"})
	owner.get(inDefault).is(http.StatusOK)
	const nested = inDefault + "/namespaces"
	for _, refused := range []reply{
		owner.get(nested), owner.get(nested + "/other"), owner.post(nested, named("new")), owner.send(http.MethodDelete, nested+"/other", ""),
		owner.patchAs(mergePatch, nested+"/other", "{}"), owner.put(nested+"/other/finalize", named("other")),
	} {
		refused.is(http.StatusNotFound)
	}
	s.get(namespaces+"/other").has("status.phase", "Active")
}

func TestBookmarksInATableOfAnyKind(t *testing.T) {
	s := start(t)
	for _, path := range []string{deployments, replicaSets, controllers, pods, "/apis/batch/v1/jobs", "/apis/batch/v1/cronjobs", "/apis/apps/v1/statefulsets"} {
		s.watch(path+"?allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan", "Accept", acceptTable).next().
			has("type", "BOOKMARK", "object.rows[0].object.metadata.annotations", `{"k8s.io/initial-events-end":"true"}`)
	}
	s.create(deployments, workload("a", 3, "paused: true"))
	s.get(deployments+"/a/scale", "Accept", acceptTable).has("columnDefinitions[*].name", "Name Desired Available Age", "rows[0].cells[1]", "3")
}

func TestSmallRequestsCannotGrowWithoutLimit(t *testing.T) {
	s := start(t)
	s.create(configMaps, named("a")+"data: {a: &text some, b: *text}").has("data.b", "some")
	repeated := named("b") + "x: &long " + strings.Repeat("y", 100<<10) + "\ny: [" + strings.Repeat("*long, ", 50) + "]"
	s.post(configMaps, repeated).is(http.StatusBadRequest, "aliases")
	s.patchAs(applyPatch, configMaps+"/b?fieldManager=a", repeated).is(http.StatusBadRequest, "aliases")

	warned := s.create(configMaps, fmt.Sprintf(`{"metadata":{"name":"c"}, ? %q : 1}`, strings.Repeat("y", 100<<10))).warnings()
	contains(t, warned, "unknown field")
	equal(t, len(warned) < 5000, true)

	s.create(rbac+"/namespaces/default/rolebindings", binding("owner", "ClusterRole", "admin", "owner"))
	many := "[" + strings.Repeat("a, ", 60) + "]"
	s.as(pki.Identity{User: "owner"}).post(rbac+"/namespaces/default/roles", named("a")+fmt.Sprintf("rules: [{verbs: %s, apiGroups: %[1]s, resources: %[1]s}]", many)).
		is(http.StatusForbidden, "100000 permissions")
}

func TestMalformedDeletionsDeleteNothing(t *testing.T) {
	s := start(t)
	s.create(pods, named("a")+podSpec("", ""))
	s.post(pods+"/a/eviction", named("a")+"deleteOptions: {dryRun: [all]}").is(http.StatusUnprocessableEntity, "dryRun")
	s.send(http.MethodDelete, pods+"/a", "apiVersion: v1\nkind: Pod").is(http.StatusBadRequest, "DeleteOptions")
	s.send(http.MethodDelete, "/api/v1/watch/namespaces/default/pods/a?timeoutSeconds=1", "").is(http.StatusMethodNotAllowed)
	s.get(pods + "/a").is(http.StatusOK)
}

func TestOddRequestsGetUpstreamsCodes(t *testing.T) {
	s := start(t)
	const serviceAccounts = inDefault + "/serviceaccounts"
	s.create(serviceAccounts, named("a"))
	s.get(serviceAccounts + "/a%25b").is(http.StatusBadRequest)
	s.patchAs(mergePatch, serviceAccounts+"/a", `{"kind":"Secret"}`).is(http.StatusUnprocessableEntity)
	s.create(deployments, workload("a", 0, ""))
	s.patchAs(mergePatch, deployments+"/a/scale", `{"metadata":{"uid":"other"},"spec":{"replicas":1}}`).is(http.StatusConflict)
	s.create(inDefault+"/events", named("a")+"involvedObject: {namespace: default}")
	s.remove(inDefault+"/events/a?propagationPolicy=Orphan").has("status", "Success")
	s.create(pods, named("a")+podSpec("nodeName: a", ""))
	s.post(pods+"/a/portforward?ports=x", "").is(http.StatusBadRequest, "ports")
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	s.remove(widgetsDefinition).has("metadata.generation", "1", "metadata.deletionGracePeriodSeconds", "")
	s.post(serviceAccounts+"/a/token", named("b")).is(http.StatusUnprocessableEntity, "metadata.name")
}

func TestRepeatedOwnersAreDropped(t *testing.T) {
	s := start(t)
	owner := fmt.Sprintf(`{"apiVersion":"v1","kind":"Secret","name":"a","controller":true,"uid":%q}`, s.create(secrets, named("a")).at("metadata.uid"))
	twice := `{"metadata":{"name":"b","ownerReferences":[` + owner + "," + owner + "]}}"
	made := s.create(secrets, twice).has("metadata.ownerReferences[*].name", "a")
	contains(t, made.warnings(), "duplicate")
	s.patch(secrets+"/b", twice).has("metadata.resourceVersion", made.version())
}

func TestScalingACustomResourceThatHasNoCount(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, `subresources: {scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}},
		schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {count: {type: integer}, colour: {type: string, default: red}}}}}}`)))
	path := widgets("v1") + "/a"
	s.create(widgets("v1"), widget("v1", "a", ""))
	s.get(path+"/scale").is(http.StatusInternalServerError, "does not exist")
	s.patchAs(mergePatch, path+"/scale", "{}").is(http.StatusBadRequest, "cannot be empty")
	s.patch(path+"/scale", `{"spec":{"replicas":0}}`)
	s.get(path).has("spec.count", "0", "spec.colour", "red")
}

func TestAdmissionSeesTheOptionsOfItsOperation(t *testing.T) {
	s := start(t)
	s.create(admissions+"/validatingadmissionpolicies", named("a")+`spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [secrets]}]},
  validations: [{expression: "false", messageExpression: "string(request.options.kind)"}]}`)
	s.create(admissions+"/validatingadmissionpolicybindings", named("a")+"spec: {policyName: a, validationActions: [Deny], matchResources: {objectSelector: {matchLabels: {a: b}}}}")
	s.awaitAnswer(http.StatusUnprocessableEntity, "CreateOptions", func() reply {
		return s.patchAs(applyPatch, secrets+"/a?fieldManager=a&dryRun=All", "apiVersion: v1\nkind: Secret\n"+labelled("a", "a: b"))
	})
	s.create(secrets, named("a"))
	s.patchAs(mergePatch, secrets+"/a", `{"metadata":{"labels":{"a":"b"}}}`).is(http.StatusUnprocessableEntity, "UpdateOptions")
}

func TestAggregatedVersionsRedirectsAndTimeouts(t *testing.T) {
	s := start(t)
	const service, group = "/apis/apiregistration.k8s.io/v1/apiservices", "/apis/echo.example.com/v1"
	b := s.backend("echo", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case group + "/echoes/hang":
			<-r.Context().Done()
		case group + "/echoes/away":
			http.Redirect(w, r, "/version", http.StatusFound)
		default:
			echo(w, r)
		}
	}))
	s.create(service, named("v1.echo.example.com")+"spec: {group: echo.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 2, service: {namespace: default, name: echo}, caBundle: "+b.caBundle+"}")
	s.await(service+"/v1.echo.example.com", "status.conditions[0].status", "True")
	s.create(service, named("v2.echo.example.com")+"spec: {group: echo.example.com, version: v2, groupPriorityMinimum: 100, versionPriority: 1, service: {namespace: default, name: none}}")
	s.await("/apis/echo.example.com", "versions[*].version", "v1 v2")
	s.get(group + "/echoes/away").is(http.StatusBadGateway)
	s.get(group + "/echoes/hang?timeout=100ms").is(http.StatusGatewayTimeout)
}

func TestProtobufNestsNoDeeperThanJSON(t *testing.T) {
	s := start(t)
	const not = 28 // the field of a schema that holds another
	var message []byte
	for _, number := range append(slices.Repeat([]protowire.Number{not}, 10_001), 1, 4, 7, 2, 2) {
		message = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), message)
	}
	s.post(definitions, "k8s\x00"+string(message), "Content-Type", "application/vnd.kubernetes.protobuf").is(http.StatusBadRequest, "depth")
}

func TestWebhookCannotChangeTheKind(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	b := s.backend("hooks", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{
				UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op":"replace","path":"/kind","value":"Other"}]`),
			}
			_ = json.NewEncoder(w).Encode(review)
		}
	}))
	s.create(admissions+"/mutatingwebhookconfigurations", named("a")+`webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], `+b.clientConfig()+`,
  rules: [{apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [widgets]}]}]`)
	s.awaitAnswer(http.StatusInternalServerError, "changed the kind", func() reply { return s.post(widgets("v1")+dryRun, widget("v1", "a", "")) })
}

func TestAccountCanRestrictItsPodsSecrets(t *testing.T) {
	s := start(t)
	s.create(inDefault+"/serviceaccounts", `metadata: {name: strict, annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}`+"\nsecrets: [{name: own}]")
	const account = "serviceAccountName: strict, "
	for _, spec := range []string{
		podSpec(account+"volumes: [{name: a, secret: {secretName: other}}]", ""), podSpec(account+"imagePullSecrets: [{name: other}]", ""),
		podSpec(account, "envFrom: [{secretRef: {name: other}}]"), podSpec(account, "env: [{name: A, valueFrom: {secretKeyRef: {name: other, key: a}}}]"),
	} {
		s.post(pods, named("a")+spec).is(http.StatusForbidden, "does not reference")
	}
	s.create(pods, named("a")+podSpec(account, "envFrom: [{secretRef: {name: own}}]"))
	s.patchAs(mergePatch, pods+"/a/ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"b","image":"b","envFrom":[{"secretRef":{"name":"other"}}]}]}}`).is(http.StatusForbidden, "does not reference")
	s.post(pods, "metadata: {name: b, annotations: {kubernetes.io/config.mirror: a}}\n"+
		podSpec("nodeName: a, volumes: [{name: a, projected: {sources: [{serviceAccountToken: {path: a}}]}}]", "")).is(http.StatusForbidden, "mirror")
}

func TestPodLevelRequestsCountLimitRangeDefaults(t *testing.T) {
	s := start(t)
	s.create(inDefault+"/limitranges", named("a")+"spec: {limits: [{type: Container, defaultRequest: {cpu: 2}}]}")
	s.create(pods, named("a")+podSpec("resources: {limits: {memory: 1Gi}}", "")).has("spec.resources.requests.cpu", "2")
}

func TestAlphaFieldsThatNodesHonourAreKeptAndChecked(t *testing.T) {
	s := start(t)
	const volumes = "volumes: [{name: a, emptyDir: {mode: 448}}, {name: b, secret: {secretName: b, defaultUser: 7, items: [{key: k, path: k, user: 8}]}}]"
	const container = "volumeMounts: [{name: a, mountPath: /a, bindMountOptions: [noexec]}], lifecycle: {stopSignal: SIGRTMIN+3}, " +
		"livenessProbe: {grpc: {port: 1, mode: TLS}}, readinessProbe: {httpGet: {port: 1, protocol: HTTP2}}"
	body := named("a") + podSpec(volumes, container)
	for good, bad := range map[string]string{"448": "4096", "defaultUser: 7": "defaultUser: -1", "user: 8": "user: -1", "noexec": "suid", "RTMIN+3": "RTMIN+16", "TLS": "tls", "HTTP2": "HTTP3"} {
		s.post(pods, strings.Replace(body, good, bad, 1)).is(http.StatusUnprocessableEntity)
	}
	s.create(pods, body).is(http.StatusCreated, `"mode":448`, `"defaultUser":7`, `"user":8`, "noexec", "SIGRTMIN+3", `"TLS"`, "HTTP2")
}
