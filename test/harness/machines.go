package harness

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"skiff/agent/mounts"
	"skiff/internal/enclosure"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

//go:embed boot.sh
var bootScript string

// Root is a machine's file system, from scripts/build-machine-root.
type Root string

// A Bare machine lacks the packages that Skiff needs, and can install them. A Guarded
// one is Prepared, and has ufw and firewalld, both switched off.
const (
	Bare     Root = "bare"
	Prepared Root = "prepared"
	Guarded  Root = "guarded"
)

// RootsDir is where that script keeps them.
const RootsDir = "/var/tmp/skiff-machines"

// Network joins one test's machines to each other and to the throwaway host.
type Network struct {
	t      testing.TB
	dir    string
	bridge netlink.Link
	// host is the throwaway host's address, which the machines' follow.
	host netip.Prefix
	size int
}

// Machine has systemd as its first process. It boots again when it reboots, and
// ends with the test. A method that returns no error fails the test instead.
type Machine struct {
	Name    string
	Address netip.Addr

	*Network
	root Root
	// id is unique on the throwaway host.
	id string
	// wire, if set, takes the place of the Network's bridge.
	wire func() error
	// cut cuts the power, and ended is closed when it has stopped and will not boot by itself.
	cut   context.CancelFunc
	ended chan struct{}

	mu    sync.Mutex
	first *os.Process
	boots int
}

// NewNetwork returns one without machines.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	number := int(clustersMade.Add(1))
	n := &Network{t: t, dir: filepath.Join(os.Getenv(workVariable), strconv.Itoa(number)), host: netip.MustParsePrefix(fmt.Sprintf("192.168.%d.1/24", number))}
	attributes := links.Attributes("lan"+strconv.Itoa(number), 1500)
	attributes.HardwareAddr = links.HardwareAddress(n.host.Addr())
	var err error
	n.bridge, err = links.Ensure(&netlink.Bridge{LinkAttrs: attributes})
	Check(t, err)
	Check(t, errors.Join(links.SetAddress(n.bridge, n.host), os.Mkdir(n.dir, 0o755)))
	return n
}

// HostAddress is where machines reach servers that the test runs.
func (n *Network) HostAddress() netip.Addr { return n.host.Addr() }

// Link is the throwaway host's link to the machines.
func (n *Network) Link() string { return n.bridge.Attrs().Name }

// Boot returns the machines once all their services have started.
func (n *Network) Boot(root Root, names ...string) (machines []*Machine) {
	n.t.Helper()
	if _, err := os.Stat(filepath.Join(RootsDir, "recipe")); err != nil {
		n.t.Fatalf("%v; make test builds the machines' root", err)
	}
	for _, name := range names {
		n.size++
		m := &Machine{Name: name, Address: ranges.Advance(n.host.Addr(), n.size), Network: n, root: root}
		m.id = m.Address.String()
		n.t.Cleanup(m.Discard)
		m.PowerOn()
		machines = append(machines, m)
	}
	for _, m := range machines {
		m.AwaitBoot(1)
	}
	return machines
}

// NewMachine returns one that is switched off and has no Address, for the caller to Discard.
// At each boot wire is called on a thread in the machine's empty network.
func NewMachine(t testing.TB, root Root, name string, wire func() error) *Machine {
	id := "own-" + strconv.Itoa(int(ownMachinesMade.Add(1)))
	return &Machine{Name: name, Network: &Network{t: t, dir: os.Getenv(workVariable)}, root: root, id: id, wire: wire}
}

var ownMachinesMade atomic.Int32

// Preinstall puts a file outside /var on the disk of a machine that is switched off.
func (m *Machine) Preinstall(path, content string) error {
	return enclosure.WriteFile(filepath.Join(m.disk(), "upper", path), []byte(content), 0o644)
}

// PowerOn starts a machine that is switched off, and does not wait for it.
func (m *Machine) PowerOn() {
	var running context.Context
	running, m.cut = context.WithCancel(context.Background())
	m.ended = make(chan struct{})
	go m.keepBooting(running)
}

// ShutDown presses the power button, and cuts the power if that has not sufficed within the grace period.
func (m *Machine) ShutDown(grace time.Duration) {
	if m.cut == nil {
		return
	}
	if grace > 0 {
		_, _ = m.Try("systemctl poweroff") // the answer may not get out any more
	}
	defer time.AfterFunc(grace, m.cut).Stop()
	<-m.ended
}

// Discard cuts the power and deletes the disk.
func (m *Machine) Discard() {
	if m.t.Failed() {
		log, _ := m.Try("journalctl --no-pager --lines 40 --unit 'skiff*'")
		m.t.Logf("the journal of %s:\n%s", m.Name, log)
	}
	m.ShutDown(0)
	if err := mounts.Remove(m.disk()); err != nil {
		m.t.Error(err)
	}
}

func (m *Machine) disk() string { return filepath.Join(m.dir, m.id) }

func (m *Machine) keepBooting(ctx context.Context) {
	defer close(m.ended)
	for {
		groups, err := enclosure.PlanGroups("machine-" + m.id)
		if err == nil {
			err = groups.Create()
		}
		if err == nil {
			err = m.bootOnce(ctx, groups)
		}
		if failure := errors.Join(groups.Remove(), m.unplug()); failure != nil {
			m.t.Errorf("clean up after %s: %v", m.Name, failure)
		}
		// This is how the kernel reports a reboot of a PID namespace.
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGHUP && ctx.Err() == nil {
			continue
		}
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Exited() {
			m.t.Errorf("machine %s: %v", m.Name, err)
		}
		return
	}
}

