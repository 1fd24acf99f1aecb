//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

const (
	podNode        = "skiff-1"
	podUnsupported = `{volumes: [{name: v, flexVolume: {driver: example.com/disk}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`
)

// TestPodsOnSkiff covers what is Skiff's own, or needs a look at the node.
func TestPodsOnSkiff(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled") // absent without the module
	_, noParser := exec.LookPath("apparmor_parser")
	appArmor := string(enabled) == "Y\n" && noParser == nil
	if appArmor {
		c.OnNode(podNode, "mount", "-t", "securityfs", "none", "/sys/kernel/security")
	}
	runPodCases(t, c.Config, podAlphaCases, podCases{
		"seccomp-is-on-by-default": func(s podSpace) {
			// The second container gets the filter that was compiled for the first.
			for _, name := range []string{"first", "second"} {
				s.contains("output", s.output(name, `containers: [{args: ["grep Seccomp: /proc/1/status; unshare -U true 2>&1; true"]}]`), "Seccomp:\t2\n", "not permitted")
			}
		},
		"unsupported-field-fails-the-pod": func(s podSpace) {
			s.create("p", podUnsupported)
			pod := s.await("p", podEnded)
			s.equal("reason and container", pod.Status.Reason+" "+podMain(pod).ContainerID, "Unsupported ")
			s.awaitEvent("Unsupported: Pod was rejected: this node does not support spec.volumes[v].flexVolume")
		},
		"user-namespaces": func(s podSpace) {
			dir, blocks := s.hostDir(), map[string]bool{}
			for _, name := range []string{"a", "b"} {
				s.start(name, `
hostUsers: false
automountServiceAccountToken: false
volumes: [{name: v, hostPath: {path: `+dir+`}}]
containers: [{volumeMounts: [{name: v, mountPath: /v}], readinessProbe: {tcpSocket: {port: 8080}}}]`)
				s.equal("owners", s.shell(name, "touch /bin/new /v/f; echo $(stat -c %u /bin/busybox /bin/new /v /v/f)"), "0 0 0 0\n")
				blocks[strings.Fields(s.shell(name, "cat /proc/1/uid_map"))[1]] = true
			}
			if len(blocks) != 2 || blocks["0"] {
				s.Errorf("the pods' root is %v on the node", blocks)
			}
			s.remove("a")
			s.equal("owner on the node", c.OnNode(podNode, "stat", "-c", "%u", dir+"/f"), "0\n")
		},
		"unmasked-proc": func(s podSpace) {
			const spec = `{hostUsers: false, automountServiceAccountToken: false, containers: [{args: ["grep -c ' /proc/' /proc/mounts; true"], securityContext: {procMount: %s}}]}`
			if masked, unmasked := s.output("masked", fmt.Sprintf(spec, "Default")), s.output("unmasked", fmt.Sprintf(spec, "Unmasked")); masked == "0\n" || unmasked != "0\n" {
				s.Errorf("mounts below /proc: %q by default, and %q when unmasked", masked, unmasked)
			}
		},
		"strict-groups": func(s podSpace) {
			for policy, want := range map[string]string{"Merge": "65534 50 60", "Strict": "65534 60"} {
				name := strings.ToLower(policy)
				s.equal(policy, s.output(name, `{securityContext: {runAsUser: 65534, supplementalGroups: [60], supplementalGroupsPolicy: `+policy+`}, containers: [{args: [id -G]}]}`), want+"\n")
			}
			user := podMain(s.await("strict", podEnded)).User.Linux
			s.equal("status", fmt.Sprint(user.UID, user.GID, user.SupplementalGroups), "65534 65534 [60 65534]")
		},
		"settings-without-effect-are-named": func(s podSpace) {
			s.start("p", `{nodeName: `+podNode+`, containers: [{resources: {limits: {example.com/absent: 1}},
				securityContext: {privileged: true, capabilities: {drop: [ALL]}, windowsOptions: {runAsUserName: user}}}]}`)
			s.awaitEvent("SettingHasNoEffect")
			s.contains("events", s.events(), "windowsOptions of container main", "capabilities.drop of container main", "example.com/absent")
		},
		"extended-resources-are-counted-and-critical-pods-preempt": func(s podSpace) {
			c.Kubectl("patch", "node", podNode, "--subresource=status", "-p", `{"status":{"capacity":{"example.com/seat":"1"}}}`)
			const container = `containers: [{resources: {limits: {example.com/seat: 1}}}]`
			s.start("first", container)
			s.create("second", `{nodeName: `+podNode+`, `+container+`}`)
			s.equal("reason", s.await("second", podEnded).Status.Reason, "OutOfexample.com/seat")
			s.start("critical", `{nodeName: `+podNode+`, priorityClassName: system-node-critical, `+container+`}`)
			first := s.await("first", podEnded)
			s.contains("the pod that made room", first.Status.Reason+podConditions(first), "Preempting", "DisruptionTarget=True")
		},
		"huge-pages-are-limited-or-refused": func(s podSpace) {
			const spec = `{nodeName: ` + podNode + `, volumes: [{name: v, emptyDir: {medium: HugePages}}], containers: [{volumeMounts: [{name: v, mountPath: /v}],
				args: ["stat -fc '%S' /v; fallocate -l 4M /v/a && echo within; fallocate -l 2M /v/b 2>&- || echo beyond"], resources: {limits: {hugepages-2Mi: 4Mi, memory: 64Mi}}}]}`
			pages, _ := strconv.Atoi(strings.TrimSpace(s.readFile("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"))) // absent without support
			limited := strings.Contains(c.OnNode(podNode, "sh", "-c", "ls /sys/fs/cgroup; cat /sys/fs/cgroup/cgroup.controllers 2>&-; true"), "hugetlb")
			if s.Log("huge pages:", pages, "with a controller:", limited); pages >= 3 && limited {
				s.equal("output", s.output("p", spec), "2097152\nwithin\nbeyond\n")
				return
			}
			s.create("p", strings.Replace(spec, "4Mi", "6Mi", 1))
			s.equal("reason", s.await("p", podEnded).Status.Reason, "OutOfhugepages-2Mi")
		},
		"files-are-copied-in-and-out": func(s podSpace) {
			s.start("p", `containers: [{}]`)
			c.Kubectl("cp", c.WriteFile("sent", "there and back"), s.namespace+"/p:/tmp/file")
			c.Kubectl("cp", s.namespace+"/p:/tmp/file", c.Dir+"/returned")
			s.equal("file", s.readFile(c.Dir+"/returned"), "there and back")
		},
		"unsupported-replica-waits": func(s podSpace) {
			pod := s.podFrom("p", podUnsupported)
			_, err := s.client.AppsV1().ReplicaSets(s.namespace).Create(s.Context(), &appsv1.ReplicaSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.ReplicaSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
			}}, metav1.CreateOptions{})
			s.check(err)
			s.awaitEvent("Unsupported: this node does not support spec.volumes[v].flexVolume")
			list, err := s.pods().List(s.Context(), metav1.ListOptions{})
			s.check(err)
			s.equal("pods", strconv.Itoa(len(list.Items)), "1")
			s.await(list.Items[0].Name, podWaitsFor("Unsupported"))
		},
		"probe-cannot-reach-the-nodes-loopback": func(s podSpace) {
			s.create("p", `containers: [{readinessProbe: {tcpSocket: {host: 127.0.0.1, port: 8080}, periodSeconds: 1}}]`)
			s.awaitEvent("the node's own loopback, which is not allowed")
		},
		"image-volume-and-variables-from-a-file": func(s podSpace) {
			s.contains("output", s.output("p", `
volumes: [{name: image, image: {reference: `+harness.ImageV2+`}}, {name: v, emptyDir: {}}]
initContainers: [{name: writer, args: ["echo \"WORD='from a file'\" >/v/env"], volumeMounts: [{name: v, mountPath: /v}]}]
containers:
- args: ["echo $WORD; ls /image; touch /image/f 2>&1; true"]
  env: [{name: WORD, valueFrom: {fileKeyRef: {volumeName: v, path: env, key: WORD}}}]
  volumeMounts: [{name: image, mountPath: /image, subPath: etc}]`), "from a file\ngroup\npasswd\n", "Read-only")
		},
		"a-shorter-grace-overrides": func(s podSpace) {
			s.start("p", `{terminationGracePeriodSeconds: 3600, containers: [{command: [sleep, "3600"]}]}`)
			s.check(s.pods().Delete(s.Context(), "p", metav1.DeleteOptions{}))
			s.awaitEvent("Killing")
			s.check(s.pods().Delete(s.Context(), "p", *metav1.NewDeleteOptions(1)))
			s.awaitGone("p")
		},
		"app-armor-is-applied-or-refused": func(s podSpace) {
			const spec = `{restartPolicy: Never, containers: [{args: [cat /proc/self/attr/current], securityContext: {appArmorProfile: {type: RuntimeDefault}}}]}`
			if s.Log("AppArmor is on:", appArmor); appArmor {
				s.contains("by default", s.output("mounter", `containers: [{args: ["mount -t tmpfs none /tmp 2>&1; true"], securityContext: {capabilities: {add: [SYS_ADMIN]}}}]`), "denied")
				s.contains("profile", s.output("p", spec), "skiff-default (enforce)")
				profile := c.WriteFile("profile", "profile pod-test flags=(attach_disconnected) {\n file, signal, unix, network, capability,\n deny /tmp/** w,\n}\n")
				c.OnNode(podNode, "apparmor_parser", "--replace", "--skip-cache", profile)
				s.contains("own profile", s.output("own", `containers: [{args: ["cat /proc/self/attr/current; touch /tmp/f 2>&1; true"],
					securityContext: {appArmorProfile: {type: Localhost, localhostProfile: pod-test}}}]`), "pod-test (enforce)", "denied")
				return
			}
			s.create("p", spec)
			s.contains("message", s.await("p", podEnded).Status.Message, "AppArmor is not enabled")
		},
		"container-of-a-killed-monitor-is-replaced": func(s podSpace) {
			_, id, _ := strings.Cut(podMain(s.start("p", `containers: [{}]`)).ContainerID, "://")
			for pid, line := range c.NodeProcesses(podNode) {
				if strings.Contains(line, " --cid "+id) {
					s.check(unix.Kill(pid, unix.SIGKILL))
				}
			}
			// The new one can listen only if the old one has gone.
			pod := s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
			s.equal("reason", podMain(pod).LastTerminationState.Terminated.Reason, "Unknown")
			s.awaitShell("p", "wget -qO- 127.0.0.1:8080", "hello")
		},
		"own-seccomp-profile": func(s podSpace) {
			const profile = `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`
			c.OnNode(podNode, "sh", "-ec", `mkdir /var/lib/kubelet/seccomp; echo "$0" >/var/lib/kubelet/seccomp/own.json`, profile)
			const spec = `containers: [{args: ["mkdir /tmp/d 2>&1; true"], securityContext: {seccompProfile: {type: Localhost, localhostProfile: %s}}}]`
			s.contains("output", s.output("p", fmt.Sprintf(spec, "own.json")), "not permitted")
			s.create("missing", fmt.Sprintf(spec, "missing.json"))
			s.awaitEvent("load seccomp profile")
		},
		"recursive-read-only": func(s podSpace) {
			c.OnNode(podNode, "sh", "-ec", "mkdir -p /var/lib/outer/inner; mount -t tmpfs none /var/lib/outer/inner")
			s.equal("output", s.output("p", `
volumes: [{name: v, hostPath: {path: /var/lib/outer}}]
containers:
- args: ["touch /plain/inner/f /deep/inner/f 2>&1; true"]
  volumeMounts: [{name: v, mountPath: /plain, readOnly: true}, {name: v, mountPath: /deep, readOnly: true, recursiveReadOnly: Enabled}]`),
				"touch: /deep/inner/f: Read-only file system\n")
			mount := podMain(s.await("p", podEnded)).VolumeMounts[1]
			s.equal("status", fmt.Sprintln(mount.Name, mount.MountPath, mount.ReadOnly, *mount.RecursiveReadOnly), "v /deep true Enabled\n")
		},
		"restart-rules": func(s podSpace) {
			s.output("p", `
volumes: [{name: v, emptyDir: {}}]
containers:
- args: ["test -e /v/ran || { touch /v/ran; exit 42; }"]
  restartPolicy: Never
  restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
  volumeMounts: [{name: v, mountPath: /v}]`)
		},
		"secrets-stay-off-the-disk": func(s podSpace) {
			const password = "correct-horse-battery-staple"
			s.putSecret("login", "", map[string]string{"password": password})
			s.start("p", `
volumes: [{name: v, secret: {secretName: login}}]
containers: [{envFrom: [{secretRef: {name: login}}], volumeMounts: [{name: v, mountPath: /v}]}]`)
			s.equal("in the pod", s.shell("p", "cat /v/password; echo $password"), password+password+"\n")
			s.equal("on the disk", c.OnNode(podNode, "sh", "-c", "grep -rlsF --exclude-dir=layers "+password+" /var/lib/skiff/agent /var/lib/kubelet /var/log; true"), "")
		},
		"logs-rotate": func(s podSpace) {
			const lines = 30_000 // of 1 KB, so three files
			pod := s.start("p", `containers: [{args: ["AWAIT_FILE; for i in $(seq 30); do seq -w ${i}000 ${i}999 | sed s/$/$(printf %01000d 0)/; sleep 0.02; done; echo end; IDLE"]}]`)
			stream, err := s.pods().GetLogs("p", &corev1.PodLogOptions{Follow: true}).Stream(s.Context())
			s.check(err)
			s.release("p")
			followed := 0
			for scanner := bufio.NewScanner(stream); scanner.Scan() && scanner.Text() != "end"; {
				followed++
			}
			s.check(stream.Close())
			s.equal("lines followed and read", fmt.Sprint(followed, strings.Count(s.log("p", corev1.PodLogOptions{}), "\n")-1), fmt.Sprint(lines, lines))
			s.equal("lines in a long tail", fmt.Sprint(strings.Count(s.log("p", corev1.PodLogOptions{TailLines: new(int64(25_000))}), "\n")), "25000")
			parts, err := filepath.Glob(c.NodePath(podNode, "/var/log/pods/"+s.namespace+"_p_"+string(pod.UID)+"/main/0.log*"))
			s.check(err)
			s.equal("files", strconv.Itoa(len(parts)), "4")
			s.contains("through the link", c.OnNode(podNode, "sh", "-c", "tail -n1 /var/log/containers/p_"+s.namespace+"_main-*.log"), " stdout F end\n")
		},
		"registry-with-a-password": func(s podSpace) {
			image := podRegistry(s, c)
			s.create("p", `{imagePullSecrets: [{name: login}], containers: [{image: "`+image+`"}]}`)
			s.await("p", podWaitsFor("ImagePullBackOff"))
			login, err := json.Marshal(map[string]map[string]*authn.AuthConfig{"auths": {strings.Split(image, "/")[0]: {Username: "user", Password: "password"}}})
			s.check(err)
			s.putSecret("login", corev1.SecretTypeDockerConfigJson, map[string]string{corev1.DockerConfigJsonKey: string(login)})
			s.contains("imageID", podMain(s.await("p", harness.PodReady)).ImageID, "/team/app@sha256:")
			s.equal("version", s.shell("p", "echo $VERSION"), "private\n")

			s.equal("image volume", s.output("volume", `{imagePullSecrets: [{name: login}], volumes: [{name: v, image: {reference: "`+image+`", pullPolicy: Always}}],
				containers: [{args: [ls /v], volumeMounts: [{name: v, mountPath: /v}]}]}`), "bin\netc\ntmp\n")
			s.equal("its digest", podMain(s.await("volume", podEnded)).VolumeMounts[0].VolumeStatus.Image.ImageRef, podMain(s.await("p", harness.PodReady)).ImageID)

			other := newPodSpace(s.T, c.Config)
			other.create("p", `containers: [{image: "`+image+`", imagePullPolicy: IfNotPresent}]`)
			s.contains("message", podMain(other.await("p", podWaitsFor("ImagePullBackOff"))).State.Waiting.Message, "401")
		},
		"loaded-image-ends-a-back-off": func(s podSpace) {
			const late = "example.com/late:1"
			s.create("p", `containers: [{image: "`+late+`", imagePullPolicy: Never}]`)
			s.await("p", podWaitsFor("ErrImageNeverPull"))
			image, err := harness.NewImage("late")
			s.check(err)
			podLoadImage(s, c, late, image)
			s.await("p", harness.PodReady)
		},
		"layers-and-settings-of-an-image": func(s podSpace) {
			image, err := harness.NewImage("layered")
			s.check(err)
			layers := []map[string][]byte{{"old/file": nil, "gone": nil}, {"old/.wh..wh..opq": nil, "old/new": nil, ".wh.gone": nil}}
			for i := range 100 {
				layers = append(layers, map[string][]byte{"top": fmt.Appendln(nil, i)})
			}
			for _, files := range layers {
				layer, err := crane.Layer(files)
				s.check(err)
				image, err = mutate.AppendLayers(image, layer)
				s.check(err)
			}
			image, err = mutate.Config(image, v1.Config{User: "nobody", WorkingDir: "/work", Volumes: map[string]struct{}{"/tmp": {}}, Env: []string{"PATH=/bin"}})
			s.check(err)
			podLoadImage(s, c, "example.com/layered:1", image)
			s.equal("output", s.output("p", `
containers:
- image: example.com/layered:1
  args: ["echo $(id -u) $PWD $(ls /old /gone 2>&-) $(stat -c %s /top); touch /tmp/f"]
  securityContext: {readOnlyRootFilesystem: true}`), "65534 /work /old: new 3\n")
		},
		"mounts-propagate": func(s podSpace) {
			const volume = `volumes: [{name: v, hostPath: {path: /var/lib/shared}}]`
			s.start("listener", `{`+volume+`, containers: [{volumeMounts: [{name: v, mountPath: /v, mountPropagation: HostToContainer}]}]}`)
			s.start("mounter", `{`+volume+`, containers: [{securityContext: {privileged: true}, volumeMounts: [{name: v, mountPath: /v, mountPropagation: Bidirectional}]}]}`)
			s.shell("mounter", "mkdir /v/m; mount -t tmpfs none /v/m; echo seen >/v/m/f")
			s.equal("in the other pod", s.shell("listener", "cat /v/m/f"), "seen\n")
			s.remove("mounter")
			s.remove("listener")
			s.equal("on the node", c.OnNode(podNode, "cat", "/var/lib/shared/m/f"), "seen\n")
		},
		"removal-does-not-cross-a-mount": func(s podSpace) {
			dir := s.hostDir()
			s.check(os.WriteFile(dir+"/precious", []byte("data"), 0o644))
			pod := s.start("p", `{volumes: [{name: v, emptyDir: {}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
			inside := "/var/lib/kubelet/pods/" + string(pod.UID) + "/volumes/kubernetes.io~empty-dir/v/bound"
			c.OnNode(podNode, "sh", "-c", "mkdir "+inside+" && mount --bind "+dir+" "+inside)
			s.remove("p")
			s.equal("files", s.readFile(dir+"/precious")+c.OnNode(podNode, "sh", "-c", "ls -d "+inside+" 2>&-; true"), "data")
		},
		"static-pod-follows-its-file": func(s podSpace) {
			path := c.NodePath(podNode, "/var/lib/skiff/agent/manifests/web.yaml")
			write := func(image string) {
				text := "\ufeff---\r\napiVersion: v1\r\nkind: Pod\r\nmetadata: {name: web, namespace: " + s.namespace + "}\r\nspec: {containers: [{name: main, image: " + image + "}]}\r\n---\r\n"
				s.check(os.WriteFile(path, []byte(text), 0o600))
			}
			write(harness.Image)
			first := s.await("web-"+podNode, harness.PodReady)
			s.check(s.pods().Delete(s.Context(), first.Name, metav1.DeleteOptions{}))
			s.await(first.Name, func(pod *corev1.Pod) bool { return pod.UID != first.UID && harness.PodReady(pod) })
			write(harness.ImageV2)
			s.await(first.Name, func(pod *corev1.Pod) bool { return podMain(pod).Image == harness.ImageV2 })
			s.check(os.Remove(path))
			s.awaitGone(first.Name)
		},
		"runtime-class": func(s podSpace) {
			for _, handler := range []string{"crun", "absent"} {
				_, err := s.client.NodeV1().RuntimeClasses().Create(s.Context(), &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: handler}, Handler: handler}, metav1.CreateOptions{})
				s.check(err)
				s.create(handler, `{runtimeClassName: `+handler+`, containers: [{}]}`)
			}
			s.await("crun", harness.PodReady)
			s.awaitEvent(`no runtime for "absent" is configured`)
		},
	})
}

func podLoadImage(s podSpace, c *harness.Cluster, reference string, image v1.Image) {
	tag, err := name.NewTag(reference)
	s.check(err)
	archive := filepath.Join(s.TempDir(), "image.tar")
	s.check(tarball.WriteToFile(archive, tag, image))
	_, err = harness.Run(c.Command("image", "load", archive))
	s.check(err)
}

// podListenOnNode listens on the node's loopback, where a registry needs no TLS.
func podListenOnNode(s podSpace, c *harness.Cluster) (listener net.Listener) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", c.Daemon(podNode, "agent")))
	s.check(err)
	var thread sync.WaitGroup
	thread.Go(func() {
		runtime.LockOSThread() // and so the thread ends with this goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
	})
	thread.Wait()
	s.check(errors.Join(err, namespace.Close()))
	return listener
}

// podRegistry serves one image to those with a password, and returns its name.
func podRegistry(s podSpace, c *harness.Cluster) string {
	listener := podListenOnNode(s, c)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	})}}
	server.Start()
	s.Cleanup(server.Close)
	backDoor := httptest.NewServer(images)
	defer backDoor.Close()
	tag, err := name.NewTag(backDoor.Listener.Addr().String() + "/team/app:1")
	s.check(err)
	image, err := harness.NewImage("private")
	s.check(err)
	s.check(remote.Write(tag, image))
	return listener.Addr().String() + "/team/app:1"
}
