// Package provider is what the bring-up steps need of whatever supplies machines.
package provider

import (
	"context"
	"net/netip"
)

// Daemon is a skiff command that a machine keeps running.
type Daemon string

// The daemons.
const (
	Master Daemon = "master"
	Agent  Daemon = "agent"
)

// RunDir is where a machine has its Files. A daemon reads NAME.yaml there, and
// creates NAME.ready when it is.
const RunDir = "/run/skiff-node"

// Machine is one node's machine.
type Machine struct {
	Name string
	// Address is the machine's, with the length of the cluster's node range.
	Address netip.Prefix
	Daemons []Daemon
}

// Files are by name. Only root can read them.
type Files map[string][]byte

// Provider supplies one cluster's machines. Each method is safe to repeat, also
// after it was interrupted, and to call for several machines at once.
type Provider interface {
	// Check reports all that is missing, with remedies. It changes nothing.
	Check() error
	// Reserve keeps other clusters from choosing addresses until release is
	// called, and returns the ranges that are in use, with what uses them.
	Reserve() (used map[netip.Prefix]string, release func(), err error)
	// Connect makes the machines' network, whose first address is the gateway.
	Connect(nodeRange netip.Prefix) error
	// OpenUp lets that network reach the outside.
	OpenUp(nodeRange netip.Prefix) error
	// Disconnect undoes both.
	Disconnect() error

	// Path makes sure that the machine has a disk, and says where a file of it is.
	Path(machine Machine, path string) (string, error)
	// Start boots the machine unless it is running. It lets a shutdown finish first.
	Start(ctx context.Context, machine Machine, files Files) error
	// Await returns once the machine's daemons are ready, or one has failed.
	Await(ctx context.Context, machine Machine) error
	Running(machine Machine) bool
	// Stopping holds from the start of a shutdown until the last pod has ended.
	Stopping(machine Machine) bool
	// Stop shuts the machine down and keeps its disk. Its pods get their grace period.
	Stop(ctx context.Context, machine Machine) error
	// Kill is Stop at once.
	Kill(ctx context.Context, machine Machine) error
	// Delete deletes the disk of a machine that has stopped.
	Delete(machine Machine) error
}
