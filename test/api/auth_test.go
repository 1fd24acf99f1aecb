//go:build e2e

package api

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"skiff/internal/pki"
	"skiff/test/harness"
)

const whoAmI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"

func binding(name, roleKind, role, subject string) string {
	return named(name) + fmt.Sprintf("roleRef: {kind: %s, name: %s}\nsubjects: [{kind: User, name: %s}]", roleKind, role, subject)
}

func TestCredentials(t *testing.T) {
	s := start(t)
	s.withToken("").get(pods).is(http.StatusForbidden, "system:anonymous")
	s.withToken("").get("/apis").is(http.StatusForbidden)
	s.withToken("nonsense").get("/healthz").is(http.StatusUnauthorized)
	foreign, err := pki.OpenAuthority(t.TempDir())
	harness.Check(t, err)
	s.asIssuedBy(foreign, pki.Admin()).get(pods).is(http.StatusUnauthorized)
	s.as(pki.Identity{User: "reader", Groups: []string{"staff"}}).create(whoAmI, "{}").has("status.userInfo.groups", `["staff","system:authenticated"]`)
}

func TestRBAC(t *testing.T) {
	s := start(t)
	reader := s.as(pki.Identity{User: "reader"})
	reader.get(secrets).is(http.StatusForbidden, `cannot list resource \"secrets\"`)
	s.create(rbac+"/namespaces/default/roles", named("one")+`rules: [{verbs: [get, list, patch], apiGroups: [""], resources: [secrets], resourceNames: [one]}]`)
	s.create(rbac+"/namespaces/default/rolebindings", binding("one", "Role", "one", "reader"))
	reader.get(secrets + "/one").is(http.StatusNotFound)
	reader.get(secrets + "?fieldSelector=metadata.name=one").is(http.StatusOK)
	for _, path := range []string{secrets, secrets + "/two", namespaces + "/kube-system/secrets/one"} {
		reader.get(path).is(http.StatusForbidden)
	}
	reader.patchAs(applyPatch, secrets+"/one?fieldManager=a", "apiVersion: v1\nkind: Secret\n"+named("one")).is(http.StatusForbidden, "cannot create")
	reader.create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "spec: {namespace: default}").is(http.StatusCreated, `"resourceNames":["one"]`)
	s.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", "spec: {user: reader, resourceAttributes: {namespace: default, verb: get, resource: secrets, name: one}}").has("status.allowed", "true")
	s.remove(rbac + "/namespaces/default/rolebindings/one")
	reader.get(secrets + "/one").is(http.StatusForbidden)
}

func TestNobodyGrantsMoreThanTheyHold(t *testing.T) {
	s := start(t)
	const bindings = rbac + "/namespaces/default/rolebindings"
	s.create(bindings, binding("owner", "ClusterRole", "admin", "owner"))
	owner := s.as(pki.Identity{User: "owner"})
	owner.create(bindings, binding("viewer", "ClusterRole", "view", "viewer"))
	owner.post(bindings, binding("all", "ClusterRole", "cluster-admin", "owner")).is(http.StatusForbidden, "not currently held")
	owner.post(rbac+"/namespaces/default/roles", named("quota")+`rules: [{verbs: [delete], apiGroups: [""], resources: [resourcequotas]}]`).is(http.StatusForbidden, "not currently held")
	owner.send(http.MethodDelete, secrets+"/any", "ignoreStoreReadErrorWithClusterBreakingPotential: true").is(http.StatusForbidden, "unsafe-delete")
	owner.get(pods, "Impersonate-User", "skiff-admin").is(http.StatusForbidden, "impersonate")

	s.get(pods, "Impersonate-User", "viewer").is(http.StatusOK)
	s.get(secrets, "Impersonate-User", "viewer").is(http.StatusForbidden)
	s.create(rbac+"/clusterroles", labelled("more", `rbac.authorization.k8s.io/aggregate-to-view: "true"`)+`rules: [{verbs: [list], apiGroups: [""], resources: [podtemplates]}]`)
	s.awaitAnswer(http.StatusOK, "", func() reply { return owner.get(inDefault + "/podtemplates") })
	s.create(pods, named("a")+podSpec("nodeName: somewhere", ""))
	s.create(rbac+"/clusterroles", named("getter")+`rules: [{verbs: [get], apiGroups: [""], resources: ["*"]}]`)
	s.create(bindings, binding("getter", "ClusterRole", "getter", "getter"))
	s.get(pods+"/a/exec?command=sh&stdout=true", "Impersonate-User", "getter").is(http.StatusForbidden, "cannot create")
}

