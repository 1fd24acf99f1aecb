//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

var podVolumeCases = podCases{
	"empty-dirs": func(s podSpace) {
		s.equal("output", s.output("p", `
securityContext: {runAsUser: 1000, fsGroup: 3000}
volumes: [{name: disk, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]
initContainers: [{name: writer, args: ["echo kept >/disk/f"], volumeMounts: &v [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory}]}]
containers:
- args: ["cat /disk/f; stat -c '%g %a' /disk /disk/f; stat -fc %T /memory; dd if=/dev/zero of=/memory/f bs=1M count=2 2>/dev/null || echo full"]
  volumeMounts: *v`), "kept\n3000 2777\n3000 644\ntmpfs\nfull\n")
	},
	"empty-dir-over-its-limit-evicts": func(s podSpace) {
		s.create("p", `
terminationGracePeriodSeconds: 1
volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}]
containers: [{args: ["dd if=/dev/zero of=/v/f bs=1M count=2; exec sleep 3600"], volumeMounts: [{name: v, mountPath: /v}]}]`)
		pod := s.await("p", podEnded)
		s.contains("status", pod.Status.Reason+": "+pod.Status.Message, `Evicted: Usage of EmptyDir volume "v" exceeds the limit "1Mi"`)
	},
	"files-from-the-api-follow-it": func(s podSpace) {
		s.putConfigMap("settings", map[string]string{"a": "1", "old": "x"})
		s.putSecret("login", "", map[string]string{"password": "first", "other": "hidden"})
		s.start("p", `
volumes:
- {name: settings, configMap: {name: settings}}
- {name: login, secret: {secretName: login, items: [{key: password, path: in/here, mode: 0400}]}}
- {name: late, configMap: {name: late, optional: true}}
- {name: self, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
containers:
- volumeMounts:
  - {name: settings, mountPath: /settings}
  - {name: settings, mountPath: /etc/pinned, subPath: a}
  - {name: login, mountPath: /settings/login}
  - {name: late, mountPath: /late}
  - {name: self, mountPath: /self}`)
		const show = `cd /settings; echo $(ls) / $(ls login /late) / $(cat a /etc/pinned login/in/here) $(stat -Lc %a a login/in/here) $(grep ^[pz] /self/labels) $(cat /late/*)`
		s.contains("files", s.shell("p", show+"; touch a 2>&1; stat -fc %T login; readlink a"),
			"a login old / /late: login: in / 11first 644 400 pod=\"p\"\n", "Read-only file system\ntmpfs\n..data/a\n")
		s.putConfigMap("settings", map[string]string{"a": "2", "new": "y"})
		s.putConfigMap("late", map[string]string{"k": "came"})
		s.putSecret("login", "", map[string]string{"password": "second"})
		s.patch("p", `{"metadata":{"labels":{"z":"1"}}}`)
		s.awaitShell("p", show, "a login new / /late: k login: in / 21second 644 400 pod=\"p\" z=\"1\" came\n")
	},
	"projected-modes-and-owners": func(s podSpace) {
		_, err := s.client.CoreV1().ConfigMaps(s.namespace).Create(s.Context(),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, BinaryData: map[string][]byte{"binary": {0xde, 0xad}}}, metav1.CreateOptions{})
		s.check(err)
		s.putSecret("login", "", map[string]string{"password": "word"})
		s.equal("output", s.output("p", `
securityContext: {runAsUser: 1000, fsGroup: 3000}
volumes:
- name: v
  projected:
    defaultMode: 0400
    sources:
    - configMap: {name: settings}
    - secret: {name: login, items: [{key: password, path: deep/password, mode: 0555}]}
    - secret: {name: absent, optional: true}
    - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
    - serviceAccountToken: {path: token, audience: other}
containers:
- args: ["cd /v; stat -Lc '%n %u:%g %a' binary deep deep/password token; xxd -p binary; cat name /part/password"]
  volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /part, subPath: deep}]`),
			"binary 0:3000 440\ndeep 0:3000 2755\ndeep/password 0:3000 555\ntoken 1000:3000 640\ndead\npword")
	},
	"deleted-optional-secret-empties-its-volume": func(s podSpace) {
		s.putSecret("login", "", map[string]string{"password": "word"})
		s.start("p", `{volumes: [{name: v, secret: {secretName: login, optional: true}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
		s.equal("files", s.shell("p", "ls /v"), "password\n")
		s.check(s.client.CoreV1().Secrets(s.namespace).Delete(s.Context(), "login", metav1.DeleteOptions{}))
		s.patch("p", `{"metadata":{"annotations":{"look":"again"}}}`) // or a kubelet takes a minute
		s.awaitShell("p", "echo [$(ls /v)]", "[]")
	},
	"bad-sub-path-waits-to-be-mended": func(s podSpace) {
		pod := s.podFrom("p", `
volumes: [{name: v, emptyDir: {}}]
containers:
- env: [{name: PART, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['part']"}}}]
  volumeMounts: [{name: v, mountPath: /all}, {name: v, mountPath: /part, subPathExpr: $(PART)}]`)
		pod.Annotations = map[string]string{"part": "../out"}
		s.submit(pod)
		s.await("p", podWaitsFor("CreateContainerConfigError"))
		s.patch("p", `{"metadata":{"annotations":{"part":"in/side"}}}`)
		s.await("p", harness.PodReady)
		s.equal("file", s.shell("p", "touch /part/f; ls /all/in/side; stat -c %a /part"), "f\n777\n")
	},
	"missing-config-map-holds-the-pod": func(s podSpace) {
		s.create("p", `{volumes: [{name: v, configMap: {name: late}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
		s.awaitEvent(`FailedMount: MountVolume.SetUp failed for volume "v" : configmap "late" not found`)
		s.contains("conditions", podConditions(s.await("p", podWaitsFor("ContainerCreating"))), "PodReadyToStartContainers=False")
		s.putConfigMap("late", nil)
		s.await("p", harness.PodReady)
	},
	"service-account-token": func(s podSpace) {
		_, err := s.client.CoreV1().ServiceAccounts(s.namespace).Create(s.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "own"}}, metav1.CreateOptions{})
		s.check(err)
		s.start("p", `{serviceAccountName: own, securityContext: {runAsUser: 1000}, containers: [{volumeMounts: [{name: v, mountPath: /v}]}],
			volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: token, audience: vault, expirationSeconds: 700}}]}}]}`)
		claims, err := base64.RawURLEncoding.DecodeString(strings.Split(s.shell("p", "cat /v/token"), ".")[1])
		var token struct {
			Aud      []string
			Iat, Exp int64
		}
		s.check(errors.Join(err, json.Unmarshal(claims, &token)))
		s.equal("audience and life", fmt.Sprint(token.Aud, token.Exp-token.Iat), "[vault] 700")
		const dir = "cd /var/run/secrets/kubernetes.io/serviceaccount; "
		s.equal("files", s.shell("p", dir+"stat -Lc '%n %u %a' *; cat namespace"), "ca.crt 0 644\nnamespace 0 644\ntoken 1000 600\n"+s.namespace)
		review, err := s.client.AuthenticationV1().TokenReviews().Create(s.Context(),
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: s.shell("p", dir+"cat token")}}, metav1.CreateOptions{})
		s.check(err)
		s.equal("user", review.Status.User.Username, "system:serviceaccount:"+s.namespace+":own")
	},
	"host-path-outlives-the-pod": func(s podSpace) {
		dir := s.hostDir()
		s.check(os.WriteFile(dir+"/precious", []byte("data"), 0o644))
		s.start("p", `
volumes: [{name: v, hostPath: {path: `+dir+`, type: Directory}}, {name: scratch, emptyDir: {}}]
containers:
- env: [{name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
  volumeMounts:
  - {name: scratch, mountPath: /scratch}
  - {name: v, mountPath: /scratch/all, readOnly: true}
  - {name: v, mountPath: /own, subPathExpr: pods/$(NAME)}
  - {name: v, mountPath: /file, subPath: precious}`)
		s.contains("output", s.shell("p", "cat /file; echo written >/own/f; touch /scratch/all/f 2>&1; true"), "data", "Read-only")
		s.remove("p")
		s.equal("files", s.readFile(dir+"/precious")+" "+s.readFile(dir+"/pods/p/f"), "data written\n")

		s.create("wrong", `{volumes: [{name: v, hostPath: {path: `+dir+`, type: File}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
		s.awaitEvent("hostPath type check failed")
	},
	"sub-path-cannot-leave-its-volume": func(s podSpace) {
		s.create("p", `
volumes: [{name: v, emptyDir: {}}]
initContainers: [{name: linker, args: ["ln -s `+s.hostDir()+` /v/link"], volumeMounts: [{name: v, mountPath: /v}]}]
containers: [{volumeMounts: [{name: v, mountPath: /v, subPath: link}]}]`)
		s.contains("message", podMain(s.await("p", podWaitsFor("CreateContainerConfigError"))).State.Waiting.Message, "failed to prepare subPath")
	},
}
