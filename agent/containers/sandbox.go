package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/mounts"
	"skiff/agent/streams"
)

// sandbox is kept as JSON until the next reboot.
type sandbox struct {
	cri.Sandbox
	PodUID       string            `json:"podUID"`
	Program      string            `json:"program"`
	Hostname     string            `json:"hostname"`
	LogDir       string            `json:"logDir"`
	CgroupParent string            `json:"cgroupParent"`
	HostNetwork  bool              `json:"hostNetwork"`
	HostIPC      bool              `json:"hostIPC"`
	Sysctls      map[string]string `json:"sysctls,omitempty"`
	// RootID is the node's ID for the pod's root: 0, unless it has a user namespace.
	RootID int `json:"rootID,omitempty"`
	// IDCount is how many IDs it has from there, if its caller chose them.
	IDCount int `json:"idCount,omitempty"`
	// InitID is the container that holds a shared PID namespace, if any.
	InitID string `json:"initID,omitempty"`

	stopping bool
}

// RunSandbox implements [cri.Runtime].
func (r *Runtime) RunSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, handler string) error {
	if r.Programs[handler] == "" {
		return fmt.Errorf("no runtime for %q is configured", handler)
	}
	program, err := exec.LookPath(r.Programs[handler])
	if err != nil {
		return err
	}
	namespaces := config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	box := &sandbox{
		Sandbox:      cri.Sandbox{ID: NewID()},
		PodUID:       config.Metadata.Uid,
		Program:      program,
		Hostname:     config.Hostname,
		LogDir:       config.LogDirectory,
		CgroupParent: config.Linux.CgroupParent,
		HostNetwork:  namespaces.GetNetwork() == runtimeapi.NamespaceMode_NODE,
		HostIPC:      namespaces.GetIpc() == runtimeapi.NamespaceMode_NODE,
		Sysctls:      config.Linux.Sysctls,
	}
	if err := r.chooseIDs(box, namespaces.GetUsernsOptions()); err != nil {
		return err
	}
	if err := r.buildSandbox(ctx, box, config, namespaces.GetPid() == runtimeapi.NamespaceMode_POD); err != nil {
		return errors.Join(err, r.StopSandbox(context.WithoutCancel(ctx), box.PodUID))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sandboxes[box.PodUID] = box
	return nil
}

func (r *Runtime) buildSandbox(ctx context.Context, box *sandbox, config *runtimeapi.PodSandboxConfig, sharePID bool) (err error) {
	dir := r.sandboxDir(box.PodUID)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := r.newNamespaces(box); err != nil {
		return err
	}
	if !box.HostIPC {
		if err := mounts.Once("tmpfs", filepath.Join(dir, "shm"), unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, fmt.Sprintf("mode=1777,size=64m,uid=%d,gid=%[1]d", box.RootID)); err != nil {
			return err
		}
	}
	if !box.HostNetwork {
		if err := r.inNetwork(box, box.openUpNetwork); err != nil {
			return err
		}
		if box.IPs, err = r.Network.Attach(config, filepath.Join(dir, "net")); err != nil {
			return fmt.Errorf("set up the pod's network: %w", err)
		}
	}
	if sharePID {
		if box.InitID, err = r.runInit(ctx, box); err != nil {
			return err
		}
	}
	return writeRecord(dir, box)
}

// openUpNetwork brings up the loopback, and lets any user in the pod listen on
// any port and ping, as containerd does.
func (box *sandbox) openUpNetwork() error {
	lastGroup := math.MaxInt32
	if box.RootID != 0 {
		lastGroup = box.RootID + box.ids() - 1
	}
	const loopbackIndex = 1
	return errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Appendln(nil, box.RootID, lastGroup), 0))
}

func (r *Runtime) newNamespaces(box *sandbox) (err error) {
	if box.RootID != 0 {
		return r.newUserNamespaces(box)
	}
	if !box.HostIPC {
		err = newNamespace("ipc", unix.CLONE_NEWIPC, r.sandboxDir(box.PodUID))
	}
	if !box.HostNetwork && err == nil {
		err = newNamespace("net", unix.CLONE_NEWNET, r.sandboxDir(box.PodUID))
	}
	return err
}

