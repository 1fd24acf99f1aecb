//go:build e2e

package api

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"skiff/agent/localvolumes"
	"skiff/internal/pki"
	"skiff/master"
	"skiff/test/harness"
)

const (
	ownClass  = storageClasses + "/skiff-local"
	dirState  = "skiff.io/directory"
	defaultOf = "storageclass.kubernetes.io/is-default-class"
)

// addShelf adds a node that has a place for local volumes, and returns that.
func (s *server) addShelf(node string) string {
	s.t.Helper()
	dir := filepath.Join(s.t.TempDir(), "volumes")
	s.addNode(node, "")
	s.patch(nodes+"/"+node, `{"metadata":{"annotations":{"skiff.io/volumes-dir":"`+dir+`"}}}`)
	return dir
}

// keep runs the agent's part for the node, with the node's own rights.
func (s *server) keep(node, dir string) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	config := localvolumes.Config{Client: corev1client.NewForConfigOrDie(s.as(pki.Node(node)).config), Events: &record.FakeRecorder{}, NodeName: node, Dir: dir, Note: dir + ".note"}
	running.Go(func() { localvolumes.Run(ctx, config) })
	return func() {
		cancel()
		running.Wait()
	}
}

// fill gives a new claim a volume through a pod that then goes, and returns the volume and a file in it.
func (s *server) fill(claim string) (volume, file string) {
	s.t.Helper()
	s.create(claims, named(claim)+claimSpec("1Gi", ""))
	s.create(pods, named(claim)+podSpec(using(claim), ""))
	s.awaitCount(bound, 1)
	s.remove(pods + "/" + claim + "?gracePeriodSeconds=0")
	volume = volumes + "/" + s.get(claims+"/"+claim).has(phase, "Bound").at("spec.volumeName")
	file = filepath.Join(s.get(volume).at("spec.local.path"), "rows")
	harness.Check(s.t, os.WriteFile(file, []byte("precious"), 0o600))
	return volume, file
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestOwnClassNeverTakesTheDefaultFromAnother(t *testing.T) {
	s := startClassless(t)
	s.create(claims, named("old")+claimSpec("1Gi", ""))
	s.settings.Disable = nil
	s = s.restart()
	s.await(claims+"/old", "spec.storageClassName", "skiff-local")

	s.create(storageClasses, "metadata: {name: users, "+isDefault+"}\nprovisioner: example.com")
	s.create(claims, named("new")+claimSpec("1Gi", "")).has("spec.storageClassName", "users")
	s.settings.Disable = []master.Part{master.LocalVolumes}
	s = s.restart()
	s.awaitGone(ownClass)
	s.settings.Disable = nil
	s = s.restart()
	s.await(ownClass, "provisioner", "skiff.io/local").has(annotation(defaultOf), "")
	s.patch(ownClass, `{"metadata":{"annotations":{"`+defaultOf+`":"true"}}}`)
	s.create(claims, named("newer")+claimSpec("1Gi", "")).has("spec.storageClassName", "users")
}

func TestLocalVolumeIsDeletedOnlyWhenItIsReleasedWithThatPolicy(t *testing.T) {
	s := start(t)
	s.addNode("plain", "")
	dir := s.addShelf("a")
	stop := s.keep("a", dir)
	spent, spentFile := s.fill("spent")
	early, earlyFile := s.fill("early")
	retained, retainedFile := s.fill("retained")
	forgotten, forgottenFile := s.fill("forgotten")
	replaced, replacedFile := s.fill("replaced")
	s.get(spent).has("spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions[0].values[*]", "a", "spec.storageClassName", "skiff-local")
	s.patch(claims+"/spent", `{"spec":{"resources":{"requests":{"storage":"3Gi"}}}}`)
	s.await(claims+"/spent", "status.capacity.storage", "3Gi")
	stop()

	s.remove(early) // before its claim, which must not leave its data behind
	s.patch(retained, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	copied := s.get(replaced)
	for _, volume := range []string{forgotten, replaced} {
		s.remove(volume)
		s.patch(volume, `{"metadata":{"finalizers":null}}`)
	}
	s.create(volumes, "metadata: {name: "+copied.at("metadata.name")+", labels: "+copied.at("metadata.labels")+", annotations: "+copied.at("metadata.annotations")+"}\nspec: "+copied.at("spec"))
	s.remove(claims)
	s.await(early, phase, "Released")
	defer s.keep("a", dir)()
	s.awaitGone(spent)
	s.awaitGone(early)
	s.await(replaced, phase, "Failed")
	s.await(retained, phase, "Released")
	equal(t, exists(filepath.Dir(filepath.Dir(spentFile))) || exists(earlyFile), false)
	equal(t, exists(retainedFile) && exists(forgottenFile) && exists(replacedFile), true)

	// A retained volume can serve another claim, and be deleted after that.
	s.patch(retained, `{"spec":{"claimRef":{"name":"heir","uid":null},"persistentVolumeReclaimPolicy":"Delete"}}`)
	s.create(claims, named("heir")+claimSpec("1Gi", ""))
	s.awaitBinding("heir", filepath.Base(retained))
	equal(t, exists(retainedFile), true)
	s.remove(claims + "/heir")
	s.awaitGone(retained)
	equal(t, exists(retainedFile), false)
}

func TestNodeCanOnlyReportOnItsOwnLocalVolumes(t *testing.T) {
	s := start(t)
	s.addShelf("mine")
	mine, theirs := s.as(pki.Node("mine")), s.as(pki.Node("theirs"))
	s.create(claims, named("c")+claimSpec("1Gi", ""))
	s.create(pods, named("p")+podSpec("nodeName: mine, "+using("c"), ""))
	volume := volumes + "/" + s.awaitCount(volumes, 1)[0]
	state := func(value string) string { return `{"metadata":{"annotations":{"` + dirState + `":"` + value + `"}}}` }

	mine.post(volumes, labelled("forged", "skiff.io/node: mine")+volumeSpec("1Gi", onNode("mine"))).is(http.StatusForbidden)
	mine.patchAs(applyPatch, volumes+"/forged?fieldManager=a", "apiVersion: v1\nkind: PersistentVolume\n"+named("forged")).is(http.StatusForbidden)
	mine.send(http.MethodDelete, volume, "").is(http.StatusForbidden)
	theirs.patchAs(mergePatch, volume, state("made")).is(http.StatusForbidden)
	for _, patch := range []string{state("deleted"), `{"metadata":{"labels":{"skiff.io/node":"theirs"}}}`, `{"spec":{"claimRef":{"name":"other"}}}`, `{"metadata":{"finalizers":null}}`} {
		mine.patchAs(mergePatch, volume, patch).is(http.StatusForbidden)
	}
	s.get(claims+"/c").has(phase, "Pending")
	mine.patch(volume, state("made"))
	s.await(claims+"/c", phase, "Bound")
	mine.patchAs(mergePatch, volume, state("deleted")).is(http.StatusForbidden)

	s.addNode("twin", "")
	s.patch(nodes+"/twin", `{"metadata":{"labels":{"kubernetes.io/hostname":"mine","role":"twin"}}}`)
	s.create(pods, named("lured")+podSpec("nodeSelector: {role: twin}, "+using("c"), ""))
	s.awaitRefusal("lured", "PersistentVolume's node affinity")

	// Once the node is no more, nobody waits for it.
	s.remove(pods + "/p?gracePeriodSeconds=0")
	s.remove(claims + "/c")
	s.await(volume, phase, "Released")
	s.remove(volume)
	s.remove(nodes + "/mine")
	s.awaitGone(volume)
}

func TestClaimMovesOnIfItsNodeFailsBeforeTheVolumeIsMade(t *testing.T) {
	s := start(t)
	s.addShelf("silent")
	s.create(claims, named("c")+claimSpec("1Gi", ""))
	s.create(pods, named("p")+podSpec(using("c"), ""))
	s.awaitCount(volumes+"?labelSelector=skiff.io/node=silent", 1)
	defer s.keep("sound", s.addShelf("sound"))()
	s.patch(nodes+"/silent/status", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)
	s.await(pods+"/p", "spec.nodeName", "sound")
	s.awaitCount(volumes, 1)
}

func TestManyPodsAtOnceEachGetAVolumeOnTheirOwnNode(t *testing.T) {
	s := start(t)
	var shelves []string
	for _, node := range []string{"a", "b", "c"} {
		shelves = append(shelves, s.addShelf(node))
		defer s.keep(node, shelves[len(shelves)-1])()
	}
	const count = 60
	s.create(statefulSets, workload("db", count, "podManagementPolicy: Parallel, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, "+claimPerPod))
	s.awaitCount(bound, count)
	placed := strings.Fields(s.get(pods).at("items[*].spec.nodeName"))
	for i, volume := range strings.Fields(s.get(claims).at("items[*].spec.volumeName")) {
		s.get(volumes+"/"+volume).has(`metadata.labels.skiff\.io/node`, placed[i])
	}
	s.remove(statefulSets + "/db")
	s.awaitGone(statefulSets + "/db")
	s.remove(pods + "?gracePeriodSeconds=0")
	s.awaitCount(volumes, 0)
	for _, dir := range shelves {
		left, err := os.ReadDir(dir)
		harness.Check(t, err)
		equal(t, len(left), 1) // its format
	}
}

func TestLocalProvisionerRefusesWhatADirectoryCannotBe(t *testing.T) {
	s := start(t)
	defer s.keep("a", s.addShelf("a"))()
	s.create(storageClasses, named("eager")+"provisioner: skiff.io/local")
	for name, test := range map[string][2]string{
		"block": {"volumeMode: Block", "no block devices"}, "clone": {"dataSource: {kind: PersistentVolumeClaim, name: block}", "dataSource"},
		"picky": {"storageClassName: skiff-local, selector: {matchLabels: {a: b}}", "selector"}, "eager": {"storageClassName: eager", "WaitForFirstConsumer"}, "astray": {"storageClassName: standard", `\"standard\" not found`},
	} {
		s.create(claims, named(name)+claimSpec("1Gi", test[0]))
		s.create(pods, named(name)+podSpec(using(name), ""))
		s.awaitEvent("default", "ProvisioningFailed", test[1])
	}
	s.get(volumes).has("items[*].metadata.name", "")
}
