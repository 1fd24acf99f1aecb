// Package node is the agent's presence in the API: its Node, that Node's
// status and Lease, and the tunnel that stands for its heartbeat.
//
// Start at [Reporter.Run]. The status is written when it changes, never on a timer.
package node

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"

	"skiff/agent/cri"
	"skiff/agent/images"
	"skiff/agent/machine"
	"skiff/internal/marks"
	"skiff/internal/ranges"
	"skiff/internal/tunnel"
)

const (
	requestTimeout = 10 * time.Second
	// listedImages is how many of the largest images the status names.
	listedImages = 50
)

// Options describes the node.
type Options struct {
	Client    kubernetes.Interface
	Events    record.EventRecorder
	Images    *images.Store
	Name      string
	Addresses func() ranges.Addresses
	// Port is where tools reach the node API, or zero.
	Port                  int32
	Labels, Annotations   map[string]string
	Taints                []corev1.Taint
	Capacity, Allocatable corev1.ResourceList
	// These are as in the agent's Config.
	InCloud, AwaitCloud bool
	ProviderID          string
	// OnReady is called once, when pods can first be scheduled here.
	OnReady func()
}

// Reporter is safe for concurrent use.
type Reporter struct {
	Options
	info  corev1.NodeSystemInfo
	woken chan struct{}

	mu    sync.Mutex
	facts facts
}

type facts struct {
	// node is the last that was heard of the Node, or nil.
	node                                      *corev1.Node
	networkReady, connected                   bool
	memoryPressure, diskPressure, pidPressure bool
	devices, healthyDevices                   corev1.ResourceList
	runtime                                   cri.Info
	volumesInUse                              []corev1.UniqueVolumeName
	// runtimeFault is why the runtime cannot run pods, if it cannot.
	runtimeFault string
	// pluginFault is the same for a CNI plugin.
	pluginFault string
}

// NewReporter returns a reporter for a node that is not ready yet.
func NewReporter(options Options) *Reporter {
	options.OnReady = sync.OnceFunc(options.OnReady)
	return &Reporter{Options: options, info: machine.Info(), woken: make(chan struct{}, 1)}
}

func (r *Reporter) learn(alter func(*facts)) {
	r.mu.Lock()
	alter(&r.facts)
	r.mu.Unlock()
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// NodeChanged tells of the Node as it now is in the API, or of nil when it is deleted.
func (r *Reporter) NodeChanged(node *corev1.Node) { r.learn(func(f *facts) { f.node = node }) }

// NetworkReady tells that the node's network is set up, and why pods can have no
// addresses, if a CNI plugin or a cloud's controller has yet to provide them.
func (r *Reporter) NetworkReady(pluginFault string) {
	r.learn(func(f *facts) { f.networkReady, f.pluginFault = true, pluginFault })
}

// SetRuntime tells what runs the containers.
func (r *Reporter) SetRuntime(info cri.Info) { r.learn(func(f *facts) { f.runtime = info }) }

// SetRuntimeFault tells why the runtime cannot run pods, or with "" that it can.
func (r *Reporter) SetRuntimeFault(fault string) { r.learn(func(f *facts) { f.runtimeFault = fault }) }

// SetPressure tells what the node is short of.
func (r *Reporter) SetPressure(memory, disk, pids bool) {
	r.learn(func(f *facts) { f.memoryPressure, f.diskPressure, f.pidPressure = memory, disk, pids })
}

// SetDevices tells what device plugins offer.
func (r *Reporter) SetDevices(all, healthy corev1.ResourceList) {
	r.learn(func(f *facts) { f.devices, f.healthyDevices = all, healthy })
}

// SetVolumesInUse tells which attached volumes are mounted, or about to be.
func (r *Reporter) SetVolumesInUse(names []corev1.UniqueVolumeName) {
	r.learn(func(f *facts) { f.volumesInUse = names })
}

// Register creates the Node or takes it over, trying until ctx ends. A Node
// that is deleted later stays deleted until the agent starts again.
func (r *Reporter) Register(ctx context.Context) {
	persist(ctx, "register the node", func(ctx context.Context) error {
		nodes := r.Client.CoreV1().Nodes()
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.Name}, Spec: corev1.NodeSpec{Taints: r.Taints}}
		r.identify(node)
		r.mu.Lock()
		known := facts{runtime: r.facts.runtime, volumesInUse: r.facts.volumesInUse}
		r.mu.Unlock()
		r.describe(&node.Status, known, metav1.Now())
		if _, err := nodes.Create(ctx, node, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		existing, err := nodes.Get(ctx, r.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node = existing.DeepCopy()
		if r.identify(node); !apiequality.Semantic.DeepEqual(node, existing) {
			_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		}
		return err
	})
}

// Labels are the given ones, and those that every node has. A Node needs them from its
// creation, since pods of an earlier one of its name are judged against it at once.
func Labels(name string, given map[string]string) map[string]string {
	labels := map[string]string{
		corev1.LabelHostname: name, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
		"beta.kubernetes.io/os": runtime.GOOS, "beta.kubernetes.io/arch": runtime.GOARCH,
	}
	maps.Copy(labels, given)
	return labels
}

func (r *Reporter) identify(node *corev1.Node) {
	for key, value := range Labels(r.Name, r.Labels) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, tunnel.NodeAnnotation, "true")
	node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, r.ProviderID)
	if r.InCloud { // the controller then lists this one first, among an instance's several
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "alpha.kubernetes.io/provided-node-ip", r.Addresses().String())
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, "volumes.kubernetes.io/controller-managed-attach-detach", "true")
	maps.Copy(node.Annotations, r.Annotations)
}

