package criclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelet "k8s.io/kubelet/pkg/types"

	"skiff/agent/cri"
	"skiff/internal/ranges"
)

const (
	// ownerLabel marks the sandboxes and containers that are Skiff's.
	ownerLabel = "skiff.io/agent"
	// sandboxAnnotation holds a sandbox's configuration, which each new container needs again.
	sandboxAnnotation = "skiff.io/sandbox"
)

type sandbox struct {
	cri.Sandbox
	config  *runtimeapi.PodSandboxConfig
	handler string
	// stopped says that it holds nothing but its containers' records.
	stopped bool
}

func ownLabels() map[string]string { return map[string]string{ownerLabel: "true"} }

// podLabels are those that crictl, CRI-O and monitoring tools look for.
func podLabels(pod *runtimeapi.PodSandboxMetadata) map[string]string {
	return merged(ownLabels(), map[string]string{
		kubelet.KubernetesPodNameLabel: pod.Name, kubelet.KubernetesPodNamespaceLabel: pod.Namespace, kubelet.KubernetesPodUIDLabel: pod.Uid,
	})
}

func onHostNetwork(config *runtimeapi.PodSandboxConfig) bool {
	return config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE
}

// RunSandbox implements [cri.Runtime].
func (r *Runtime) RunSandbox(_ context.Context, config *runtimeapi.PodSandboxConfig, handler string) error {
	uid := config.Metadata.Uid
	defer r.occupy(uid)()
	config, err := r.adaptSandbox(config, r.snapshot(uid))
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.attaching[uid] = config
	r.mu.Unlock()
	// The runtime may first have to pull its pause image, which an agent that is leaving does not wait for.
	ctx, cancel := context.WithTimeout(r.lifetime, 2*callTimeout)
	defer cancel()
	_, err = r.service.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	r.mu.Lock()
	delete(r.attaching, uid)
	r.mu.Unlock()
	if refreshErr := r.refresh(uid); refreshErr != nil {
		return errors.Join(err, refreshErr) // the sandbox may be there, and keeps its address
	}
	if r.Pod(uid).Sandbox.Ready {
		return err
	}
	if err == nil && !r.OwnCNI && !onHostNetwork(config) && !r.Network.PodAddresses(uid).IsValid() {
		err = fmt.Errorf("%s did not call Skiff's CNI plugin; see that it reads %s, and that no file there comes before Skiff's", r.info.Name, r.CNI.Config)
	}
	return errors.Join(cmp.Or(err, errors.New("the sandbox stopped at once")), r.Network.Detach(uid))
}

// readSandbox describes a sandbox that the agent has not seen before.
func (r *Runtime) readSandbox(ctx context.Context, listed *runtimeapi.PodSandbox) (*sandbox, error) {
	box := &sandbox{Sandbox: cri.Sandbox{ID: listed.Id}, config: &runtimeapi.PodSandboxConfig{}, handler: listed.RuntimeHandler}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(listed.Annotations[sandboxAnnotation]), box.config); err != nil {
		return nil, fmt.Errorf("read the configuration of sandbox %s: %w", listed.Id, err)
	}
	box.config.Labels, box.config.Annotations = listed.Labels, listed.Annotations
	answer, err := r.service.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: listed.Id})
	if err != nil {
		return nil, err
	}
	uid, running := box.config.Metadata.Uid, answer.Status.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	if box.Ready = running; onHostNetwork(box.config) {
		return box, nil
	}
	given := ranges.AddressesIn(answer.Status.GetNetwork().GetIp()) // a stopped one has none
	for _, further := range answer.Status.GetNetwork().GetAdditionalIps() {
		given = given.With(ranges.AddressesIn(further.Ip)[0])
	}
	if r.OwnCNI && running && given.IsValid() {
		box.IPs, err = r.Network.Adopt(uid, given)
		return box, err
	}
	// An address that the agent does not hold for this pod may be given to another.
	if held := r.Network.PodAddresses(uid); held.Has(given[0]) {
		box.IPs = held
	}
	box.Ready = running && box.IPs.IsValid()
	return box, nil
}

// describeSandbox is what goes in the sandboxAnnotation.
func describeSandbox(config *runtimeapi.PodSandboxConfig) (string, error) {
	bare := proto.CloneOf(config)
	bare.Labels, bare.Annotations = nil, nil
	text, err := protojson.Marshal(bare)
	return string(text), err
}

// StopSandbox implements [cri.Runtime].
func (r *Runtime) StopSandbox(_ context.Context, podUID string) error {
	defer r.occupy(podUID)()
	ctx, cancel := r.call()
	defer cancel()
	open := slices.DeleteFunc(r.snapshot(podUID).sandboxes, func(box *sandbox) bool { return box.stopped })
	for _, box := range open {
		if _, err := r.service.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: box.ID}); ignoreGone(err) != nil {
			return err
		}
	}
	if err := r.refresh(podUID); err != nil {
		return err
	}
	if err := r.Network.Detach(podUID); err != nil {
		return fmt.Errorf("take down the pod's network: %w", err)
	}
	return r.removeEmptySandboxes(ctx, podUID, "", open)
}

// removeEmptySandboxes removes the stopped sandboxes that have no containers left,
// and only then counts those that have just been stopped as such.
func (r *Runtime) removeEmptySandboxes(ctx context.Context, podUID, removedContainer string, justStopped []*sandbox) error {
	held := r.snapshot(podUID)
	for _, box := range held.sandboxes {
		if !box.stopped && !slices.Contains(justStopped, box) {
			continue
		}
		if slices.ContainsFunc(held.containers, func(c *container) bool { return c.SandboxID == box.ID && c.ID != removedContainer }) {
			r.change(podUID, func(*pod) { box.stopped = true })
			continue
		}
		if _, err := r.service.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: box.ID}); ignoreGone(err) != nil {
			return err
		}
		r.change(podUID, func(p *pod) {
			p.sandboxes = slices.DeleteFunc(p.sandboxes, func(other *sandbox) bool { return other == box })
		})
	}
	return nil
}

func (r *Runtime) readySandbox(podUID string) (*sandbox, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.pods[podUID]; p != nil {
		if box := p.newest(); box != nil && box.Ready {
			return box, nil
		}
	}
	return nil, errors.New("the pod has no running sandbox")
}
