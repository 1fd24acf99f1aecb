//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

// podVolumes builds a pod that mounts each volume at /v/NAME.
type podVolumes struct{ volumes, mounts []string }

func (v *podVolumes) add(name, source string) {
	v.volumes = append(v.volumes, "{name: "+name+", "+source+"}")
	v.mounts = append(v.mounts, "{name: "+name+", mountPath: /v/"+name+"}")
}

// addBoth adds a volume of the kind (configMap, secret or downwardAPI) as NAME,
// and the same as part of a projected one as NAME-projected.
func (v *podVolumes) addBoth(name, kind, object, fields, mode string) {
	own, projected := []string{fields, mode}, []string{fields}
	if object != "" {
		key := map[string]string{"configMap": "name: ", "secret": "secretName: "}[kind]
		own, projected = append(own, key+object), append(projected, "name: "+object)
	}
	list := func(parts ...string) string {
		return "{" + strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ") + "}"
	}
	v.add(name, kind+": "+list(own...))
	v.add(name+"-projected", "projected: "+list(mode, "sources: [{"+kind+": "+list(projected...)+"}]"))
}

func (v *podVolumes) spec(pod, container string) string {
	return fmt.Sprintf("{volumes: [%s], containers: [{volumeMounts: [%s], %s}], %s}", strings.Join(v.volumes, ", "), strings.Join(v.mounts, ", "), container, pod)
}

