// Package cri is the boundary between pod workers and a container runtime.
//
// What goes down is the CRI's own configuration messages, so that a runtime
// behind a socket needs no translation. What comes up is [Pod], a snapshot that
// is cheap to take, and a call to say that it has changed.
package cri

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"skiff/internal/ranges"
)

// Runtime runs sandboxes and containers. A pod has one sandbox at most, so the
// pod's UID names it. Stopping or removing what is gone succeeds.
type Runtime interface {
	Info() Info
	// PodUIDs lists the pods that have a sandbox or a container, live or not.
	PodUIDs() []string
	Pod(uid string) Pod

	// RunSandbox takes a RuntimeClass's handler, or "" for the default.
	RunSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, handler string) error
	// StopSandbox kills what still runs in the sandbox and frees its address.
	// The records of its containers stay.
	StopSandbox(ctx context.Context, podUID string) error

	// RunContainer creates and starts a container. One that cannot start is
	// recorded as exited with ReasonStartError, and is not an error here.
	RunContainer(ctx context.Context, podUID string, config *runtimeapi.ContainerConfig) (Container, error)
	// StopContainer sends the stop signal, kills after grace, and awaits the exit.
	StopContainer(ctx context.Context, id string, grace time.Duration) error
	// Interrupt notes that a container is about to be stopped because the node is.
	// It then ends as it would in a power cut, whatever its exit code.
	Interrupt(id string) error
	// Exited returns a channel that is closed once the container is not running.
	Exited(id string) <-chan struct{}
	// UpdateContainer changes a running container's resources, and then sets the annotations.
	UpdateContainer(ctx context.Context, id string, resources *runtimeapi.LinuxContainerResources, annotations map[string]string) error
	RemoveContainer(ctx context.Context, id string) error
	// WritableBytes is the disk space that the container's own files take.
	WritableBytes(id string) (int64, error)

	// Traffic counts what has passed a pod's own network link.
	Traffic(podUID string) (Traffic, error)

	// Exec runs a command in a container and returns its exit code.
	Exec(ctx context.Context, id string, command []string, streams Streams) (int, error)
	Attach(ctx context.Context, id string, streams Streams) error
	// ForwardPort connects a stream to a TCP port on the pod's own loopback, until the server has finished.
	ForwardPort(ctx context.Context, podUID string, port int32, stream io.ReadWriter) error
}

// Network gives sandboxes their addresses.
type Network interface {
	Attach(sandbox *runtimeapi.PodSandboxConfig, netnsPath string) (ranges.Addresses, error)
	// Adopt is for a sandbox that its runtime has had a CNI plugin connect. It puts the addresses in order.
	Adopt(podUID string, given ranges.Addresses) (ranges.Addresses, error)
	Detach(podUID string) error
	// PodAddresses are none for a pod that is not attached.
	PodAddresses(podUID string) ranges.Addresses
	Traffic(podUID string) (Traffic, error)
}

// Info is what a runtime is and can do. It does not change while the agent runs.
type Info struct {
	Name, Version string
	// Handlers are by name, with the default under "". A runtime need not list them.
	Handlers map[string]Features
	// StrictGroups is supplementalGroupsPolicy, and MountOptions is bindMountOptions.
	StrictGroups, MountOptions bool
}

// Features are what one handler can do.
type Features struct{ RecursiveReadOnly, UserNamespaces bool }

// Pod is what a runtime holds for one pod.
type Pod struct {
	// Sandbox is the zero value when there is none.
	Sandbox Sandbox
	// Containers are in order of attempt.
	Containers []Container
}

// SortContainers puts runs in the order that [Pod] has them.
func SortContainers(runs []Container) {
	slices.SortFunc(runs, func(a, b Container) int {
		return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), a.StartedAt.Compare(b.StartedAt))
	})
}

// Sandbox is the namespaces that a pod's containers share.
type Sandbox struct {
	// ID differs for each sandbox that a pod has had.
	ID string `json:"id"`
	// Ready is false for one that is broken and must be stopped.
	Ready bool `json:"-"`
	// IPs are none on the host's network.
	IPs ranges.Addresses `json:"ip"`
}

// Container is one run of one of a pod's containers. Its JSON is kept on disk.
type Container struct {
	ID        string `json:"id"`
	PodUID    string `json:"podUID"`
	SandboxID string `json:"sandboxID"`
	Name      string `json:"name"`
	Attempt   int32  `json:"attempt"`
	Image     string `json:"image"`
	ImageRef  string `json:"imageRef"`
	// ImageIDs are its own image and those that it mounts.
	ImageIDs    []string          `json:"imageIDs"`
	Annotations map[string]string `json:"annotations,omitempty"`
	LogPath     string            `json:"logPath"`
	Cgroup      string            `json:"cgroup"`
	User        *User             `json:"user,omitempty"`
	StartedAt   time.Time         `json:"startedAt"`
	// Exit is nil while it runs.
	Exit *Exit `json:"exit,omitempty"`
}

// User is who a container's first process runs as.
type User struct {
	UID    int64   `json:"uid"`
	GID    int64   `json:"gid"`
	Groups []int64 `json:"groups"`
}

// Exit is how a container ended.
type Exit struct {
	At      time.Time `json:"at"`
	Code    int32     `json:"code"`
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
}

// Reasons for an exit, as Kubernetes words them.
const (
	ReasonCompleted  = "Completed"
	ReasonError      = "Error"
	ReasonOOMKilled  = "OOMKilled"
	ReasonStartError = "StartError"
	ReasonUnknown    = "Unknown"
)

// Exit codes that no program gave.
const (
	StartErrorCode = 128
	UnknownCode    = 255
)

// UnknownExit is the end of a container of which nothing was heard.
func UnknownExit(at time.Time) *Exit {
	return &Exit{At: at, Code: UnknownCode, Reason: ReasonUnknown, Message: "the node or the container's monitor stopped while it was running"}
}

// Traffic is since the sandbox was made.
type Traffic struct{ Received, Sent LinkCounts }

// LinkCounts is for one direction.
type LinkCounts struct{ Bytes, Packets, Errors, Dropped uint64 }

// Streams connects a caller to a process. Any of them may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            bool
	Resize         <-chan TerminalSize
}

// TerminalSize is in characters.
type TerminalSize = remotecommand.TerminalSize
