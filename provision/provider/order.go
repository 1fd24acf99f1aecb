package provider

import "fmt"

// Paths on a machine that systemd runs.
const (
	// Program is the binary, unless a package has put one in place.
	Program = "/opt/skiff/bin/skiff"
	// NodeDir holds the node's identity, and the record of what was done to the machine.
	NodeDir = "/var/lib/skiff/node"
	// RecordFile is that record: JSON, with the keys of an Installation among others.
	RecordFile = NodeDir + "/installed.json"
	// MirrorsFile holds the registry mirrors of a cluster.yaml.
	MirrorsFile = "/etc/skiff/mirrors.yaml"
)

// Installation says whose such a machine is.
type Installation struct {
	// Owner is that of an Order, if a cluster.yaml manages the machine.
	Owner string `json:"owner,omitempty"`
	Node  string `json:"node,omitempty"`
}

// Foreign says what the machine is, unless it is free (i is nil) or is this node of this cluster.
func (i *Installation) Foreign(cluster Cluster, node string) string {
	switch {
	case i == nil:
	case i.Owner == "":
		return "belongs to a cluster that skiff up did not create"
	case i.Owner != cluster.Owner:
		return fmt.Sprintf("belongs to the cluster %q", i.Owner)
	case i.Node != "" && i.Node != node:
		return "is this cluster's node " + i.Node
	}
	return ""
}

// Order is what skiff up tells skiff install and skiff join on such a machine. It
// goes to their standard input as JSON, since a process list would show arguments.
type Order struct {
	Owner          string            `json:"owner"`
	Token          string            `json:"token,omitempty"`
	MasterSettings map[string]string `json:"masterSettings,omitempty"`
	AgentSettings  map[string]string `json:"agentSettings"`
	Mirrors        []byte            `json:"mirrors,omitempty"`
	AddOns         map[string][]byte `json:"addOns,omitempty"`
}
