//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"skiff/internal/ranges"
	"skiff/master"
)

// concurrently returns the answers that have the code.
func concurrently(count, code int, request func(i int) reply) (matching []reply) {
	answers := make([]reply, count)
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() { answers[i] = request(i) })
	}
	group.Wait()
	for _, answer := range answers {
		if answer.code == code {
			matching = append(matching, answer)
		}
	}
	return matching
}

func TestQuotaIsExactUnderConcurrentCreates(t *testing.T) {
	s := start(t)
	s.create(quotas, named("a")+"spec: {hard: {pods: 10, requests.cpu: 4}}")
	made := concurrently(60, http.StatusCreated, func(int) reply {
		return s.post(pods, "metadata: {generateName: p-}\n"+podSpec("", "resources: {requests: {cpu: 100m}}"))
	})
	equal(t, len(made), 10)
	s.get(quotas+"/a").has("status.used.pods", "10", `status.used.requests\.cpu`, "1")
	s.remove(pods)
	s.await(quotas+"/a", "status.used.pods", "0")
	s.post(pods, named("a")+podSpec("", "")).is(http.StatusForbidden, "must specify requests.cpu for: main")
	s.post(pods, named("a")+podSpec("", "resources: {requests: {cpu: 5}}")).is(http.StatusForbidden, "exceeded quota: a, requested: requests.cpu=5")
}

func TestQuotaFollowsEachKind(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	s.await(configMaps+"/kube-root-ca.crt", "kind", "ConfigMap")
	const resources = "resources: {requests: {memory: 1Mi, ephemeral-storage: 2Mi}, limits: {example.com/card: 3}}"
	for _, kind := range []struct{ path, body, counter, without, with string }{
		{configMaps, named("a"), "configmaps", "1", "2"},
		{secrets, named("a"), "secrets", "0", "1"},
		{quotas, named("a"), "resourcequotas", "1", "2"},
		{services, named("a") + "spec: {type: NodePort, ports: [{port: 80}]}", "services.nodeports", "0", "1"},
		{services, named("a") + "spec: {ports: [{port: 80}]}", "services", "1", "2"},
		{controllers, replicationController("a", 0), "replicationcontrollers", "0", "1"},
		{replicaSets, workload("a", 0, ""), "count/replicasets.apps", "0", "1"},
		{widgets("v1"), widget("v1", "a", ""), "count/widgets.example.com", "0", "1"},
		{pods, named("a") + podSpec("", resources), "ephemeral-storage", "0", "2Mi"},
		{pods, named("a") + podSpec("", resources), "requests.example.com/card", "0", "3"},
	} {
		used := "status.used." + strings.ReplaceAll(kind.counter, ".", `\.`)
		s.create(quotas, named("limit")+"spec: {hard: {"+kind.counter+": "+kind.with+"}}")
		s.await(quotas+"/limit", used, kind.without)
		s.create(kind.path, kind.body)
		s.get(quotas+"/limit").has(used, kind.with)
		s.post(kind.path, strings.Replace(kind.body, "name: a}", "name: b}", 1)).is(http.StatusForbidden, "exceeded quota")
		s.remove(kind.path + "/a")
		s.await(quotas+"/limit", used, kind.without)
		s.remove(quotas + "/limit")
	}
}

func TestQuotaScopesAndStatus(t *testing.T) {
	s := start(t)
	for _, scope := range []string{"BestEffort", "NotBestEffort", "Terminating", "NotTerminating"} {
		s.create(quotas, named(strings.ToLower(scope))+"spec: {hard: {pods: 5}, scopes: ["+scope+"]}")
	}
	const counts = "items[*].status.used.pods" // besteffort, notbesteffort, notterminating, terminating
	s.create(pods, named("plain")+podSpec("", ""))
	s.await(quotas, counts, "1 0 1 0")
	s.create(pods, named("brief")+podSpec("activeDeadlineSeconds: 9", "resources: {requests: {cpu: 1}}"))
	s.await(quotas, counts, "1 1 1 1")
	s.patch(pods+"/plain/status", `{"status":{"phase":"Succeeded"}}`)
	s.await(quotas, counts, "0 1 0 1")

	s.patch(quotas+"/besteffort", `{"spec":{"hard":{"pods":"7"}}}`)
	s.await(quotas+"/besteffort/status", "status.hard.pods", "7")
	s.patch(quotas+"/besteffort/status", `{"spec":{"hard":{"pods":"1"}},"status":{"hard":{"pods":"2"}}}`).has("spec.hard.pods", "7", "status.hard.pods", "2")
	s.await(quotas+"/besteffort/status", "status.hard.pods", "7")
}