func TestServiceAccountTokens(t *testing.T) {
	s := start(t)
	const accounts, reviews = inDefault + "/serviceaccounts", "/apis/authentication.k8s.io/v1/tokenreviews"
	s.create(accounts, named("robot"))
	s.create(pods, named("a")+podSpec("serviceAccountName: robot", "")).has("spec.containers[0].volumeMounts[0].mountPath", "/var/run/secrets/kubernetes.io/serviceaccount")
	s.post(pods, named("b")+podSpec("serviceAccountName: absent", "")).is(http.StatusForbidden, "absent")
	issue := func(spec string) string {
		return s.create(accounts+"/robot/token", "spec: {"+spec+"}").at("status.token")
	}
	plain, bound, foreign := issue(""), issue("boundObjectRef: {apiVersion: v1, kind: Pod, name: a}"), issue("audiences: [vault]")
	s.create(secrets, "metadata: {name: old, annotations: {kubernetes.io/service-account.name: robot}}\ntype: kubernetes.io/service-account-token")
	lasting, err := base64.StdEncoding.DecodeString(s.awaitAnswer(http.StatusOK, `"token":`, func() reply { return s.get(secrets + "/old") }).at("data.token"))
	harness.Check(t, err)
	for _, token := range []string{plain, bound, string(lasting)} {
		s.withToken(token).create(whoAmI, "{}").has("status.userInfo.username", "system:serviceaccount:default:robot")
	}
	s.withToken(plain).get("/openid/v1/jwks").has("keys[0].alg", "ES256", "keys[0].d", "")
	s.withToken(foreign).get("/api").is(http.StatusUnauthorized)
	s.create(reviews, "spec: {audiences: [vault], token: "+foreign+"}").has("status.authenticated", "true")
	s.post(accounts+"/robot/token", "spec: {expirationSeconds: 5}").is(http.StatusUnprocessableEntity)

	s.remove(pods + "/a")
	s.withToken(bound).get("/api").is(http.StatusUnauthorized)
	s.remove(accounts + "/robot")
	s.create(accounts, named("robot"))
	s.withToken(plain).get("/api").is(http.StatusUnauthorized)
	s.withToken(string(lasting)).get("/api").is(http.StatusUnauthorized)
	s.awaitGone(secrets + "/old")
}

func TestNodeIsConfinedToItsOwn(t *testing.T) {
	s := start(t)
	node := s.as(pki.Node("mine"))
	node.create(nodes, named("mine"))
	node.post(nodes, named("theirs")).is(http.StatusForbidden)
	node.patchAs(mergePatch, nodes+"/mine", `{"metadata":{"labels":{"node-restriction.kubernetes.io/trusted":"yes"}}}`).is(http.StatusForbidden)
	node.patchAs(mergePatch, nodes+"/mine", `{"spec":{"taints":null}}`).is(http.StatusForbidden)
	uids := map[string]string{}
	for _, name := range []string{"mine", "theirs"} {
		s.create(secrets, named(name))
		uids[name] = s.create(pods, named(name)+podSpec("nodeName: "+name, "envFrom: [{secretRef: {name: "+name+"}}]")).at("metadata.uid")
	}
	// The administrator's watch comes first, so that a whole copy is there to be shared by mistake.
	since := s.get(pods).version()
	watchTheirs := pods + "?fieldSelector=metadata.name=theirs"
	whole, live := s.watch(watchTheirs+"&resourceVersion="+since), node.watch(watchTheirs+"&resourceVersion="+since)
	s.patch(pods+"/theirs", `{"metadata":{"labels":{"role":"shown"},"annotations":{"note":"secretRef"}}}`)
	whole.next().has("object.spec.containers[0].envFrom[0].secretRef.name", "theirs")
	node.watch(pods+"?fieldSelector=spec.nodeName=mine").next().has("object.spec.containers[0].envFrom[0].secretRef.name", "mine")
	for _, event := range []reply{
		live.next(), node.watch(watchTheirs).next(),
		node.watch(watchTheirs+"&includeObject=Object", "Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").next(),
		node.watch(watchTheirs, "Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").next(),
	} {
		if !strings.Contains(event.body, "shown") || strings.Contains(event.body, "secretRef") {
			t.Errorf("a watch should give the outline of another node's pod, and gave %s", event.body)
		}
	}
	for name, allowed := range map[string]bool{"mine": true, "theirs": false} {
		for _, answer := range []reply{
			node.get(secrets + "/" + name), node.get(pods + "/" + name), node.get("/api/v1/pods?fieldSelector=spec.nodeName=" + name),
			node.patchAs(mergePatch, pods+"/"+name+"/status", `{"status":{"phase":"Running"}}`),
			node.post(inDefault+"/serviceaccounts/default/token", "spec: {boundObjectRef: {kind: Pod, name: "+name+", uid: "+uids[name]+"}}"),
			node.post("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", named(name)),
			node.send(http.MethodDelete, pods+"/"+name, ""),
		} {
			if allowed && answer.code > http.StatusCreated || !allowed && answer.code != http.StatusForbidden {
				t.Errorf("%s: %d: %s", answer.asked, answer.code, answer.body)
			}
		}
	}
	node.get(secrets).is(http.StatusForbidden)
	node.post(pods, named("thief")+podSpec("nodeName: mine", "envFrom: [{secretRef: {name: theirs}}]")).is(http.StatusForbidden)
}
