// Package provider is what the bring-up steps need of whatever supplies machines.
package provider

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/internal/ranges"
)

// APIPort is where a cluster's master listens.
const APIPort = 6443

// AdminKubeconfig is in a cluster's folder once the cluster has been founded.
const AdminKubeconfig = "admin.kubeconfig"

// The kinds of pod network.
const (
	BuiltInNetwork = "builtin"
	// CloudNetwork is the built-in one, but for leaving the way between nodes to a cloud's routes.
	CloudNetwork = "cloud"
	CNINetwork   = "cni"
)

// CheckNetwork refuses a name that is not one.
func CheckNetwork(name string) error {
	if !slices.Contains([]string{BuiltInNetwork, CloudNetwork, CNINetwork}, name) {
		return fmt.Errorf("%q is not %s, %s or %s", name, BuiltInNetwork, CloudNetwork, CNINetwork)
	}
	return nil
}

// Who ties a cluster to its cloud: the master itself, or a cloud controller manager.
const (
	GCECloud      = "gce"
	ExternalCloud = "external"
)

// CheckCloud refuses a name that is not one.
func CheckCloud(name string) error {
	if name != GCECloud && name != ExternalCloud {
		return fmt.Errorf("%q is neither %s nor %s", name, GCECloud, ExternalCloud)
	}
	return nil
}

// What pods in a cloud may do with its metadata server.
const (
	RefuseMetadata = "refuse"
	AllowMetadata  = "allow"
)

// CheckPodMetadata refuses another word.
func CheckPodMetadata(word string) error {
	if word != RefuseMetadata && word != AllowMetadata {
		return fmt.Errorf("%q is neither %s nor %s", word, RefuseMetadata, AllowMetadata)
	}
	return nil
}

// Machine is one node's machine.
type Machine struct {
	Name string
	// Host is [USER@]HOST[:PORT], for a machine that exists by itself.
	Host    string
	Master  bool
	Address netip.Addr
	Labels  map[string]string
	// Taints have the form KEY[=VALUE]:EFFECT.
	Taints []string
}

// Cluster is what the machines are to run.
type Cluster struct {
	// Context names the cluster in a kubeconfig, and Owner on its machines.
	Context, Owner         string
	Master                 Machine
	NodeRange              netip.Prefix
	PodRange, ServiceRange ranges.Prefixes
	// Nodes counts those that are wanted.
	Nodes int
	// These are the daemons' settings of the same names.
	Network, CloudProvider, CloudSettings, MaxPods, PodMetadata string
	// APIHost, if set, is a further name of the master.
	APIHost string
	// Disable names parts of the master.
	Disable []string
	// Mirrors is a registries file, or empty.
	Mirrors []byte
	// AddOns are manifests, by a name that starts with AddOnPrefix.
	AddOns map[string][]byte
}

// AddOnPrefix tells a cluster.yaml's add-ons from others in the master's folder.
const AddOnPrefix = "up-"

// Server is the URL at which nodes reach the API.
func (c Cluster) Server() string {
	return "https://" + netip.AddrPortFrom(c.Master.Address, APIPort).String()
}

// MasterSettings are the keys that a cluster decides. An empty one has its default.
func (c Cluster) MasterSettings() map[string]string {
	return map[string]string{
		"advertise-address": c.Master.Address.String(), "extra-hosts": c.APIHost, "disable": strings.Join(c.Disable, ","),
		"pod-range": c.PodRange.String(), "service-range": c.ServiceRange.String(), "cloud-provider": c.CloudProvider, "cloud-settings": c.CloudSettings,
	}
}

// AgentSettings are the same for a machine. Labels are not among them, since a
// node may not give itself every label.
func (c Cluster) AgentSettings(m Machine) map[string]string {
	settings := map[string]string{
		"node-name": m.Name, "node-address": m.Address.String(), "taints": strings.Join(m.Taints, ","),
		"network": c.Network, "cloud-provider": c.CloudProvider, "pod-metadata": c.PodMetadata,
	}
	if c.MaxPods != "" {
		settings["max-pods"] = c.MaxPods
	}
	return settings
}

// Survey is what a machine says of itself.
type Survey struct {
	Name    string
	Address netip.Addr
	Routes  ranges.Used
	// Installed is nil unless Skiff has been installed there.
	Installed *Installation
	// Work is what bringing it up will do to it, for a plan.
	Work []string
}

// State is a word for how a node is.
type State string

// The states of a node. A provider knows of the first four, and the API of the others.
const (
	Stopped  State = "Stopped"
	Stopping State = "Stopping"
	Running  State = "Unknown"
	// Unreachable gives no answer, and may be running.
	Unreachable State = "Unreachable"
	// Unregistered has no Node, as after kubectl delete node.
	Unregistered State = "Unregistered"
	NotReady     State = "NotReady"
	Ready        State = "Ready"
)

// Step is one of those that a provider has its own words for.
type Step int

// The steps, named after their methods.
const (
	SurveyStep Step = iota
	ConnectStep
	PrepareStep
	FoundStep
	StartStep
	AwaitStep
	DisconnectStep
)

// ErrUnreachable marks the failure to get to a machine at all.
var ErrUnreachable = errors.New("cannot reach the machine")

// Provider supplies one cluster's machines. Up calls the methods from Check to
// Await in order. Each is safe to repeat, also after it was interrupted, and to
// call for several machines at once.
type Provider interface {
	// Title is empty for a step that has nothing to show.
	Title(step Step, machines []Machine) string

	// Check reports all that this computer lacks, with remedies. It changes nothing.
	Check() error
	// Reserve keeps other clusters from choosing addresses until release is
	// called, and returns the ranges that are in use here.
	Reserve() (used ranges.Used, release func(), err error)
	// Survey changes nothing. It is empty for a machine that the provider makes.
	Survey(ctx context.Context, machine Machine) (Survey, error)
	// Connect makes what the machines need in common, such as their network.
	Connect(ctx context.Context, cluster Cluster, machines []Machine) error
	// Prepare makes a machine fit to start.
	Prepare(ctx context.Context, cluster Cluster, machine Machine) error
	// Found gives the cluster its authority, and returns an administrator's identity.
	Found(ctx context.Context, cluster Cluster) (*clientcmdapi.Config, error)
	// Start makes the machine a node, or brings its settings up to date. known is
	// what the API says of it, or empty.
	Start(ctx context.Context, cluster Cluster, machine Machine, known State) error
	// Await returns once the machines' daemons are ready, or one has failed.
	Await(ctx context.Context, cluster Cluster, machines []Machine) error

	// Route makes config reach the API from this computer.
	Route(config *rest.Config, master Machine)
	State(ctx context.Context, machine Machine) State
	// Stop undoes Start and keeps the data. Pods get their grace period.
	Stop(ctx context.Context, cluster Cluster, machine Machine) error
	// Destroy ends a machine at once. Its data goes, or goes with the cluster's folder.
	Destroy(ctx context.Context, cluster Cluster, machine Machine) error
	// Delete removes one machine with its data, from a cluster that stays.
	Delete(ctx context.Context, cluster Cluster, machine Machine) error
	// Disconnect undoes Connect.
	Disconnect() error
}

// Cloud is a Provider that makes more than machines.
type Cloud interface {
	// APIHost is where operators reach the API. It is empty before the first Connect.
	APIHost() string
	// Purge deletes all that is left once the machines are destroyed.
	Purge(ctx context.Context) error
}