// Run keeps the Node's status true until ctx ends.
func (r *Reporter) Run(ctx context.Context) {
	for {
		imagesChanged := r.Images.Changed()
		persist(ctx, "report the node's status", r.report)
		select {
		case <-ctx.Done():
			return
		case <-r.woken:
		case <-imagesChanged:
		}
	}
}

func (r *Reporter) report(ctx context.Context) error {
	r.mu.Lock()
	now := r.facts
	r.mu.Unlock()
	// Until then the node says nothing: its pods may be serving, and the master judges it by the tunnel.
	if now.node == nil || !now.networkReady || !now.connected {
		return nil
	}
	nodes, current := r.Client.CoreV1().Nodes(), now.node
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if current == nil {
			if current, err = nodes.Get(ctx, r.Name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		before, node := current, current.DeepCopy()
		current = nil
		if r.describe(&node.Status, now, metav1.Now()); apiequality.Semantic.DeepEqual(node.Status, before.Status) {
			// A CNI plugin comes as pods, which can be created only once this is ready.
			if now.pluginFault != "" || !slices.ContainsFunc(node.Spec.Taints, r.keepsPodsOff) {
				r.OnReady()
			}
			return nil
		}
		if _, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{}); err == nil {
			r.announce(before, node)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (r *Reporter) keepsPodsOff(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable || r.AwaitCloud && taint.Key == marks.Uninitialized.Key
}

// announce sends an event for each condition that has changed.
func (r *Reporter) announce(before, after *corev1.Node) {
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.Name, UID: after.UID}
	for _, condition := range after.Status.Conditions {
		if i := conditionIndex(&before.Status, condition.Type); i >= 0 && before.Status.Conditions[i].Status != condition.Status {
			reason := strings.Replace(condition.Reason, "Kubelet", "Node", 1)
			r.Events.Eventf(about, corev1.EventTypeNormal, reason, "Node %s status is now: %s", r.Name, reason)
		}
	}
}

// describe fills in the node's own part of its status.
func (r *Reporter) describe(status *corev1.NodeStatus, known facts, now metav1.Time) {
	capacity, allocatable := r.Capacity.DeepCopy(), r.Allocatable.DeepCopy()
	for name, amount := range status.Capacity {
		if strings.Contains(string(name), "/") { // an extended resource, which its owner advertises
			capacity[name], allocatable[name] = amount, amount
		}
	}
	maps.Copy(capacity, known.devices.DeepCopy())
	maps.Copy(allocatable, known.healthyDevices.DeepCopy())
	status.Capacity, status.Allocatable, status.NodeInfo, status.Images = capacity, allocatable, r.info, r.largestImages()
	if !r.InCloud || len(status.Addresses) == 0 {
		r.listAddresses(status)
	}
	status.NodeInfo.ContainerRuntimeVersion, status.RuntimeHandlers = known.runtime.Name+"://"+known.runtime.Version, nil
	for _, name := range slices.Sorted(maps.Keys(known.runtime.Handlers)) {
		can := known.runtime.Handlers[name]
		features := &corev1.NodeRuntimeHandlerFeatures{RecursiveReadOnlyMounts: &can.RecursiveReadOnly, UserNamespaces: &can.UserNamespaces}
		status.RuntimeHandlers = append(status.RuntimeHandlers, corev1.NodeRuntimeHandler{Name: name, Features: features})
	}
	status.Features = &corev1.NodeFeatures{SupplementalGroupsPolicy: &known.runtime.StrictGroups}
	status.DeclaredFeatures = []string{"InPlacePodLevelResourcesVerticalScaling", "RestartAllContainersOnContainerExits"}
	if known.runtime.MountOptions {
		status.DeclaredFeatures = append(status.DeclaredFeatures, "VolumeBindMountOptions")
	}
	status.DaemonEndpoints.KubeletEndpoint.Port, status.VolumesInUse = r.Port, known.volumesInUse

	set := func(kind corev1.NodeConditionType, holds bool, yes, no [2]string) {
		condition := corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, Reason: no[0], Message: no[1], LastHeartbeatTime: now, LastTransitionTime: now}
		if holds {
			condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, yes[0], yes[1]
		}
		if i := conditionIndex(status, kind); i < 0 {
			status.Conditions = append(status.Conditions, condition)
		} else if old := &status.Conditions[i]; old.Status != condition.Status {
			*old = condition
		} else {
			old.Reason, old.Message = condition.Reason, condition.Message
		}
	}
	set(corev1.NodeMemoryPressure, known.memoryPressure,
		[2]string{"KubeletHasInsufficientMemory", "kubelet has insufficient memory available"},
		[2]string{"KubeletHasSufficientMemory", "kubelet has sufficient memory available"})
	set(corev1.NodeDiskPressure, known.diskPressure,
		[2]string{"KubeletHasDiskPressure", "kubelet has disk pressure"},
		[2]string{"KubeletHasNoDiskPressure", "kubelet has no disk pressure"})
	set(corev1.NodePIDPressure, known.pidPressure,
		[2]string{"KubeletHasInsufficientPID", "kubelet has insufficient PID available"},
		[2]string{"KubeletHasSufficientPID", "kubelet has sufficient PID available"})
	set(corev1.NodeReady, known.networkReady && known.runtimeFault == "" && known.pluginFault == "",
		[2]string{"KubeletReady", "kubelet is posting ready status"},
		[2]string{"KubeletNotReady", cmp.Or(known.runtimeFault, known.pluginFault, "the pod network is not set up yet")})
}

func (r *Reporter) listAddresses(status *corev1.NodeStatus) {
	var internal []corev1.NodeAddress
	for _, address := range r.Addresses().Strings() {
		internal = append(internal, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
	}
	status.Addresses = append(
		append(internal, corev1.NodeAddress{Type: corev1.NodeHostName, Address: r.Name}),
		slices.DeleteFunc(status.Addresses, func(a corev1.NodeAddress) bool {
			return a.Type == corev1.NodeInternalIP || a.Type == corev1.NodeHostName
		})...)
}

func conditionIndex(status *corev1.NodeStatus, kind corev1.NodeConditionType) int {
	return slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
}

func (r *Reporter) largestImages() (listed []corev1.ContainerImage) {
	for _, image := range r.Images.List() {
		if len(image.Names) > 0 {
			listed = append(listed, corev1.ContainerImage{Names: image.Names, SizeBytes: image.Size})
		}
	}
	slices.SortStableFunc(listed, func(a, b corev1.ContainerImage) int { return cmp.Compare(b.SizeBytes, a.SizeBytes) })
	return listed[:min(len(listed), listedImages)]
}

// persist tries until it succeeds or ctx ends. The pause is a share of the time
// spent so far: a restarted master is found at once, and a long outage costs little.
func persist(ctx context.Context, what string, try func(context.Context) error) {
	const quiet = 2 * time.Second
	for began, reported := time.Now(), false; ; {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		err := try(attempt)
		cancel()
		if err == nil || ctx.Err() != nil {
			return
		}
		outage := time.Since(began)
		if outage > quiet && !reported {
			slog.Warn("cannot "+what+"; still trying", "error", err)
			reported = true
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(outage/8, 5*time.Millisecond), time.Second)):
		}
	}
}
