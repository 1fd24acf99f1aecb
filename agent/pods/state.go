package pods

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/cri"
	"skiff/agent/translate"
)

// Annotations that keep, with each run, what a later agent must know of it.
const (
	// streakAnnotation counts the short runs that came just before this one.
	streakAnnotation       = "skiff.io/streak"
	resourcesAnnotation    = "skiff.io/resources"
	podResourcesAnnotation = "skiff.io/pod-resources"
	farewellAnnotation     = "skiff.io/farewell"
	roundAnnotation        = "skiff.io/round"
	// imageAnnotation, with a volume's name after it, says which image that volume shows.
	imageAnnotation = "image.skiff.io/"
)

// state is all that is wanted of one pod and known of it, at one moment.
type state struct {
	now time.Time
	// pod has the resources that the node has granted, which a resize may be waiting to change.
	pod     *corev1.Pod
	runtime cri.Info
	sandbox cri.Sandbox
	// runs holds each container's runs, oldest first.
	runs map[string][]cri.Container

	// goneAt is when the pod was seen to have left the API.
	goneAt time.Time
	// unconfirmed says that the pod is known only from disk.
	unconfirmed bool
	// doubtful says that this node had begun to end the pod, or has no files of it.
	// The copy on disk may be older than that.
	doubtful bool
	verdict  *verdict
	// evicted takes the grace period away.
	evicted bool
	// endingSince is when the worker began to stop the pod for good.
	endingSince time.Time
	// released says that the pod holds no volume or cgroup.
	released bool
	// mounted says that it holds a claim, or another volume whose data lies outside it.
	mounted, unmounting bool

	starting bool
	// prepared says that a start has got past the sandbox and the volumes.
	prepared bool
	// launching is the container whose postStart hook has not returned yet.
	launching string
	stops     map[string]stop   // by container ID
	health    map[string]health // by container ID
	// obstacles are by container name, and under wholePod for what they share.
	obstacles map[string]obstacle
	// messages are termination messages, by container ID.
	messages map[string]string
	// devices are those from plugins, by container name.
	devices map[string][]corev1.ResourceStatus
	// resizePending is why the wanted resources have not been granted.
	resizePending *verdict
}

// Keys of obstacles that are no container's name.
const (
	wholePod   = "/pod"
	resizing   = "/resize"
	unmounting = "/unmount"
)

// verdict is a decision of the node against a pod.
type verdict struct {
	reason, message string
	// disruption tells controllers that the pod is not to blame.
	disruption bool
}

// obstacle is why something could not be done, and when to try again.
type obstacle struct {
	reason, message string
	// image is set when this only holds while the container names that image.
	image       string
	failures    int
	at, retryAt time.Time
}

// health is what probes and hooks have found out about one run.
type health struct {
	started, ready bool
	// failure, if set, is why the container must be killed.
	failure string
	grace   *int64
	// unusable says that it never got as far as starting.
	unusable bool
}

type role int

const (
	initializer role = iota
	sidecar
	regular
	ephemeral
)

// member is one of a pod's containers.
type member struct {
	*corev1.Container
	role role
	// target is the container whose processes an ephemeral one sees.
	target string
}

// members lists a pod's containers in the order that they start.
func members(pod *corev1.Pod) (all []member) {
	for i := range pod.Spec.InitContainers {
		m := member{Container: &pod.Spec.InitContainers[i], role: initializer}
		if translate.IsSidecar(m.Container) {
			m.role = sidecar
		}
		all = append(all, m)
	}
	for i := range pod.Spec.Containers {
		all = append(all, member{Container: &pod.Spec.Containers[i], role: regular})
	}
	for i := range pod.Spec.EphemeralContainers {
		c := &pod.Spec.EphemeralContainers[i]
		all = append(all, member{(*corev1.Container)(&c.EphemeralContainerCommon), ephemeral, c.TargetContainerName})
	}
	return all
}

func (m member) fieldPath() string {
	return "spec." + [...]string{"initContainers", "initContainers", "containers", "ephemeralContainers"}[m.role] + "{" + m.Name + "}"
}

// latest is a container's newest run, or nil.
func (s *state) latest(m member) *cri.Container {
	if runs := s.runs[m.Name]; len(runs) > 0 {
		return &runs[len(runs)-1]
	}
	return nil
}

func (s *state) running(m member) bool {
	run := s.latest(m)
	return run != nil && run.Exit == nil
}

func (s *state) anyRunning() bool {
	for _, runs := range s.runs {
		if slices.ContainsFunc(runs, func(run cri.Container) bool { return run.Exit == nil }) {
			return true
		}
	}
	return false
}

func (s *state) started(m member) bool {
	return s.running(m) && s.launching != m.Name && !s.health[s.latest(m).ID].unusable &&
		(m.StartupProbe == nil || s.health[s.latest(m).ID].started)
}

func (s *state) ready(m member) bool {
	return s.started(m) && (m.ReadinessProbe == nil || s.health[s.latest(m).ID].ready)
}

func (s *state) deleted() bool { return s.pod.DeletionTimestamp != nil || !s.goneAt.IsZero() }

// obstacleTo is what keeps a container from starting, if anything.
func (s *state) obstacleTo(m member) (obstacle, bool) {
	o, found := s.obstacles[m.Name]
	return o, found && (o.image == "" || o.image == m.Image)
}

func streakOf(run *cri.Container) int {
	streak, _ := strconv.Atoi(run.Annotations[streakAnnotation]) // none is zero
	return streak
}

func encode[T corev1.ResourceRequirements | farewell](value T) string {
	text, _ := json.Marshal(value) // these always encode
	return string(text)
}

// resourcesOf is what a run has now, if that was written down.
func resourcesOf(run *cri.Container) (_ corev1.ResourceRequirements, known bool) {
	return decodeResources(run.Annotations[resourcesAnnotation])
}

// podResourcesOf is the same for what the pod had as a whole, when the run was last sized.
func podResourcesOf(run *cri.Container) (_ corev1.ResourceRequirements, known bool) {
	return decodeResources(run.Annotations[podResourcesAnnotation])
}

func decodeResources(text string) (resources corev1.ResourceRequirements, known bool) {
	known = json.Unmarshal([]byte(text), &resources) == nil
	return resources, known
}
