// Package agent runs the pods of one node.
//
// Start at [Run]. It registers the node, gives each of the node's pods a worker
// (package pods) and serves the node API through the tunnel. Containers outlive
// it: a later Run adopts them, and only [StopPods] ends them.
package agent

import "net/netip"

// DefaultDataDir holds images, writable layers and what the agent knows of its pods.
const DefaultDataDir = "/var/lib/skiff/agent"

// Config is an agent's settings. Only Kubeconfig is required.
type Config struct {
	// Kubeconfig is the file with the node's identity.
	Kubeconfig string
	// NodeName defaults to the host name.
	NodeName string
	// NodeAddress defaults to the address that reaches the master.
	NodeAddress netip.Addr
	// DataDir defaults to DefaultDataDir.
	DataDir string
	// Runtime is the OCI runtime program, crun by default.
	Runtime string
	// MaxPods defaults to 250.
	MaxPods int
	// Labels are added to the Node.
	Labels map[string]string
	// Ready, if set, is called once the node can run pods.
	Ready func()
}