var podFileCases = podCases{
	"modes-and-mappings-of-every-source": func(s podSpace) {
		// Each file is to hold the pod's name, which no other namespace's Secret does.
		newPodSpace(s.T, s.config).putSecret("source", "", map[string]string{"key": "another's"})
		s.putConfigMap("source", map[string]string{"key": "p"})
		s.putSecret("source", "", map[string]string{"key": "p"})
		layouts := []struct{ name, defaultMode, path, itemMode, want string }{
			{"plain", "", "key", "", "644"},
			{"default", "defaultMode: 0400", "key", "", "400"},
			{"mapped", "", "other/path", "", "644"},
			{"item", "defaultMode: 0444", "other/path", "mode: 0400", "400"},
		}
		var v podVolumes
		var paths, modes []string
		for _, kind := range []string{"configMap", "secret", "downwardAPI"} {
			for _, l := range layouts {
				name, object, items := strings.ToLower(kind)+"-"+l.name, "source", ""
				if kind == "downwardAPI" {
					object, items = "", "items: [{fieldRef: {fieldPath: metadata.name}, path: "+l.path+", "+l.itemMode+"}]"
				} else if l.path != "key" {
					items = "items: [{key: key, path: " + l.path + ", " + l.itemMode + "}]"
				}
				v.addBoth(name, kind, object, items, l.defaultMode)
				paths, modes = append(paths, name+"/"+l.path, name+"-projected/"+l.path), append(modes, l.want, l.want)
			}
		}
		script := `args: ["cd /v; for f in ` + strings.Join(paths, " ") + `; do echo $f $(stat -Lc '%a %g' $f) $(cat $f 2>&-); done"]`
		for security, shows := range map[string]map[string]string{
			"":                               {"644": "644 0 p", "400": "400 0 p"},
			"runAsUser: 1000":                {"644": "644 0 p", "400": "400 0"},
			"runAsUser: 1000, fsGroup: 1001": {"644": "644 1001 p", "400": "440 1001 p"},
		} {
			var want strings.Builder
			for i, path := range paths {
				fmt.Fprintln(&want, path, shows[modes[i]])
			}
			s.equal("files with {"+security+"}", s.output("p", v.spec("securityContext: {"+security+"}", script)), want.String())
			s.remove("p")
		}
	},
	"text-and-binary-data": func(s podSpace) {
		_, err := s.client.CoreV1().ConfigMaps(s.namespace).Create(s.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "source"}, Data: map[string]string{"text": "é\r\n"}, BinaryData: map[string][]byte{"binary": {0, 0xff}},
		}, metav1.CreateOptions{})
		s.check(err)
		var v podVolumes
		v.addBoth("v", "configMap", "source", "", "")
		s.equal("bytes", s.output("p", v.spec("", `args: ["cat /v/*/* | xxd -p"]`)), "00ffc3a90d0a00ffc3a90d0a\n")
	},
	"resources-as-files": func(s podSpace) {
		var v podVolumes
		var items []string
		for i, name := range strings.Fields("requests.cpu limits.cpu requests.memory limits.memory") {
			items = append(items, fmt.Sprintf("{path: f%d, resourceFieldRef: {containerName: main, resource: %s}}", i, name))
		}
		v.addBoth("v", "downwardAPI", "", "items: ["+strings.Join(items, ", ")+"]", "")
		const script = `args: ["for d in /v/*; do echo $(grep -h . $d/*); done"]`
		s.equal("set", s.output("set", v.spec("", script+", resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 1250m, memory: 64Mi}}")),
			strings.Repeat(fmt.Sprintln(1, 2, 8<<20, 64<<20), 2))
		out := s.output("unset", v.spec("", script))
		node := s.node(s.await("unset", podEnded).Spec.NodeName).Status.Allocatable
		s.equal("unset", out, strings.Repeat(fmt.Sprintln(0, node.Cpu().Value(), 0, node.Memory().Value()), 2))
	},
	"every-source-follows-creation-change-and-deletion": func(s podSpace) {
		put := func(name, value string) {
			s.putConfigMap(name, map[string]string{"key": value})
			s.putSecret(name, "", map[string]string{"key": value})
		}
		put("changed", "old")
		put("deleted", "old")
		var v podVolumes
		for _, kind := range []string{"configMap", "secret"} {
			for _, name := range []string{"changed", "created", "deleted"} {
				v.addBoth(name+"-"+strings.ToLower(kind), kind, name, "optional: true", "")
			}
		}
		v.addBoth("self", "downwardAPI", "", "items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}, {path: notes, fieldRef: {fieldPath: metadata.annotations}}]", "")
		s.start("p", v.spec("", `args: ["IDLE"]`))
		const show = `for n in changed created deleted; do echo $n $(cat /v/$n*/key 2>&-); done; echo $(grep -h ^word= /v/self*/*)`
		s.equal("at first", s.shell("p", show), "changed oldoldoldold\ncreated\ndeleted oldoldoldold\n\n")
		put("changed", "new")
		put("created", "new")
		s.check(s.client.CoreV1().ConfigMaps(s.namespace).Delete(s.Context(), "deleted", metav1.DeleteOptions{}))
		s.check(s.client.CoreV1().Secrets(s.namespace).Delete(s.Context(), "deleted", metav1.DeleteOptions{}))
		s.patch("p", `{"metadata":{"labels":{"word":"l"},"annotations":{"word":"a"}}}`)
		s.awaitShell("p", show, "changed newnewnewnew\ncreated newnewnewnew\ndeleted\n"+`word="l" word="a" word="l" word="a"`)
	},
	"sub-paths-of-every-source": func(s podSpace) {
		s.putConfigMap("source", map[string]string{"key": "p"})
		s.putSecret("source", "", map[string]string{"key": "p"})
		var v podVolumes
		v.addBoth("a", "configMap", "source", "", "")
		v.addBoth("b", "secret", "source", "", "")
		v.addBoth("c", "downwardAPI", "", "items: [{path: key, fieldRef: {fieldPath: metadata.name}}]", "")
		for i := range v.mounts {
			v.mounts[i] = strings.Replace(v.mounts[i], "}", ", subPath: key}", 1)
		}
		v.mounts = append(v.mounts, "{name: a, mountPath: /bin/hello, subPath: key}") // over a file of the image
		s.equal("files", s.output("p", v.spec("", `args: ["cat /v/* /bin/hello"]`)), "ppppppp")
	},
	"many-volumes-in-many-pods": func(s podSpace) {
		const volumes, pods = 50, 5
		var v podVolumes
		for i := range volumes {
			s.putConfigMap(fmt.Sprint("source-", i), map[string]string{"key": fmt.Sprintln(i)})
			v.add(fmt.Sprint("v", i), fmt.Sprintf("configMap: {name: source-%d}", i))
		}
		for i := range pods {
			s.create(fmt.Sprint("p", i), v.spec("", ""))
		}
		for i := range pods {
			s.await(fmt.Sprint("p", i), harness.PodReady)
			s.equal("distinct files", s.shell(fmt.Sprint("p", i), "sort -u /v/*/key | wc -l"), fmt.Sprintln(volumes))
		}
	},
	"empty-dirs-for-any-user-and-mode": func(s podSpace) {
		var v podVolumes
		v.add("disk", "emptyDir: {}")
		v.add("memory", "emptyDir: {medium: Memory}")
		const script = `args: ["for d in /v/*; do stat -c %a $d; for m in 644 666 777; do echo kept >$d/$m; chmod $m $d/$m; echo $(stat -c '%a %u' $d/$m) $(cat $d/$m); done; done; stat -fc %T /v/memory"]`
		for _, user := range []string{"0", "1001"} {
			each := fmt.Sprintf("777\n644 %s kept\n666 %[1]s kept\n777 %[1]s kept\n", user)
			s.equal("as user "+user, s.output("as-"+user, v.spec("securityContext: {runAsUser: "+user+"}", script)), each+"1"+each+"tmpfs\n")
		}
	},
	"containers-share-an-empty-dir": func(s podSpace) {
		s.equal("note", s.output("p", `
volumes: [{name: v, emptyDir: {}}]
containers:
- {args: ["touch /v/ask; until [ -s /v/note ]; do sleep 0.05; done; cat /v/note"], volumeMounts: [{name: v, mountPath: /v}]}
- {name: other, args: ["until [ -e /w/ask ]; do sleep 0.05; done; echo passed >/w/note"], volumeMounts: [{name: v, mountPath: /w}]}`), "passed\n")
	},
	"expanded-sub-paths-stay-inside": func(s podSpace) {
		const spec = `{volumes: [{name: v, emptyDir: {}}], containers: [{volumeMounts: [{name: v, mountPath: /part, subPathExpr: $(PART)}],
			env: [{name: PART, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['part']"}}}]}]}`
		for name, part := range map[string]string{"absolute": "/tmp", "parent": "..", "good": "in"} {
			pod := s.podFrom(name, spec)
			pod.Annotations = map[string]string{"part": part}
			s.submit(pod)
		}
		s.await("absolute", podWaitsFor("CreateContainerConfigError"))
		s.await("parent", podWaitsFor("CreateContainerConfigError"))
		// Cleaning up does not depend on what the path would be now.
		s.await("good", harness.PodReady)
		s.patch("good", `{"metadata":{"annotations":{"part":"/tmp"}}}`)
		s.remove("good")
	},
}
