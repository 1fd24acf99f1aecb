// Package agent runs the pods of one node.
//
// Start at [Run]. It registers the node, gives each of the node's pods a worker
// (package pods) and serves the node API through the tunnel. Containers outlive
// it: a later Run adopts them, and only [StopPods] ends them.
package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	nodeutil "k8s.io/component-helpers/node/util"

	"skiff/agent/cni"
	"skiff/agent/network/delegate"
	"skiff/internal/ranges"
	"skiff/internal/version"
)

// DefaultDataDir holds images, writable layers and what the agent knows of its pods.
const DefaultDataDir = "/var/lib/skiff/agent"

// DefaultRegistries need not exist.
const DefaultRegistries = "/etc/skiff/registries.yaml"

// Config is an agent's settings. Only Kubeconfig is required.
type Config struct {
	// Kubeconfig is the file with the node's identity.
	Kubeconfig string
	// NodeName defaults to the host name.
	NodeName string
	// NodeAddress counts while the machine has it, and otherwise the one that reaches the master.
	NodeAddress ranges.Addresses
	// UseCNI hands pod networking to a CNI plugin.
	UseCNI bool
	// CloudRoutes leaves the way to other nodes' pods to the cloud.
	CloudRoutes bool
	// InCloud leaves the Node's addresses to a cloud's controller. With AwaitCloud, that
	// needs no pod, so Ready waits for it too.
	InCloud, AwaitCloud bool
	// ProviderID is given to a Node that has none.
	ProviderID string
	// PodsReachMetadata lets pods in a cloud have the machine's credentials.
	PodsReachMetadata bool
	// Port is where metrics tools reach the node API. With zero, they cannot.
	Port int
	// LeaveFirewall keeps the agent from opening the machine's firewall for the cluster.
	LeaveFirewall bool
	// LocalNode is set on the local provider's nodes. On one of them, LocalBridge is
	// their bridge, whose rules on the host it then keeps.
	LocalNode   bool
	LocalBridge string
	// DataDir defaults to DefaultDataDir.
	DataDir string
	// VolumesDir holds the volumes of the default class. The default is local-volumes in DataDir.
	VolumesDir string
	// Runtime is the OCI runtime program, crun by default.
	Runtime string
	// RuntimeHandlers are further OCI runtime programs, by the handler that a
	// RuntimeClass names. Runtime is also known by its own name.
	RuntimeHandlers map[string]string
	// RuntimeEndpoint is the path of containerd's or CRI-O's socket, to use in place
	// of the built-in runtime. For [ServeRuntime] it is the socket to serve.
	RuntimeEndpoint string
	// CNIBinDir and CNIConfDir hold CNI plugins and their configuration. containerd says so itself.
	CNIBinDir, CNIConfDir string
	// MaxPods defaults to 250.
	MaxPods int
	// Labels are added to the Node.
	Labels map[string]string
	// Taints are given to the Node when it is first registered.
	Taints []corev1.Taint
	// Reserved is CPU, memory and ephemeral storage that pods may not ask for.
	Reserved corev1.ResourceList
	// PodMaxPIDs limits each pod's processes and threads. Zero is no limit.
	PodMaxPIDs int
	// UnsafeSysctls are further sysctls that pods may set. One may end in *.
	UnsafeSysctls []string
	// Registries is the file of mirrors, authorities and logins, DefaultRegistries by default.
	Registries string
	// CredentialProviders is a kubelet CredentialProviderConfig file, and
	// CredentialProviderDir holds its programs.
	CredentialProviders, CredentialProviderDir string
	// Started, if set, is called once the agent has taken over the machine's containers.
	Started func()
	// Ready, if set, is called once the node can run pods.
	Ready func()
}

// completeRuntime fills in the defaults that need no master.
func (c *Config) completeRuntime() (err error) {
	if c.MaxPods = cmp.Or(c.MaxPods, 250); c.MaxPods < 0 {
		return fmt.Errorf("max-pods is %d; it must be greater than 0", c.MaxPods)
	}
	if (c.CredentialProviders == "") != (c.CredentialProviderDir == "") {
		return errors.New("credential-providers and credential-provider-dir must be set together")
	}
	c.Registries = cmp.Or(c.Registries, DefaultRegistries)
	if c.Ready == nil {
		c.Ready = func() {}
	}
	c.Runtime = cmp.Or(c.Runtime, "crun")
	handlers := map[string]string{"": c.Runtime, filepath.Base(c.Runtime): c.Runtime}
	maps.Copy(handlers, c.RuntimeHandlers)
	c.RuntimeHandlers = handlers
	if c.DataDir, err = filepath.Abs(cmp.Or(c.DataDir, DefaultDataDir)); err != nil {
		return err
	}
	c.VolumesDir, err = filepath.Abs(cmp.Or(c.VolumesDir, filepath.Join(c.DataDir, "local-volumes")))
	return err
}

// complete fills in the defaults, and returns the way to the master.
func (c *Config) complete() (*rest.Config, error) {
	if err := c.completeRuntime(); err != nil {
		return nil, err
	}
	if c.Kubeconfig == "" {
		return nil, errors.New("the agent needs a kubeconfig with the node's identity")
	}
	master, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("read the node's kubeconfig: %w", err)
	}
	master.QPS, master.ContentType, master.WarningHandler = -1, runtime.ContentTypeProtobuf, rest.NoWarnings{}
	// The first word names the manager of the fields that a node writes.
	master.UserAgent = "kubelet/" + version.Kubernetes
	if c.NodeName, err = nodeutil.GetHostname(c.NodeName); err != nil {
		return nil, err
	}
	return master, nil
}

func (c *Config) plugins() delegate.Dirs {
	// The others are where distributions' packages put the standard plugins.
	programs := []string{cmp.Or(c.CNIBinDir, cni.UsualDirs.Programs), "/usr/lib/cni", "/usr/libexec/cni"}
	return delegate.Dirs{Programs: programs, Config: cmp.Or(c.CNIConfDir, cni.UsualDirs.Config)}
}
