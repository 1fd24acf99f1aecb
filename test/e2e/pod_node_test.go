//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

const podNode = "skiff-1"

// TestPodsOnSkiff covers what is Skiff's own, or needs a look at the node.
func TestPodsOnSkiff(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	runPodCases(t, c.Config, podCases{
		"seccomp-is-on-by-default": func(s podSpace) {
			// The second container gets the filter that was compiled for the first.
			for _, name := range []string{"first", "second"} {
				s.contains("output", s.output(name, `containers: [{args: ["grep Seccomp: /proc/1/status; unshare -U true 2>&1; true"]}]`), "Seccomp:\t2\n", "not permitted")
			}
		},
		"unsupported-fields-fail-the-pod": func(s podSpace) {
			for i, c := range [][2]string{
				{"spec.hostUsers", `{hostUsers: false, containers: [{}]}`},
				{"spec.volumes[v].iscsi", `{volumes: [{name: v, iscsi: {targetPortal: none, iqn: "iqn.2001-04.com.example:x", lun: 0}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`},
			} {
				name := s.create(fmt.Sprint("p", i), c[1]).Name
				pod := s.await(name, podEnded)
				s.equal("status", pod.Status.Reason+" "+podMain(pod).ContainerID, "Unsupported ")
				s.awaitEvent("Unsupported: Pod was rejected: this node does not support " + c[0])
			}
		},
		"unsupported-replica-waits": func(s podSpace) {
			pod := s.podFrom("p", `{hostUsers: false, containers: [{}]}`)
			_, err := s.client.AppsV1().ReplicaSets(s.namespace).Create(s.Context(), &appsv1.ReplicaSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.ReplicaSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
			}}, metav1.CreateOptions{})
			s.check(err)
			s.awaitEvent("Unsupported: this node does not support spec.hostUsers")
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
			if strings.HasPrefix(s.readFile("/sys/module/apparmor/parameters/enabled"), "Y") {
				s.contains("profile", s.output("p", spec), "skiff-default (enforce)")
				return
			}
			s.create("p", spec)
			s.contains("message", s.await("p", podEnded).Status.Message, "AppArmor is not enabled")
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
			archive := filepath.Join(s.TempDir(), "late.tar")
			s.check(tarball.WriteToFile(archive, name.MustParseReference(late), image))
			c.Skiff("image", "load", archive)
			s.await("p", harness.PodReady)
		},
	})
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

// podTraces lists all that pods have on the node.
func podTraces(c *harness.Cluster) string {
	return c.OnNode(podNode, "sh", "-c", `
		cd /run/skiff/agent
		find bundles runtime sandboxes pods /var/lib/skiff/agent/containers /var/lib/skiff/agent/pods /var/lib/kubelet/pods /var/log/pods /var/log/containers -mindepth 1 -maxdepth 1
		find /sys/fs/cgroup -type d -path '*/skiff-pods/*pod*' -prune
		grep -e /run/skiff/agent/ -e /var/lib/kubelet/ /proc/self/mountinfo
		ip -o link show type veth | grep -v eth0
		grep -lsx -e conmon -e crun -e hello -e sleep /proc/[0-9]*/comm
		true`)
}

func podAwaitNoTraces(s podSpace, c *harness.Cluster) {
	s.Helper()
	s.eventually(func() error {
		if traces := podTraces(c); traces != "" {
			return fmt.Errorf("left on the node:\n%s", traces)
		}
		return nil
	})
}

func TestPodsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.putConfigMap("settings", map[string]string{"a": "before"})
	before := s.start("server", `
volumes: [{name: v, configMap: {name: settings}}]
initContainers: [{name: init, args: ["true"]}]
containers: [{readinessProbe: {httpGet: {port: 8080}, periodSeconds: 3600}, volumeMounts: [{name: v, mountPath: /v}]}]`)
	s.start("ends", `{restartPolicy: Never, containers: [{command: [sh, -c, "trap 'exit 9' USR1; touch /tmp/go; sleep 3600 & wait", unattended]}]}`)
	s.awaitShell("ends", "ls /tmp", "go")
	s.start("deleted", `{volumes: [{name: v, emptyDir: {medium: Memory}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
	s.contains("traces", podTraces(c), "/cgroup/", "/comm", "/var/log/containers/", "sandboxes/", "link/ether")

	// All this happens while no agent is looking.
	s.check(syscall.Kill(c.Daemon(podNode, "agent"), syscall.SIGSTOP))
	s.putConfigMap("settings", map[string]string{"a": "after"})
	s.check(s.pods().Delete(t.Context(), "deleted", *metav1.NewDeleteOptions(0)))
	for pid, line := range harness.Processes() {
		if strings.HasSuffix(line, " unattended") {
			s.check(syscall.Kill(pid, syscall.SIGUSR1))
		}
	}
	c.Crash(podNode, "agent")

	s.equal("exit code", fmt.Sprint(podMain(s.await("ends", podEnded)).State.Terminated.ExitCode), "9")
	s.awaitShell("server", "cat /v/a", "after")
	s.equal("version of the pod that was left alone", s.await("server", harness.PodReady).ResourceVersion, before.ResourceVersion)
	s.contains("log", s.log("server", corev1.PodLogOptions{}), "listening")
	s.remove("server")
	s.remove("ends")
	podAwaitNoTraces(s, c)
}

func TestPodChurnWithCrashesRunsEachOnce(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	dir, random := s.hostDir(), rand.New(rand.NewPCG(1, 2))
	var jobs []string
	for round := range 8 {
		for i := range 4 {
			job := fmt.Sprintf("job-%d-%d", round, i)
			jobs = append(jobs, job)
			s.create(job, `
restartPolicy: Never
volumes: [{name: v, hostPath: {path: `+dir+`}}]
initContainers: [{name: init, args: ["echo init >>/v/runs"], volumeMounts: &v [{name: v, mountPath: /v, subPath: `+job+`}]}]
containers: [{args: ["echo main >>/v/runs"], volumeMounts: *v}]`)
			s.create(fmt.Sprintf("server-%d-%d", round, i), `containers: [{}]`)
			if round > 0 {
				s.check(s.pods().Delete(t.Context(), fmt.Sprintf("server-%d-%d", round-1, i), *metav1.NewDeleteOptions(int64(i % 2))))
			}
		}
		<-time.After(time.Duration(random.IntN(150)) * time.Millisecond)
		c.Crash(podNode, "agent")
	}
	for _, job := range jobs {
		pod := s.await(job, podEnded)
		s.equal(job, fmt.Sprint(pod.Status.Phase, " ", s.readFile(filepath.Join(dir, job, "runs"))), "Succeeded init\nmain\n")
	}
	s.check(s.pods().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	podAwaitNoTraces(s, c)
}

func TestPodsResumeAfterDown(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.start("server", `
volumes: [{name: v, emptyDir: {}}]
initContainers: [{name: init, args: ["echo init >>/v/story"], volumeMounts: &v [{name: v, mountPath: /v}]}]
containers: [{volumeMounts: *v, lifecycle: {preStop: {exec: {command: [sh, -c, "echo stop >>/v/story"]}}}}]`)
	s.start("interrupted", `{restartPolicy: Never, containers: [{}]}`)
	s.output("finished", `containers: [{args: [echo done]}]`)
	c.Skiff("down")
	c.Up()

	s.await("server", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.equal("story", s.shell("server", "cat /v/story"), "init\nstop\ninit\n")
	pod := s.await("interrupted", podEnded)
	s.equal("the pod that was to run once", fmt.Sprint(pod.Status.Phase, " ", podMain(pod).RestartCount), "Failed 0")
	s.equal("the finished pod", string(s.await("finished", podEnded).Status.Phase)+" "+s.log("finished", corev1.PodLogOptions{}), "Succeeded done\n")
}