func TestPodsAreCompletedFromTheCluster(t *testing.T) {
	s := start(t)
	s.create(inDefault+"/limitranges", named("a")+"spec: {limits: [{type: Container, default: {cpu: 200m}, defaultRequest: {cpu: 100m}, min: {cpu: 50m}, max: {cpu: 1}}]}")
	s.create("/apis/scheduling.k8s.io/v1/priorityclasses", named("usual")+"value: 7\nglobalDefault: true")
	s.create("/apis/node.k8s.io/v1/runtimeclasses", named("boxed")+"handler: box\noverhead: {podFixed: {cpu: 10m}}\nscheduling: {nodeSelector: {box: present}}")
	s.create(pods, named("a")+podSpec("runtimeClassName: boxed", "")).has(
		"spec.containers[0].resources", `{"limits":{"cpu":"200m"},"requests":{"cpu":"100m"}}`, "status.qosClass", "Burstable",
		"spec.priority", "7", "spec.priorityClassName", "usual", "spec.overhead.cpu", "10m", "spec.nodeSelector.box", "present",
		"spec.tolerations[*].tolerationSeconds", "300 300", "spec.serviceAccountName", "default")
	for _, refused := range [][3]string{
		{"", "resources: {limits: {cpu: 2}}", "maximum cpu usage per Container is 1, but limit is 2"},
		{"", "resources: {requests: {cpu: 1m}}", "minimum cpu usage"},
		{"priorityClassName: absent", "", "no PriorityClass"}, {"priority: 9", "", "must not be provided"}, {"runtimeClassName: absent", "", "not found"},
	} {
		s.post(pods, named("b")+podSpec(refused[0], refused[1])).is(http.StatusForbidden, refused[2])
	}
	s.post("/apis/scheduling.k8s.io/v1/priorityclasses", named("second")+"value: 1\nglobalDefault: true").is(http.StatusForbidden, "Only one default")
}

func TestDefaultClasses(t *testing.T) {
	s := start(t)
	s.create("/apis/storage.k8s.io/v1/storageclasses", `metadata: {name: disks, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}`+"\nprovisioner: example.com/disk")
	s.create("/apis/networking.k8s.io/v1/ingressclasses", `metadata: {name: doors, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}`+"\nspec: {controller: example.com/door}")
	s.create("/apis/networking.k8s.io/v1/namespaces/default/ingresses", named("a")+"spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}").has("spec.ingressClassName", "doors")
	s.create(claims, named("a")+"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}").has("spec.storageClassName", "disks")

	s.create(pods, named("user")+podSpec("nodeName: somewhere, volumes: [{name: a, persistentVolumeClaim: {claimName: a}}]", ""))
	s.remove(claims+"/a").has("metadata.finalizers[0]", "kubernetes.io/pvc-protection")
	s.remove(pods + "/user?gracePeriodSeconds=0")
	s.awaitGone(claims + "/a")
}

func TestServiceAddressesAreNeverShared(t *testing.T) {
	t.Parallel()
	s := launch(t, master.Config{DataDir: t.TempDir(), ServiceRange: ranges.Prefixes{netip.MustParsePrefix("10.9.0.0/27")}})
	s.get(services+"/kubernetes").has("spec.clusterIP", "10.9.0.1")
	made := concurrently(40, http.StatusCreated, func(i int) reply {
		return s.post(services, named(fmt.Sprint("s", i))+"spec: {type: NodePort, ports: [{port: 80}]}")
	})
	taken := map[string]bool{}
	for _, service := range made {
		taken[service.at("spec.clusterIP")], taken[service.at("spec.ports[0].nodePort")] = true, true
	}
	const free = 32 - 2 - 2 // less the range's ends, the API and DNS
	equal(t, len(made), free)
	equal(t, len(taken), 2*free)

	name, address := made[0].at("metadata.name"), made[0].at("spec.clusterIP")
	again := named("again") + "spec: {clusterIP: " + address + ", ports: [{port: 80}]}"
	s.post(services, again).is(http.StatusUnprocessableEntity, "already allocated")
	s.post(services, strings.Replace(again, address, "10.8.0.1", 1)).is(http.StatusUnprocessableEntity, "not in the valid range")
	s.put(services+"/"+name, named(name)+"spec: {type: NodePort, ports: [{port: 81}]}").has("spec.clusterIP", address, "spec.ports[0].nodePort", made[0].at("spec.ports[0].nodePort"))
	s.remove(services + "/" + name)
	s.create(services, again)
}
