package network

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/kubernetes"

	"skiff/agent/mirror"
	"skiff/agent/network/netpolicy"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

// podPatience bounds how long a new pod waits to be heard of by the policies.
const podPatience = 5 * time.Second

// masterPatience bounds how long a silent master keeps a new pod waiting.
const masterPatience = 2 * time.Second

var errPeersUnknown = errors.New("the pods that NetworkPolicies speak of are not known yet")

// policies follows NetworkPolicies and, from when there is one, the namespaces and
// the outlines of all pods. A cluster without policies pays for one idle watch.
type policies struct {
	policies   *mirror.Mirror[*networkingv1.NetworkPolicy]
	pods       *mirror.Mirror[*corev1.Pod]
	namespaces *mirror.Mirror[*corev1.Namespace]
	needed     chan struct{}

	// stale is set when a mirror has changed since rules were planned from planned.
	stale   atomic.Bool
	planned netpolicy.Cluster
	rules   map[ranges.Family]iptables.Rules
}

func newPolicies(client kubernetes.Interface, dir string, wake func()) *policies {
	p, core := &policies{needed: make(chan struct{})}, client.CoreV1().RESTClient()
	need, changed := sync.OnceFunc(func() { close(p.needed) }), func() { p.stale.Store(true); wake() }
	p.policies = mirror.New(mirror.Options[*networkingv1.NetworkPolicy]{
		Client: client.NetworkingV1().RESTClient(), Resource: "networkpolicies", Dir: dir,
		OnChange: func(_, _ *networkingv1.NetworkPolicy) { need(); changed() },
	})
	p.namespaces = mirror.New(mirror.Options[*corev1.Namespace]{Client: core, Resource: "namespaces", Dir: dir, OnChange: func(_, _ *corev1.Namespace) { changed() }})
	p.pods = mirror.New(mirror.Options[*corev1.Pod]{Client: core, Resource: "pods", Dir: dir, OnChange: func(old, current *corev1.Pod) {
		if old == nil || current == nil || !maps.Equal(old.Labels, current.Labels) || netpolicy.AddressesOf(old) != netpolicy.AddressesOf(current) {
			changed()
		}
	}})
	return p
}

// followPeers calls loaded once plan has what it needs.
func (p *policies) followPeers(ctx context.Context, loaded func()) {
	if !await(ctx, p.needed) {
		return
	}
	var mirrors sync.WaitGroup
	mirrors.Go(func() { p.pods.Run(ctx) })
	mirrors.Go(func() { p.namespaces.Run(ctx) })
	if await(ctx, p.pods.Loaded(), p.namespaces.Loaded()) {
		loaded()
	}
	mirrors.Wait()
}

// plan returns no rules while there are no policies. It is not safe for concurrent use.
func (p *policies) plan(cluster netpolicy.Cluster, families []ranges.Family) (map[ranges.Family]iptables.Rules, error) {
	if !p.stale.Swap(false) && cluster.DNS == p.planned.DNS && maps.Equal(cluster.Local, p.planned.Local) {
		return p.rules, nil
	}
	p.planned, p.rules = cluster, nil
	if cluster.Policies = p.policies.List(); len(cluster.Policies) == 0 {
		return nil, nil
	}
	if !p.peersLoaded() {
		p.stale.Store(true)
		return nil, errPeersUnknown
	}
	cluster.Pods, cluster.Namespaces = p.pods.List(), p.namespaces.List()
	p.rules = map[ranges.Family]iptables.Rules{}
	for _, family := range families {
		p.rules[family] = netpolicy.Plan(cluster, family)
	}
	return p.rules, nil
}

func (p *policies) peersLoaded() bool {
	for _, loaded := range []<-chan struct{}{p.pods.Loaded(), p.namespaces.Loaded()} {
		select {
		case <-loaded:
		default:
			return false
		}
	}
	return true
}

func (p *policies) exist() bool { return len(p.policies.List()) > 0 }

// awaitPod reports whether there are policies, after giving them time to hear of
// the pod. One that they have not heard of starts out cut off.
func (p *policies) awaitPod(uid string) bool {
	// After an outage each watch returns in its own time, and the pod may have come before its policy.
	ctx, cancel := context.WithTimeout(context.Background(), masterPatience)
	defer cancel()
	if p.policies.CatchUp(ctx); !p.exist() {
		return false
	}
	for began := time.Now(); time.Since(began) < podPatience; time.Sleep(time.Millisecond + time.Since(began)/4) {
		if p.peersLoaded() && slices.ContainsFunc(p.pods.List(), func(pod *corev1.Pod) bool { return string(pod.UID) == uid }) {
			break
		}
	}
	return true
}

// await reports whether all the signals came before ctx ended.
func await(ctx context.Context, signals ...<-chan struct{}) bool {
	for _, signal := range signals {
		select {
		case <-signal:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
