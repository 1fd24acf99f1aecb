package pods

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"skiff/agent/cri"
	"skiff/internal/ranges"
)

// world plays the runtime and the master for one pod, and takes no time.
type world struct {
	state
	story []string
	ids   int
}

func newWorld(t interface{ Fatal(...any) }, spec string) *world {
	pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways}}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return &world{state: state{
		now: time.Unix(1e9, 0), pod: pod, runs: map[string][]cri.Container{},
		stops: map[string]stop{}, health: map[string]health{}, obstacles: map[string]obstacle{},
	}}
}

// settle carries out plans until one is empty, and returns that. A container
// that is told to stop exits with 0.
func (w *world) settle() plan {
	for {
		p, before := decide(&w.state), len(w.story)
		if p.ending && w.endingSince.IsZero() {
			w.endingSince = w.now
		}
		for _, next := range p.stop {
			w.stops[next.id] = next
			w.story = append(w.story, "stop "+next.Name)
			w.exit(next.Name, 0)
		}
		for _, next := range p.start {
			if w.ids++; w.sandbox.ID == "" {
				w.sandbox = cri.Sandbox{ID: strconv.Itoa(w.ids), Ready: true}
			}
			w.story = append(w.story, "start "+next.Name)
			w.runs[next.Name] = append(w.runs[next.Name], cri.Container{
				ID: strconv.Itoa(w.ids), SandboxID: w.sandbox.ID, Name: next.Name, Image: next.Image, Attempt: next.attempt, StartedAt: w.now,
				Annotations: map[string]string{streakAnnotation: strconv.Itoa(next.streak), roundAnnotation: strconv.Itoa(next.round)},
			})
		}
		if p.stopSandbox {
			w.sandbox, w.story = cri.Sandbox{}, append(w.story, "stop sandbox")
		}
		if p.release {
			w.released, w.story = true, append(w.story, "release")
		}
		w.pod.Status = report(&w.state, ranges.AddressesIn("192.0.2.1"))
		if len(w.story) == before {
			return p
		}
	}
}

func (w *world) exit(name string, code int32) {
	if runs := w.runs[name]; len(runs) > 0 && runs[len(runs)-1].Exit == nil {
		runs[len(runs)-1].Exit = &cri.Exit{At: w.now, Code: code}
	}
}

func (w *world) reboot() {
	for _, runs := range w.runs {
		if last := &runs[len(runs)-1]; last.Exit == nil {
			last.Exit = &cri.Exit{At: w.now, Code: 255, Reason: cri.ReasonUnknown}
		}
	}
	w.sandbox, w.stops, w.health = cri.Sandbox{}, map[string]stop{}, map[string]health{}
}

func (w *world) happen(event string) {
	switch verb, name, _ := strings.Cut(event, " "); verb {
	case "succeed":
		w.exit(name, 0)
	case "fail":
		w.exit(name, 1)
	case "unhealthy":
		if runs := w.runs[name]; len(runs) > 0 {
			w.health[runs[len(runs)-1].ID] = health{failure: "failed liveness probe"}
		}
	case "wait":
		pause, _ := time.ParseDuration(name)
		w.now = w.now.Add(pause)
	case "reboot":
		w.reboot()
		w.unconfirmed = name == "alone"
	case "delete":
		w.pod.DeletionTimestamp = new(metav1.NewTime(w.now))
	}
}

