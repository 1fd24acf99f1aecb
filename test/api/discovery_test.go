//go:build e2e

package api

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/discovery"

	"skiff/master"
	"skiff/test/harness"
)

const aggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

func TestBothKindsOfDiscoveryAgree(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	listing := func(legacy bool) string {
		client := discovery.NewDiscoveryClientForConfigOrDie(s.config)
		client.UseLegacyDiscovery = legacy
		groups, lists, err := client.ServerGroupsAndResources()
		harness.Check(t, err)
		var lines []string
		for _, group := range groups {
			equal(t, group.PreferredVersion, group.Versions[0])
		}
		for _, list := range lists {
			for _, resource := range list.APIResources {
				lines = append(lines, list.GroupVersion+" "+resource.Name+" "+resource.Kind)
			}
		}
		return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
	}
	equal(t, listing(true), listing(false))
	contains(t, listing(false), "v1 pods/exec PodExecOptions", "apps/v1 deployments/scale Scale", "example.com/v1 widgets Widget",
		"apiextensions.k8s.io/v1 customresourcedefinitions ", "autoscaling/v1 horizontalpodautoscalers ")
	s.get("/apis/autoscaling").has("preferredVersion.version", "v2")

	whole := s.get("/apis", "Accept", aggregatedDiscovery).is(http.StatusOK, `"resource":"widgets"`, `"resource":"deployments"`)
	s.get("/apis", "Accept", aggregatedDiscovery, "If-None-Match", whole.header.Get("ETag")).is(http.StatusNotModified)
	s.get("/api", "Accept", aggregatedDiscovery).is(http.StatusOK, `"resource":"namespaces"`)
}

func TestOpenAPI(t *testing.T) {
	s := start(t)
	client := discovery.NewDiscoveryClientForConfigOrDie(s.config)
	older, err := client.OpenAPISchema()
	harness.Check(t, err)
	contains(t, older.String(), "io.k8s.api.apps.v1.Deployment", "x-kubernetes-patch-merge-key")
	documents, err := client.OpenAPIV3().Paths()
	harness.Check(t, err)
	for path, document := range documents {
		text, err := document.Schema("application/json")
		harness.Check(t, err)
		for _, reference := range strings.Split(string(text), `"$ref":"`)[1:] {
			name, _, _ := strings.Cut(strings.TrimPrefix(reference, "#/components/schemas/"), `"`)
			if !strings.Contains(string(text), `"`+name+`":{`) {
				t.Fatalf("%s refers to %s, which it lacks", path, name)
			}
		}
	}
	s.get("/openapi/v3/apis/apps/v1").is(http.StatusOK, `"x-kubernetes-patch-strategy":"merge"`, "patchAppsV1NamespacedDeployment", "Number of desired pods")
}

func TestHealthVersionAndMetrics(t *testing.T) {
	s := start(t)
	anyone := s.withToken("")
	for _, path := range []string{"/healthz", "/livez", "/readyz"} {
		equal(t, anyone.get(path).is(http.StatusOK).body, "ok")
	}
	s.get("/readyz?verbose").is(http.StatusOK, "[+]etcd ok", "readyz check passed")
	s.get("/api/v1/componentstatuses").has("items[*].metadata.name", "etcd-0 controller-manager scheduler", "items[*].conditions[0].status", "True True True")
	anyone.get("/version").has("major", "1", "minor", "37")
	s.create(secrets, named("a"))
	anyone.get("/metrics").is(http.StatusForbidden)
	s.awaitAnswer(http.StatusOK, `apiserver_request_total{code="201",group="",resource="secrets",subresource="",verb="POST",version="v1"} 1`, func() reply {
		return s.get("/metrics").is(http.StatusOK, `apiserver_storage_objects{resource="secrets"} 1`)
	})
}

func TestBareAPIServer(t *testing.T) {
	t.Parallel()
	s := launch(t, master.Config{DataDir: t.TempDir(), Disable: []master.Part{master.Controllers, master.Scheduler}})
	s.create(deployments, workload("a", 1, ""))
	s.create(pods, named("a")+podSpec("", "")).has("spec.volumes", "")
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	s.get(replicaSets).has("items", "[]")
	s.get("/api/v1/services").has("items[*].metadata.name", "kubernetes")
	s.get(pods+"/a").has("status.conditions", "")
}

func TestRuntimeConfig(t *testing.T) {
	s := start(t)
	s.create("/apis/batch/v1/namespaces/default/jobs", named("kept")+"spec: {template: {"+strings.TrimSpace(podSpec("restartPolicy: Never", ""))+"}}")
	s.settings.RuntimeConfig = map[string]bool{"batch/v1": false, "apps/v1": false, "apps/v1/deployments": true}
	s = s.restart()
	s.get("/apis/batch/v1").is(http.StatusNotFound)
	s.get(replicaSets).is(http.StatusNotFound)
	s.get(deployments).is(http.StatusOK)
	s.settings.RuntimeConfig = nil
	s.restart().get("/apis/batch/v1/jobs").has("items[*].metadata.name", "kept")

	err := master.Run(t.Context(), master.Config{DataDir: t.TempDir(), RuntimeConfig: map[string]bool{"batch/v7": false}})
	contains(t, err.Error(), `"batch/v7"`)
}
