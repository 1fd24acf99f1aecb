//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"sigs.k8s.io/yaml"

	"skiff/test/harness"
)

// Scripts for containers: one that stays until it is told to go, and the end of
// one that goes once /tmp/go exists.
const (
	podIdle      = `trap 'exit 0' TERM; while :; do sleep 3600 & wait; done`
	podAwaitFile = `until [ -e /tmp/go ]; do sleep 0.05; done`
)

// podCases describe Kubernetes, and need nothing but a kubeconfig. A name that
// begins with "since-" says which release brought the behaviour.
type podCases map[string]func(podSpace)

var podKubernetesCases = []podCases{
	podLifeCases, podRestartCases, podProbeCases, podResourceCases, podEnvironmentCases, podSecurityCases,
	podVolumeCases, podFileCases, podStreamCases, podUpdateCases, podObjectCases, mountCases, csiCases,
}

// TestPods runs on a new node, or on the cluster that SKIFF_TEST_KUBECONFIG
// names, which must have the images of harness.ImageArchive.
func TestPods(t *testing.T) {
	t.Parallel()
	var config *rest.Config
	if path := os.Getenv("SKIFF_TEST_KUBECONFIG"); path == "" {
		config = harness.Up(t, 1).Config
	} else {
		_, err := harness.ImageArchive()
		harness.Check(t, err)
		config, err = clientcmd.BuildConfigFromFlags("", path)
		harness.Check(t, err)
		config.QPS = -1
	}
	runPodCases(t, config, podKubernetesCases...)
}

func runPodCases(t *testing.T, config *rest.Config, groups ...podCases) {
	// The cases mostly wait, so more run at once than -parallel would allow.
	parallel, err := strconv.Atoi(flag.Lookup("test.parallel").Value.String())
	harness.Check(t, err)
	turns := make(chan struct{}, min(parallel*parallel*2, 8))
	for _, cases := range groups {
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			turns <- struct{}{}
			go func() {
				defer func() { <-turns }()
				t.Run(name, func(t *testing.T) { cases[name](newPodSpace(t, config)) })
			}()
		}
	}
	for range cap(turns) {
		turns <- struct{}{}
	}
}

// podSpace is a namespace of one test's own. Its methods fail the test on an error.
type podSpace struct {
	*testing.T
	config    *rest.Config
	client    kubernetes.Interface
	namespace string
}

func newPodSpace(t *testing.T, config *rest.Config) podSpace {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	harness.Check(t, err)
	namespace, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "pods-"}}, metav1.CreateOptions{})
	harness.Check(t, err)
	s := podSpace{t, config, client, namespace.Name}
	s.eventually(func() error {
		_, err := client.CoreV1().ServiceAccounts(s.namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("events:\n%s", s.events())
		} else { // or their probes and restarts would slow the cases to come
			_ = s.pods().DeleteCollection(context.Background(), *metav1.NewDeleteOptions(1), metav1.ListOptions{}) // the test may have stopped the cluster
		}
	})
	return s
}

func (s podSpace) pods() corev1client.PodInterface { return s.client.CoreV1().Pods(s.namespace) }

func (s podSpace) check(err error) {
	s.Helper()
	harness.Check(s, err)
}

func (s podSpace) eventually(condition func() error) {
	s.Helper()
	harness.Eventually(s, condition)
}

func (s podSpace) equal(what, got, want string) {
	s.Helper()
	if got != want {
		s.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func (s podSpace) contains(what, got string, wants ...string) {
	s.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			s.Errorf("%s lacks %q:\n%s", what, want, got)
		}
	}
}

// podFrom reads a spec in YAML. Containers default to the test image and the
// name main, and one word of args is a shell script.
func (s podSpace) podFrom(name, spec string) *corev1.Pod {
	s.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pod": name}}}
	spec = strings.NewReplacer("\t", "  ", "IDLE", podIdle, "AWAIT_FILE", podAwaitFile).Replace(spec)
	s.check(yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Name, c.Image = cmp.Or(c.Name, "main"), cmp.Or(c.Image, harness.Image)
			if len(c.Args) == 1 && c.Command == nil {
				c.Command = []string{"sh", "-c"}
			}
		}
	}
	return pod
}

func (s podSpace) submit(pod *corev1.Pod) *corev1.Pod {
	s.Helper()
	pod, err := s.pods().Create(s.Context(), pod, metav1.CreateOptions{})
	s.check(err)
	return pod
}

func (s podSpace) create(name, spec string) *corev1.Pod {
	s.Helper()
	return s.submit(s.podFrom(name, spec))
}

func (s podSpace) start(name, spec string) *corev1.Pod {
	s.Helper()
	s.create(name, spec)
	return s.await(name, harness.PodReady)
}

// output runs a pod to its successful end, and returns its log.
func (s podSpace) output(name, spec string) string {
	s.Helper()
	pod := s.podFrom(name, spec)
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	s.submit(pod)
	pod = s.await(name, podEnded)
	log := s.log(name, corev1.PodLogOptions{Container: "main"})
	if pod.Status.Phase != corev1.PodSucceeded {
		s.Fatalf("pod %s failed: %s\n%s", name, &pod.Status, log)
	}
	return log
}

func (s podSpace) await(name string, condition func(*corev1.Pod) bool) (pod *corev1.Pod) {
	s.Helper()
	s.eventually(func() (err error) {
		if pod, err = s.pods().Get(s.Context(), name, metav1.GetOptions{}); err == nil && !condition(pod) {
			err = fmt.Errorf("pod %s has status %s", name, &pod.Status)
		}
		return err
	})
	return pod
}

func podEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// podMain is the status of the pod's first container.
func podMain(pod *corev1.Pod) corev1.ContainerStatus {
	if len(pod.Status.ContainerStatuses) == 0 {
		return corev1.ContainerStatus{}
	}
	return pod.Status.ContainerStatuses[0]
}

func podWaitsFor(reason string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		waiting := podMain(pod).State.Waiting
		return waiting != nil && waiting.Reason == reason
	}
}

func podRestarted(times int32) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return podMain(pod).RestartCount >= times }
}

func podHasCondition(text string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return strings.Contains(podConditions(pod), text) }
}

func podConditions(pod *corev1.Pod) string {
	var all []string
	for _, c := range pod.Status.Conditions {
		all = append(all, strings.TrimSpace(fmt.Sprintf("%s=%s %s", c.Type, c.Status, c.Reason)))
	}
	return strings.Join(all, ", ")
}

func (s podSpace) patch(name, patch string, subresources ...string) {
	s.Helper()
	_, err := s.pods().Patch(s.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	s.check(err)
}

func (s podSpace) remove(name string) {
	s.Helper()
	s.check(s.pods().Delete(s.Context(), name, metav1.DeleteOptions{}))
	s.awaitGone(name)
}

func (s podSpace) awaitGone(name string) {
	s.Helper()
	s.eventually(func() error {
		if pod, err := s.pods().Get(s.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return cmp.Or(err, fmt.Errorf("pod %s is still there: %s", name, &pod.Status))
		}
		return nil
	})
}

func (s podSpace) log(name string, options corev1.PodLogOptions) string {
	s.Helper()
	text, err := s.pods().GetLogs(name, &options).Do(s.Context()).Raw()
	s.check(err)
	return string(text)
}

// events has a line "Reason: message" for each of the namespace's events.
func (s podSpace) events() string {
	list, err := s.client.CoreV1().Events(s.namespace).List(context.WithoutCancel(s.Context()), metav1.ListOptions{})
	if err != nil {
		return err.Error()
	}
	var lines strings.Builder
	for _, event := range list.Items {
		fmt.Fprintf(&lines, "%s: %s\n", event.Reason, event.Message)
	}
	return lines.String()
}

func (s podSpace) awaitText(what string, get func() string, want string) {
	s.Helper()
	s.eventually(func() error {
		if got := get(); !strings.Contains(got, want) {
			return fmt.Errorf("%s lacks %q:\n%s", what, want, got)
		}
		return nil
	})
}

func (s podSpace) awaitEvent(text string) {
	s.Helper()
	s.awaitText("the list of events", s.events, text)
}

func (s podSpace) awaitShell(name, script, want string) {
	s.Helper()
	s.awaitText("the output of "+script, func() string { return s.shell(name, "("+script+") 2>&1; true") }, want)
}

// fromNode reads a path of the node's own API.
func (s podSpace) fromNode(node, path string) []byte {
	s.Helper()
	body, err := s.client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", node, "proxy", path).DoRaw(s.Context())
	s.check(err)
	return body
}

func (s podSpace) node(name string) *corev1.Node {
	s.Helper()
	node, err := s.client.CoreV1().Nodes().Get(s.Context(), name, metav1.GetOptions{})
	s.check(err)
	return node
}

func (s podSpace) request(name, subresource string) *rest.Request {
	return s.client.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Name(name).SubResource(subresource)
}

// stream runs a command in the container main, or with none attaches to it.
func (s podSpace) stream(name string, streams remotecommand.StreamOptions, command ...string) error {
	options := &corev1.PodExecOptions{
		Container: "main", Command: command, TTY: streams.Tty,
		Stdin: streams.Stdin != nil, Stdout: streams.Stdout != nil, Stderr: streams.Stderr != nil,
	}
	subresource := "exec"
	if len(command) == 0 {
		subresource = "attach"
	}
	executor, err := remotecommand.NewWebSocketExecutor(s.config, "GET", s.request(name, subresource).VersionedParams(options, scheme.ParameterCodec).URL().String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.Context(), harness.Patience)
	defer cancel()
	return executor.StreamWithContext(ctx, streams)
}

func (s podSpace) shell(name, script string) string {
	s.Helper()
	var out, complaint strings.Builder
	if err := s.stream(name, remotecommand.StreamOptions{Stdout: &out, Stderr: &complaint}, "sh", "-c", script); err != nil {
		s.Fatalf("%s: %v\n%s%s", script, err, &out, &complaint)
	}
	return out.String()
}

// release lets a container past AWAIT_FILE.
func (s podSpace) release(name string) { s.signal(name, "/tmp/go") }

// signal makes a file that a container waits for. Its exit may cut the command short.
func (s podSpace) signal(name, path string) {
	_ = s.stream(name, remotecommand.StreamOptions{Stdout: io.Discard}, "touch", path)
}

func (s podSpace) putConfigMap(name string, data map[string]string) {
	s.Helper()
	object, objects := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, s.client.CoreV1().ConfigMaps(s.namespace)
	_, err := objects.Create(s.Context(), object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = objects.Update(s.Context(), object, metav1.UpdateOptions{})
	}
	s.check(err)
}

func (s podSpace) putSecret(name string, kind corev1.SecretType, data map[string]string) {
	s.Helper()
	object, objects := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: kind, StringData: data}, s.client.CoreV1().Secrets(s.namespace)
	_, err := objects.Create(s.Context(), object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = objects.Update(s.Context(), object, metav1.UpdateOptions{})
	}
	s.check(err)
}

// hostDir makes a directory that the node sees at the same path.
func (s podSpace) hostDir() string {
	s.Helper()
	dir := s.TempDir()
	s.check(os.Chmod(dir, 0o777))
	return dir
}

func (s podSpace) readFile(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
