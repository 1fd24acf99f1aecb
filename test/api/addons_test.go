//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"skiff/master"
	"skiff/test/harness"
)

func (s *server) addon(name string) string {
	return filepath.Join(s.settings.DataDir, master.AddonsFolder, name)
}

func (s *server) writeAddon(name string, documents ...string) {
	s.t.Helper()
	harness.Check(s.t, os.MkdirAll(filepath.Dir(s.addon(name)), 0o700))
	harness.Check(s.t, os.WriteFile(s.addon(name), []byte(strings.Join(documents, "\n---\n")), 0o600))
}

func core(kind, body string) string { return "apiVersion: v1\nkind: " + kind + "\n" + body }

func setting(name, value string) string {
	return core("ConfigMap", named(name)+"data: {value: "+value+"}")
}

func TestAddonsAreAppliedKeptAndPruned(t *testing.T) {
	s := start(t)
	s.create(configMaps, named("earlier")+"data: {own: kept}")
	s.writeAddon("app/all.yaml", setting("a", "one"), setting("b", "one"), setting("earlier", "one"), "apiVersion: apps/v1\nkind: Deployment\n"+workload("a", 1, ""))
	s.awaitCount(pods, 1)
	s.await(configMaps+"/earlier", "data", `{"own":"kept","value":"one"}`)

	s.patch(configMaps+"/a", `{"data":{"value":"changed"}}`)
	s.await(configMaps+"/a", "data.value", "one")
	s.remove(configMaps + "/a")
	marked := s.await(configMaps+"/a", "data.value", "one")
	s.create(configMaps, "metadata: {name: copy, annotations: "+marked.at("metadata.annotations")+"}")

	// One object moves to another file, and the rest go while the master is stopped.
	moved := s.get(configMaps + "/b").at("metadata.uid")
	s.stop()
	s.writeAddon("b.yml", setting("b", "two"))
	harness.Check(t, os.RemoveAll(s.addon("app")))
	s = s.restart()
	s.await(configMaps, "items[*].metadata.name", "b copy earlier kube-root-ca.crt")
	s.awaitCount(pods, 0)
	s.get(configMaps+"/b").has("data.value", "two", "metadata.uid", moved)
	s.awaitEvent("kube-system", "AddonPruned", "configmaps/default/a")
}

func TestAddonsAsPeopleSaveThem(t *testing.T) {
	s := start(t)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(setting("wide", "é"))
	harness.Check(t, err)
	s.writeAddon("wide.yaml", wide)
	s.writeAddon("windows.YAML", "\ufeff"+strings.ReplaceAll("---\n# nothing\n---\n"+setting("windows", "é")+"\n---\n", "\n", "\r\n"))
	s.writeAddon("list.json", `{"apiVersion":"v1","kind":"List","items":[{"apiVersion":"v1","kind":"ConfigMap",
		"metadata":{"name":"saved","uid":"1","resourceVersion":"5","creationTimestamp":"2020-01-01T00:00:00Z","annotations":null},"data":{"value":"é"}}]}`)
	for _, ignored := range []string{".hidden.yaml", "backup.yaml~", ".git/x.yaml", "README.md"} {
		s.writeAddon(ignored, setting("ignored", "x"))
	}
	s.writeAddon("empty.yaml")
	s.writeAddon("z.yaml", setting("z", "é"))
	s.await(configMaps, "items[*].metadata.name", "kube-root-ca.crt saved wide windows z").has("items[*].data.value", "é é é é")
}

func TestFaultyAddonPrunesNothing(t *testing.T) {
	s := start(t)
	s.writeAddon("a.yaml", setting("a", "one"))
	made := s.await(configMaps+"/a", "data.value", "one").at("metadata.uid")
	for fault, text := range map[string]string{
		"document 2":                        setting("a", "one") + "\n---\nkey: [",
		"does not store the kind ConfigMop": strings.Replace(setting("a", "one"), "ConfigMap", "ConfigMop", 1),
		"field not declared in schema":      setting("a", "one") + "\ndate: {}",
	} {
		s.writeAddon("a.yaml", text)
		s.awaitEvent("kube-system", "AddonFailed", fault)
	}
	s.writeAddon("a.yaml", "key: [")
	// Another master's clock stands in for this one's: it prunes after the same wait.
	launch(t, master.Config{DataDir: t.TempDir()}).awaitPruning()
	s.get(configMaps+"/a").is(http.StatusOK).has("metadata.uid", made)
	s.writeAddon("a.yaml", "# nothing")
	s.awaitGone(configMaps + "/a")
}

