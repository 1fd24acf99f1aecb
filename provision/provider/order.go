package provider

// Paths on a machine that systemd runs.
const (
	// Program is the binary, unless a package has put one in place.
	Program = "/opt/skiff/bin/skiff"
	// NodeDir holds the node's identity, and the record of what was done to the machine.
	NodeDir = "/var/lib/skiff/node"
	// RecordFile is that record: JSON, whose "owner" is that of an Order or missing.
	RecordFile = NodeDir + "/installed.json"
	// MirrorsFile holds the registry mirrors of a cluster.yaml.
	MirrorsFile = "/etc/skiff/mirrors.yaml"
)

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