// newNamespace makes a namespace that lives as the file dir/kind.
func newNamespace(kind string, flag int, dir string) error {
	err := onBorrowedThread(kind, func() error {
		if err := unix.Unshare(flag); err != nil {
			return err
		}
		return mounts.Bind("/proc/thread-self/ns/"+kind, filepath.Join(dir, kind))
	})
	if err != nil {
		return fmt.Errorf("create %s namespace: %w", kind, err)
	}
	return nil
}

// onBorrowedThread lets work move its thread to another namespace of the kind.
func onBorrowedThread(kind string, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/" + kind)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		err = work()
		// A thread that cannot go home stays locked, and ends with this goroutine.
		if unix.Setns(int(home.Fd()), 0) == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, home.Close())
	}()
	return <-done
}

// StopSandbox implements [cri.Runtime].
func (r *Runtime) StopSandbox(ctx context.Context, podUID string) error {
	var inside []*container
	r.mu.Lock()
	if box := r.sandboxes[podUID]; box != nil {
		box.stopping = true
	}
	for _, c := range r.containers {
		if c.PodUID == podUID {
			inside = append(inside, c)
		}
	}
	r.mu.Unlock()

	dir := r.sandboxDir(podUID)
	if err := mounts.Remove(filepath.Join(dir, recordName)); err != nil {
		return err
	}
	for _, c := range inside {
		err := r.StopContainer(ctx, c.ID, 0)
		if err == nil && c.Name == InitName {
			err = r.RemoveContainer(ctx, c.ID)
		} else if err == nil {
			err = r.release(c)
		}
		if err != nil {
			return err
		}
	}
	if err := r.Network.Detach(podUID); err != nil {
		return fmt.Errorf("take down the pod's network: %w", err)
	}
	if err := mounts.Remove(dir); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sandboxes, podUID)
	return nil
}

func (r *Runtime) sandbox(podUID string) (*sandbox, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if box := r.sandboxes[podUID]; box != nil && !box.stopping {
		return box, nil
	}
	return nil, errors.New("the pod has no running sandbox")
}

// ForwardPort implements [cri.Runtime].
func (r *Runtime) ForwardPort(ctx context.Context, podUID string, port int32, stream io.ReadWriter) error {
	conn, err := r.dialPort(ctx, podUID, port)
	if err != nil {
		return fmt.Errorf("failed to connect to localhost:%d inside the pod: %w", port, err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := streams.Splice(conn, stream, stream); !errors.Is(err, unix.ECONNRESET) {
		return err // any error ends every connection of the client's, so a reset is not one
	}
	return nil
}

func (r *Runtime) dialPort(ctx context.Context, podUID string, port int32) (conn net.Conn, err error) {
	box, err := r.sandbox(podUID)
	if err != nil {
		return nil, err
	}
	// With a literal address, the dialer makes its socket on the calling thread.
	dial := func() (err error) {
		var dialer net.Dialer
		if conn, err = dialer.DialContext(ctx, "tcp4", "127.0.0.1:"+strconv.Itoa(int(port))); err == nil {
			return nil
		}
		var err6 error
		if conn, err6 = dialer.DialContext(ctx, "tcp6", "[::1]:"+strconv.Itoa(int(port))); err6 == nil {
			return nil
		}
		return err
	}
	err = r.inNetwork(box, dial)
	return conn, err
}

// Traffic implements [cri.Runtime].
func (r *Runtime) Traffic(podUID string) (cri.Traffic, error) { return r.Network.Traffic(podUID) }

// inNetwork does work on a thread in the sandbox's network.
func (r *Runtime) inNetwork(box *sandbox, work func() error) error {
	if box.HostNetwork {
		return work()
	}
	return onBorrowedThread("net", func() error {
		namespace, err := os.Open(filepath.Join(r.sandboxDir(box.PodUID), "net"))
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET), namespace.Close()); err != nil {
			return err
		}
		return work()
	})
}