func TestPruningSparesWhatHoldsData(t *testing.T) {
	s := start(t)
	const things, inApp = "/apis/example.com/v1/namespaces/default/things", namespaces + "/app"
	s.writeAddon("a.yaml",
		"apiVersion: example.com/v1\nkind: Thing\n"+named("bundled"),
		core("ConfigMap", "metadata: {name: bundled, namespace: app}"),
		core("ConfigMap", "metadata: {name: kept, annotations: {skiff.io/addon: keep}}"),
		core("PersistentVolumeClaim", named("data")+"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"),
		core("Namespace", named("app")),
		"apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n"+named("things.example.com")+
			"spec: {group: example.com, scope: Namespaced, names: {plural: things, kind: Thing}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}",
	)
	s.await(things, "items[*].metadata.name", "bundled")
	s.create(things, "apiVersion: example.com/v1\nkind: Thing\n"+named("mine"))
	s.create(inApp+"/secrets", named("mine"))
	harness.Check(t, os.Remove(s.addon("a.yaml")))
	s.await(things, "items[*].metadata.name", "mine")
	s.awaitGone(inApp + "/configmaps/bundled")
	s.get(inApp).has("status.phase", "Active")

	s.remove(things + "/mine")
	s.remove(inApp + "/secrets/mine")
	s.awaitGone(inApp)
	s.awaitGone(definitions + "/things.example.com")
	s.get(claims+"/data").is(http.StatusOK).has("metadata.deletionTimestamp", "")
	s.get(configMaps + "/kept").is(http.StatusOK)
}

// awaitPruning waits until the add-ons have pruned an object whose manifest went after everything that the test has done.
func (s *server) awaitPruning() {
	s.t.Helper()
	s.writeAddon("clock.yaml", setting("clock", "one"))
	s.await(configMaps+"/clock", "data.value", "one")
	s.writeAddon("clock.yaml", "# nothing")
	s.awaitGone(configMaps + "/clock")
}

func TestMarkThatOthersWroteLetsNothingBePruned(t *testing.T) {
	s := start(t)
	const marked = "metadata: {name: %s, annotations: {skiff.io/addon: configmaps/default/%[1]s}}"
	s.create(configMaps, fmt.Sprintf(marked, "restored"))
	s.create(configMaps, named("earlier"))
	s.writeAddon("a.yaml", core("ConfigMap", fmt.Sprintf(marked, "earlier")), "apiVersion: apps/v1\nkind: Deployment\n"+workload("a", 1, ""))
	s.awaitCount(replicaSets, 1)
	// Undoing copies the annotations of the first ReplicaSet back.
	s.writeAddon("a.yaml", "apiVersion: apps/v1\nkind: Deployment\n"+strings.NewReplacer("name: a}", "name: a, annotations: {skiff.io/addon: keep}}", "a:1", "a:2").Replace(workload("a", 1, "")))
	s.awaitCount(replicaSets, 2)
	s.writeAddon("a.yaml", setting("other", "one"))
	s.await(configMaps+"/other", "data.value", "one")
	s.kubectl("", "rollout", "undo", "deployment/a")
	s.awaitPruning()
	s.awaitPruning()
	for _, path := range []string{configMaps + "/restored", configMaps + "/earlier", deployments + "/a"} {
		s.get(path).is(http.StatusOK)
	}
}

func TestSlipInAManifestDeletesNothing(t *testing.T) {
	a, b := setting("a", "one"), setting("b", "one")
	for name, test := range map[string]struct{ text, fault string }{
		"no separator":       {a + "\n" + b, "already defined"},
		"bare returns":       {strings.ReplaceAll(b+"\n---\n"+a, "\n", "\r"), "between its documents"},
		"failed export":      {"", "it is empty"},
		"misspelt namespace": {strings.Replace(a, "name: a", "name: a, namespace: nowhere", 1), "nowhere"},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.writeAddon("a.yaml", a)
			made := s.await(configMaps+"/a", "data.value", "one").at("metadata.uid")
			s.writeAddon("a.yaml", test.text)
			s.awaitEvent("kube-system", "AddonFailed", test.fault)
			launch(t, master.Config{DataDir: t.TempDir()}).awaitPruning()
			s.get(configMaps+"/a").is(http.StatusOK).has("metadata.uid", made)
		})
	}
}

func TestAddonLeavesAnAggregatedRolesRulesAlone(t *testing.T) {
	s := start(t)
	const role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n"
	s.writeAddon("a.yaml",
		role+named("whole")+"aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: of-whole}}]}\nrules: []",
		role+labelled("part", "part: of-whole")+`rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`,
	)
	gathered := s.await(rbac+"/clusterroles/whole", "rules[*].resources[*]", "pods").version()
	s.awaitPruning()
	s.get(rbac+"/clusterroles/whole").has("rules[*].resources[*]", "pods", "metadata.resourceVersion", gathered)
	s.writeAddon("a.yaml", role+named("whole")+"aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: of-whole}}]}")
	s.awaitGone(rbac + "/clusterroles/part")
	s.await(rbac+"/clusterroles/whole", "rules[*].resources[*]", "")
}