func (m *Machine) port() string {
	return m.bridge.Attrs().Name + "-" + strconv.Itoa(int(m.Address.As4()[3]))
}

func (m *Machine) unplug() error {
	if m.wire != nil {
		return nil
	}
	return links.Remove(m.port())
}

func (m *Machine) bootOnce(ctx context.Context, groups enclosure.Groups) error {
	host, err := netns.Get()
	if err != nil {
		return err
	}
	defer func() { _ = host.Close() }()
	var first *exec.Cmd
	var complaint strings.Builder
	err = enclosure.Enter(groups, m.Name, nil, func(inside *enclosure.Inside) error {
		if err := m.plugIn(host); err != nil {
			return err
		}
		first = inside.Shell(bootScript, filepath.Join(RootsDir, string(m.root)), m.disk(), m.Name)
		first.Stderr = &complaint
		return first.Start()
	})
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.first = first.Process
	m.boots++
	m.mu.Unlock()
	defer context.AfterFunc(ctx, func() { _ = first.Process.Kill() })()
	if err := first.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &complaint)
	}
	return errors.New("systemd exited")
}

// plugIn runs inside the machine.
func (m *Machine) plugIn(host netns.NsHandle) error {
	if m.wire != nil {
		return m.wire()
	}
	attributes := links.Attributes("eth0", 1500)
	attributes.HardwareAddr = links.HardwareAddress(m.Address)
	link, err := links.Ensure(links.Veth(attributes, m.port(), host))
	outside, outsideErr := netlink.NewHandleAt(host, syscall.NETLINK_ROUTE)
	if err = errors.Join(err, outsideErr); err != nil {
		return err
	}
	defer outside.Close()
	port, err := outside.LinkByName(m.port())
	if err != nil {
		return err
	}
	return errors.Join(
		outside.LinkSetMaster(port, m.bridge), outside.LinkSetUp(port), links.SetAddress(link, netip.PrefixFrom(m.Address, m.host.Bits())),
		netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: m.host.Addr().AsSlice()}),
		// A new namespace inherits it.
		links.Sysctl("ipv4/ip_forward", "0"))
}

func (m *Machine) current() (pid, boots int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first == nil {
		return 0, 0
	}
	return m.first.Pid, m.boots
}

// AwaitBoot returns once the machine has finished its boot with this number, counted from 1.
func (m *Machine) AwaitBoot(number int) {
	m.t.Helper()
	Eventually(m.t, func() error {
		select {
		case <-m.ended:
			m.t.Fatalf("%s has stopped", m.Name)
		default:
		}
		if _, boots := m.current(); boots < number {
			return fmt.Errorf("%s has booted %d times", m.Name, boots)
		}
		if _, err := os.Stat(m.Path("/run/dbus/system_bus_socket")); err != nil {
			return err
		}
		_, err := m.Try("systemctl is-system-running --wait || systemctl --failed | grep -q skiff")
		return err
	})
}

// PowerOff cuts the power.
func (m *Machine) PowerOff() {
	pid, _ := m.current()
	Check(m.t, syscall.Kill(pid, syscall.SIGKILL))
	<-m.ended
}

// Path is where the test finds a file of the running machine.
func (m *Machine) Path(path string) string {
	pid, _ := m.current()
	return fmt.Sprintf("/proc/%d/root%s", pid, path)
}

// InNetwork calls work on a thread whose new sockets are the machine's.
func (m *Machine) InNetwork(work func() error) error {
	pid, _ := m.current()
	return InNetworkOf(pid, work)
}

// WriteFile also makes the folders above the file.
func (m *Machine) WriteFile(path, content string) {
	m.t.Helper()
	Check(m.t, enclosure.WriteFile(m.Path(path), []byte(content), 0o644))
}

// Copy puts a file of the test's on the machine.
func (m *Machine) Copy(from, to string) {
	m.t.Helper()
	Check(m.t, os.MkdirAll(filepath.Dir(m.Path(to)), 0o755))
	_, err := Run(exec.Command("cp", "--recursive", "--no-target-directory", from, m.Path(to)))
	Check(m.t, err)
}

// Try runs a shell script as root, in a unit of its own. It returns the standard
// output, and its error holds all that was printed.
func (m *Machine) Try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	pid, _ := m.current()
	command := exec.CommandContext(ctx, "nsenter", "--all", "--root", "--target", strconv.Itoa(pid),
		"systemd-run", "--quiet", "--pipe", "--wait", "--collect", "--uid=root", "--description=test", "--property=KillMode=process", "sh", "-ec", `eval "$$(cat)"`)
	command.Stdin, command.WaitDelay = strings.NewReader(script), time.Second
	var complaint strings.Builder
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w\n%s%s", m.Name, script, err, output, &complaint)
	}
	return string(output), err
}

// Run is Try for a script that has to succeed. It trims the output.
func (m *Machine) Run(script string) string {
	m.t.Helper()
	output, err := m.Try(script)
	Check(m.t, err)
	return strings.TrimSpace(output)
}
