//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"skiff/test/harness"
)

// podShowLimits prints a container's memory limit and CPU quota on either kind of cgroup, with "max" for none.
const podShowLimits = `cd /sys/fs/cgroup; echo $(cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us 2>&- | cut -d' ' -f1 | sed -E 's/^(-1|[0-9]{19})$/max/')`

// resize patches the pod with a spec in YAML.
func (s podSpace) resize(name, spec string) {
	s.Helper()
	patch, err := yaml.YAMLToJSON([]byte("spec: " + spec))
	s.check(err)
	s.patch(name, string(patch), "resize")
}

// podResized holds once the status shows each container with what the spec asks for.
func podResized(pod *corev1.Pod) bool {
	for _, status := range pod.Status.ContainerStatuses {
		for _, container := range pod.Spec.Containers {
			if container.Name == status.Name && !apiequality.Semantic.DeepEqual(status.Resources, &container.Resources) {
				return false
			}
		}
	}
	return pod.Status.ObservedGeneration == pod.Generation && !podHasCondition("PodResize")(pod) && harness.PodReady(pod)
}

var podResourceCases = podCases{
	"resize-that-needs-a-restart": func(s podSpace) {
		s.start("p", `containers: [{resources: {limits: {memory: 64Mi}}, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]`)
		s.patch("p", `{"spec":{"containers":[{"name":"main","resources":{"limits":{"memory":"96Mi"}}}]}}`, "resize")
		s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
		s.equal("limit", s.shell("p", podShowLimits), "100663296 max\n")
	},
	"resize-past-the-node-is-infeasible": func(s podSpace) {
		s.start("p", `containers: [{resources: {requests: {cpu: 10m}}}]`)
		s.patch("p", `{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"9999"}}}]}}`, "resize")
		pod := s.await("p", podHasCondition("PodResizePending=True Infeasible"))
		s.equal("allocated", pod.Status.ContainerStatuses[0].AllocatedResources.Cpu().String(), "10m")
		s.remove("p")
	},
	"out-of-memory": func(s podSpace) {
		// containerd misses a kill that comes before it has finished starting the container.
		s.start("p", `{restartPolicy: Never, containers: [{args: ["AWAIT_FILE; exec dd if=/dev/zero of=/dev/null bs=64M count=1"], resources: {limits: {memory: 32Mi, cpu: 500m}, requests: {cpu: 10m}}}]}`)
		s.release("p")
		end := podMain(s.await("p", podEnded)).State.Terminated
		s.equal("end", fmt.Sprint(end.Reason, " ", end.ExitCode), "OOMKilled 137")
	},
	"limits-and-resize": func(s podSpace) {
		s.start("p", `containers: [{resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 500m, memory: 64Mi}}}]`)
		s.equal("limits", s.shell("p", podShowLimits), "67108864 50000\n")
		s.patch("p", `{"spec":{"containers":[{"name":"main","resources":{"limits":{"cpu":"700m","memory":"96Mi"}}}]}}`, "resize")
		pod := s.await("p", func(pod *corev1.Pod) bool { return podMain(pod).Resources.Limits.Memory().String() == "96Mi" })
		s.awaitShell("p", podShowLimits, "100663296 70000\n")
		s.equal("restarts", fmt.Sprint(podMain(pod).RestartCount), "0")
	},
	"node-refuses-what-does-not-fit": func(s podSpace) {
		node := s.start("first", `containers: [{}]`).Spec.NodeName
		for reason, spec := range map[string]string{
			"OutOfcpu":          `containers: [{resources: {requests: {cpu: "9999"}}}]`,
			"PodOSNotSupported": `os: {name: windows}, containers: [{}]`,
			"NodeAffinity":      `nodeSelector: {absent: label}, containers: [{}]`,
			"SysctlForbidden":   `securityContext: {sysctls: [{name: kernel.msgmax, value: "1"}]}, containers: [{}]`,
		} {
			s.create(strings.ToLower(reason), `{nodeName: `+node+`, `+spec+`}`)
			s.equal("reason", s.await(strings.ToLower(reason), podEnded).Status.Reason, reason)
		}
	},
	"classes-of-service": func(s podSpace) {
		const script = `args: [cat /proc/self/oom_score_adj]`
		for name, c := range map[string]struct{ resources, class, score string }{
			"none":  {``, "BestEffort", "1000\n"},
			"some":  {`requests: {cpu: 10m}`, "Burstable", "999\n"},
			"equal": {`limits: {cpu: 200m, memory: 32Mi}`, "Guaranteed", ""}, // the score is -997 where the node may lower one
		} {
			out := s.output(name, `containers: [{`+script+`, resources: {`+c.resources+`}}]`)
			s.equal("class", string(s.await(name, podEnded).Status.QOSClass), c.class)
			if !strings.HasPrefix(out, c.score) || c.score == "" && out[0] != '-' && out[0] != '0' {
				s.Errorf("a %s container shows %q", c.class, out)
			}
		}
	},
	"resize-of-several-containers": func(s podSpace) {
		const usual = `requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 400m, memory: 64Mi}`
		all := []struct{ name, before, after, want string }{
			{"same", usual, usual, "67108864 40000"},
			{"up", usual, `requests: {cpu: 20m, memory: 16Mi}, limits: {cpu: 500m, memory: 96Mi}`, "100663296 50000"},
			{"down", usual, `requests: {cpu: 5m, memory: 4Mi}, limits: {cpu: 300m, memory: 48Mi}`, "50331648 30000"},
			{"mixed", usual, `limits: {cpu: 300m, memory: 96Mi}`, "100663296 30000"},
			{"limited", `requests: {cpu: 10m, memory: 8Mi}`, usual, "67108864 40000"},
			{"requesting", ``, `requests: {cpu: 10m, memory: 8Mi}`, "max max"},
		}
		var before, after []string
		for _, c := range all {
			before = append(before, fmt.Sprintf(`{name: %s, args: ["trap exit TERM; while :; do %s; sleep 0.5; done"], resources: {%s}}`, c.name, podShowLimits, c.before))
			after = append(after, fmt.Sprintf(`{name: %s, resources: {%s}}`, c.name, c.after))
		}
		s.start("p", `containers: [`+strings.ReplaceAll(strings.Join(before, ", "), "$", "$$")+`]`)
		s.resize("p", `{containers: [`+strings.Join(after, ", ")+`]}`)
		for _, status := range s.await("p", podResized).Status.ContainerStatuses {
			s.equal("restarts of "+status.Name, fmt.Sprint(status.RestartCount), "0")
		}
		for _, c := range all {
			s.awaitText("the limits of "+c.name, func() string { return s.log("p", corev1.PodLogOptions{Container: c.name, TailLines: new(int64(1))}) }, c.want+"\n")
		}
	},
	"resize-by-replacing-to-an-equivalent": func(s podSpace) {
		s.start("p", `containers: [{resources: {requests: {cpu: 2m}}}]`)
		s.eventually(func() error {
			pod := s.await("p", harness.PodReady)
			s.check(json.Unmarshal([]byte(`{"cpu":"1m"}`), &pod.Spec.Containers[0].Resources.Requests)) // the same weight to the kernel
			_, err := s.pods().UpdateResize(s.Context(), "p", pod, metav1.UpdateOptions{})
			return err
		})
		pod, part := s.await("p", podResized), &corev1.Pod{}
		s.equal("request", podMain(pod).Resources.Requests.Cpu().String(), "1m")
		s.check(s.client.CoreV1().RESTClient().Get().Namespace(s.namespace).Resource("pods").Name("p").SubResource("resize").Do(s.Context()).Into(part))
		s.equal("the pod as the subresource shows it", part.Spec.String()+podMain(part).Resources.String(), pod.Spec.String()+podMain(pod).Resources.String())
	},
	"resize-below-the-use-waits": func(s podSpace) {
		s.start("p", `containers: [{resources: {requests: {memory: 4Mi}, limits: {memory: 64Mi}}}]`)
		s.shell("p", "head -c 30000000 /dev/zero >/dev/shm/f")
		s.resize("p", `{containers: [{name: main, resources: {limits: {memory: 24Mi}}}]}`)
		s.await("p", podHasCondition("PodResizeInProgress=True Error"))
		s.shell("p", "rm /dev/shm/f")
		s.equal("restarts", fmt.Sprint(podMain(s.await("p", podResized)).RestartCount), "0")
		s.equal("limits", s.shell("p", podShowLimits), "25165824 max\n")
	},
	"resources-of-the-whole-pod": func(s podSpace) {
		for name, c := range map[string]struct{ pod, container, want string }{
			"limits":    {`limits: {cpu: 200m, memory: 64Mi}`, ``, "Guaranteed 200m 64Mi 67108864 20000\n"},
			"completed": {`limits: {cpu: 200m, memory: 64Mi}`, `requests: {cpu: 10m, memory: 8Mi}`, "Burstable 10m 8Mi 67108864 20000\n"},
			"requests":  {`requests: {cpu: 10m, memory: 8Mi}`, ``, "Burstable 10m 8Mi max max\n"},
		} {
			pod := s.start(name, `{resources: {`+c.pod+`}, containers: [{resources: {`+c.container+`}}]}`)
			s.equal(name, fmt.Sprint(pod.Status.QOSClass, " ", pod.Spec.Resources.Requests.Cpu(), pod.Spec.Resources.Requests.Memory(), " ", s.shell(name, podShowLimits)), c.want)
			s.remove(name)
		}
	},
	"since-1.36-resize-of-the-whole-pod": func(s podSpace) {
		s.start("p", `{resources: {requests: {cpu: 20m, memory: 16Mi}, limits: {cpu: 400m, memory: 64Mi}},
			containers: [{}, {name: own, args: ["IDLE"], resources: {requests: {cpu: 5m, memory: 4Mi}, limits: {cpu: 200m, memory: 32Mi}}}]}`)
		for _, c := range []struct{ resources, status, limits string }{
			{`requests: {cpu: 30m, memory: 24Mi}, limits: {cpu: 600m, memory: 96Mi}`, "30m 24Mi 600m 96Mi", "100663296 60000\n"},
			{`requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 300m, memory: 48Mi}`, "10m 8Mi 300m 48Mi", "50331648 30000\n"},
		} {
			s.resize("p", `{resources: {`+c.resources+`}}`)
			pod := s.await("p", podResized)
			allocated, limits := pod.Status.AllocatedResources, pod.Status.Resources.Limits
			s.equal("status", fmt.Sprint(allocated.Cpu(), allocated.Memory(), limits.Cpu(), limits.Memory(), podMain(pod).RestartCount), c.status+" 0")
			s.equal("limits", s.shell("p", podShowLimits), c.limits)
		}
	},
	"container-over-its-disk-limit-evicts": func(s podSpace) {
		s.create("p", `{terminationGracePeriodSeconds: 1, containers: [{args: ["head -c 2000000 /dev/zero >/big; exec sleep 3600"], resources: {limits: {ephemeral-storage: 1Mi}}}]}`)
		pod := s.await("p", podEnded)
		s.contains("status", pod.Status.Reason+": "+pod.Status.Message, "Evicted: Pod ephemeral local storage usage exceeds the total limit of containers 1Mi")
	},
}
