package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/vishvananda/netns"

	"skiff/internal/enclosure"
)

// Processes returns the command line of each live process on the throwaway host.
func Processes() map[int]string {
	processes := map[int]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if line, _ := os.ReadFile(path); len(line) > 0 {
			processes[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return processes
}

// InNetworkOf calls work on a thread in the network of a process.
func InNetworkOf(pid int, work func() error) error {
	return enclosure.OnSpareThread(func() error {
		network, err := netns.GetFromPid(pid)
		if err != nil {
			return err
		}
		if err := errors.Join(netns.Set(network), network.Close()); err != nil {
			return err
		}
		return work()
	})
}

// NodeProcesses returns those that run in a node's own mount namespace: its init,
// its daemons and its containers' monitors.
func (c *Cluster) NodeProcesses(node string) map[int]string {
	c.t.Helper()
	disk, err := os.Stat(c.NodePath(node, "/var/log"))
	Check(c.t, err)
	processes := Processes()
	for pid := range processes {
		if own, err := os.Stat(fmt.Sprintf("/proc/%d/root/var/log", pid)); err != nil || !os.SameFile(disk, own) {
			delete(processes, pid)
		}
	}
	return processes
}

// Daemon returns the PID of a node's "master" or "agent", once one runs.
func (c *Cluster) Daemon(node, daemon string) (found int) {
	c.t.Helper()
	Eventually(c.t, func() error {
		// The lowest: a child looks like its parent until it starts its own program.
		for pid, line := range c.NodeProcesses(node) {
			if strings.Contains(line, "/skiff "+daemon+" ") && (found == 0 || pid < found) {
				found = pid
			}
		}
		if found == 0 {
			return fmt.Errorf("no %s runs on %s", daemon, node)
		}
		return nil
	})
	return found
}

// Crash sends SIGKILL to a node's daemon, and returns once its successor is ready.
func (c *Cluster) Crash(node, daemon string) {
	c.t.Helper()
	old := c.Daemon(node, daemon)
	Check(c.t, syscall.Kill(old, syscall.SIGKILL))
	Eventually(c.t, func() error {
		successor := c.Daemon(node, daemon)
		if _, lingers := Processes()[old]; lingers || successor == old {
			return fmt.Errorf("the %s of %s has not died", daemon, node)
		}
		_, err := os.Stat(fmt.Sprintf("/proc/%d/root/run/skiff-node/%s.ready", successor, daemon))
		return err
	})
}

// OnNode runs a program in all of a node's namespaces and returns its standard output.
func (c *Cluster) OnNode(node string, args ...string) string {
	c.t.Helper()
	target := strconv.Itoa(c.Daemon(node, "agent"))
	return c.must(exec.CommandContext(c.t.Context(), "nsenter", append([]string{"--all", "--target", target}, args...)...))
}