func TestStories(t *testing.T) {
	const (
		layered = `initContainers: [{name: side, restartPolicy: Always}, {name: init}], containers: [{name: main}]`
		plain   = `containers: [{name: main}]`
		watched = `restartPolicy: Never, containers: [{name: main}], initContainers: [{name: init}, ` +
			`{name: side, restartPolicy: Always, restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [0]}}]}]`
		round = "start init, start side, start main, "
	)
	for name, c := range map[string]struct{ spec, events, want string }{
		"a-rule-restarts-all":            {watched, "succeed init, succeed side, succeed init", round + "stop main, " + round[:len(round)-2] + ": Running"},
		"another-code-restarts-one":      {watched, "succeed init, fail side", round + "start side: Running"},
		"the-last-stop-restarts-nothing": {watched, "succeed init, succeed main", round + "stop side, stop sandbox, release: Succeeded"},
		"init-blocks-main":               {layered, "", "start side, start init: Pending"},
		"sidecars-stop-last":             {layered, "succeed init, delete", "start side, start init, start main, stop main, stop side, stop sandbox, release: Succeeded"},
		"sidecar-crash-spares-init":      {layered, "succeed init, fail side", "start side, start init, start main, start side: Running"},
		"reboot-repeats-init":            {layered, "succeed init, reboot", "start side, start init, start main, start side, start init: Running"},
		"failed-init-fails-a-job":        {"restartPolicy: Never, " + layered, "fail init", "start side, start init, stop side, stop sandbox, release: Failed"},
		"job-is-not-run-twice":           {"restartPolicy: Never, " + plain, "reboot", "start main, release: Failed"},
		"job-waits-for-a-master":         {"restartPolicy: OnFailure, " + plain, "reboot alone", "start main: Running"},
		"server-needs-no-master":         {plain, "reboot alone", "start main, start main: Running"},
		"second-crash-waits":             {plain, "fail main, fail main, wait 9s", "start main, start main: Running"},
		"clean-exit-of-an-unhealthy":     {"restartPolicy: OnFailure, " + plain, "unhealthy main", "start main, stop main, start main: Running"},
		"deadline-fails-a-clean-end":     {"activeDeadlineSeconds: 5, " + plain, "wait 5s", "start main, stop main, stop sandbox, release: Failed"},
		"success-outlasts-deadline":      {"activeDeadlineSeconds: 5, restartPolicy: Never, " + plain, "succeed main, wait 5s", "start main, stop sandbox, release: Succeeded"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "{"+c.spec+"}")
			w.settle()
			for event := range strings.SplitSeq(c.events, ", ") {
				w.happen(event)
				w.settle()
			}
			if got := fmt.Sprintf("%s: %s", strings.Join(w.story, ", "), w.pod.Status.Phase); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestBackOffDoublesAndIsForgotten(t *testing.T) {
	w := newWorld(t, `containers: [{name: main}]`)
	w.settle()
	var pauses []time.Duration
	for _, ranFor := range []time.Duration{0, 0, 0, 0, 0, 0, 0, 0, stableRun, 0} {
		w.now = w.now.Add(ranFor)
		w.exit("main", 1)
		pause := max(w.settle().recheckAt.Sub(w.now), 0)
		pauses, w.now = append(pauses, pause), w.now.Add(pause)
		w.settle()
	}
	if got, want := fmt.Sprint(pauses), "[0s 10s 20s 40s 1m20s 2m40s 5m0s 5m0s 0s 10s]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLostRecordsAreRememberedFromTheStatus(t *testing.T) {
	for policy, want := range map[string]string{"Never": "Failed 0", "Always": "Running 1"} {
		w := newWorld(t, `{restartPolicy: `+policy+`, containers: [{name: main}]}`)
		w.settle()
		w.reboot()
		w.runs["main"] = []cri.Container{rememberRun(w.pod, w.pod.Status.ContainerStatuses[0])}
		w.settle()
		if got := fmt.Sprint(w.pod.Status.Phase, " ", w.pod.Status.ContainerStatuses[0].RestartCount); got != want {
			t.Errorf("%s: got %s, want %s", policy, got, want)
		}
	}
}

func TestAnyHistoryKeepsThePromises(t *testing.T) {
	events := []string{"reboot", "wait 11s", "wait 6m", "unhealthy a", "unhealthy side"}
	for _, name := range []string{"one", "side", "two", "a", "b"} {
		events = append(events, "succeed "+name, "succeed "+name, "fail "+name)
	}
	rapid.Check(t, func(t *rapid.T) {
		policy := rapid.SampledFrom([]string{"Always", "OnFailure", "Never"}).Draw(t, "policy")
		w := newWorld(t, `{restartPolicy: `+policy+`, initContainers: [{name: one}, {name: side, restartPolicy: Always}, {name: two}], containers: [{name: a}, {name: b}]}`)
		w.settle()
		for _, event := range append(rapid.SliceOfN(rapid.SampledFrom(events), 0, 60).Draw(t, "events"), "delete") {
			phase := w.pod.Status.Phase
			w.happen(event)
			w.settle()
			if terminal(phase) && w.pod.Status.Phase != phase || terminal(w.pod.Status.Phase) && w.anyRunning() {
				t.Fatalf("the pod went from %s to %s: %v", phase, w.pod.Status.Phase, w.story)
			}
			for _, m := range members(w.pod) {
				if policy == "Never" && m.role != sidecar && len(w.runs[m.Name]) > 1 {
					t.Fatalf("%s ran twice: %v", m.Name, w.story)
				}
				if init := w.latest(members(w.pod)[2]); m.role == regular && w.running(m) && (init.Exit == nil || init.Exit.Code != 0 || init.SandboxID != w.sandbox.ID) {
					t.Fatalf("%s runs in a sandbox that is not initialized: %v", m.Name, w.story)
				}
			}
			w.now = w.now.Add(time.Second)
			if w.settle(); !apiequality.Semantic.DeepEqual(report(&w.state, ranges.AddressesIn("192.0.2.1")), w.pod.Status) {
				t.Fatalf("the status does not settle: %v", w.story)
			}
		}
		if !terminal(w.pod.Status.Phase) || !w.released || w.sandbox.ID != "" {
			t.Fatalf("the deleted pod is %s: %v", w.pod.Status.Phase, w.story)
		}
	})
}

func TestANewAgentDoesNotRestartAllOfAFinishedPod(t *testing.T) {
	w := newWorld(t, `{restartPolicy: Never, containers: [{name: main}], initContainers: [`+
		`{name: side, restartPolicy: Always, restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: NotIn, values: [0]}}]}]}`)
	w.settle()
	// The old agent stopped the sidecar because the work was done, and then died.
	w.exit("main", 0)
	w.now = w.now.Add(time.Second)
	w.exit("side", 143)
	if w.settle(); w.pod.Status.Phase != corev1.PodSucceeded || len(w.runs["main"]) != 1 {
		t.Errorf("the pod is %s: %v", w.pod.Status.Phase, w.story)
	}
}

func TestARunOfAnEarlierReleaseFollowsItsPodsResize(t *testing.T) {
	w := newWorld(t, `{resources: {limits: {memory: 64Mi}}, containers: [{name: main, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]}`)
	w.settle()
	w.runs["main"][0].Annotations[resourcesAnnotation] = "{}"
	if p := decide(&w.state); !p.resizePod || len(p.stop) > 0 {
		t.Errorf("it should be sized anew where it runs: %+v", p)
	}
	w.runs["main"][0].Annotations = resourceAnnotations(w.pod, members(w.pod)[0])
	if decide(&w.state).resizePod {
		t.Error("it is sized a second time")
	}
}

func TestEvictionOrder(t *testing.T) {
	want := []candidate{{priority: 0, used: 90, requested: 10}, {priority: 0, used: 20}, {priority: 5, used: 500}, {priority: -1, used: 900, requested: 1000}}
	for i := 1; i < len(want); i++ {
		if evictionOrder(want[i-1], want[i]) >= 0 {
			t.Errorf("%+v should go before %+v", want[i-1], want[i])
		}
	}
}
