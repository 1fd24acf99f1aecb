//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"skiff/test/harness"
)

// These tests compare the whole host, so none of them runs in parallel.

// hostState lists all that a cluster may change on the host.
func hostState(t *testing.T, c *harness.Cluster) []string {
	t.Helper()
	state := slices.Collect(maps.Values(harness.Processes()))
	for _, command := range []string{"cat /proc/self/mountinfo /proc/sys/net/ipv4/ip_forward", "ip -o link", "ip route", "iptables-save"} {
		words := strings.Fields(command)
		output, err := harness.Run(exec.Command(words[0], words[1:]...))
		harness.Check(t, err)
		for line := range strings.Lines(output) {
			// iptables cannot delete a table, or its built-in chains, once it has been used.
			if words[0] != "iptables-save" || strings.HasPrefix(line, "-") || strings.Contains(line, " - ") {
				state = append(state, line)
			}
		}
	}
	for _, root := range []string{"/sys/fs/cgroup", "/run", filepath.Join(c.Dir, "home")} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && path != root && (entry.IsDir() || root != "/sys/fs/cgroup") && path != "/run/xtables.lock" {
				state = append(state, path)
			}
			return nil // what has just vanished is not left
		})
	}
	return state
}

func differences(before, after []string) error {
	var changes []string
	for sign, lists := range map[string][2][]string{"+ ": {after, before}, "- ": {before, after}} {
		for _, line := range lists[0] {
			if !slices.Contains(lists[1], line) {
				changes = append(changes, sign+strings.TrimSpace(line))
			}
		}
	}
	if slices.Sort(changes); len(changes) > 0 {
		return fmt.Errorf("the host has changed:\n%s", strings.Join(changes[:min(len(changes), 40)], "\n"))
	}
	return nil
}

func TestPurgeLeavesNothingAndSparesMountedFiles(t *testing.T) {
	c := harness.New(t)
	harness.Check(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0))
	before := hostState(t, c)
	precious := c.WriteFile("work/deep/precious", "kept")
	work := filepath.Join(c.Dir, "work")

	c.Up("--nodes", "2")
	c.LoadImages()
	deployExample(t, c)
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: mounter}
spec:
  containers:
    - name: main
      image: %s
      volumeMounts: [{name: work, mountPath: /work}, {name: work, mountPath: /deep, subPath: deep}]
  volumes: [{name: work, hostPath: {path: %q}}]
`, harness.Image, work))
	c.AwaitPod("mounter", harness.PodReady)
	mustContain(t, c.Kubectl("exec", "mounter", "--", "cat", "/work/deep/precious", "/deep/precious"), "keptkept")
	// The user's own mount inside the cluster's folder, and a link out of it.
	mounted := c.NodePath("skiff-2", "/var/lib/mounted")
	harness.Check(t, os.Mkdir(mounted, 0o755))
	harness.Check(t, syscall.Mount(work, mounted, "", syscall.MS_BIND, ""))
	harness.Check(t, os.Symlink(work, c.NodePath("skiff-2", "/var/lib/linked")))
	if differences(before, hostState(t, c)) == nil {
		t.Fatal("a running cluster does not show in the host's state")
	}

	mustFail(t, c.Command("down", "--purge"), "nothing was deleted")
	c.Skiff("status")
	c.Skiff("down", "--purge", "--yes")
	harness.Check(t, differences(before, hostState(t, c)))
	if content, err := os.ReadFile(precious); string(content) != "kept" {
		t.Errorf("the mounted file now holds %q: %v", content, err)
	}
	if contexts := c.Kubectl("config", "get-contexts", "-o", "name"); contexts != "" {
		t.Errorf("the kubeconfig still has %q", contexts)
	}
}

func TestInterruptedUp(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		for _, step := range []string{"Check the host", "Set up the network", "Issue certificates", "Start the nodes"} {
			t.Run(fmt.Sprint(signal, " after ", step), func(t *testing.T) {
				c := harness.New(t)
				before := hostState(t, c)
				interrupt := func() {
					up := c.UpCommand("--nodes", "3")
					follow(t, up)(step)
					harness.Check(t, up.Process.Signal(signal))
					_ = up.Wait() // it may have got to its end all the same
				}
				purge := func() {
					c.Skiff("down", "--purge", "--yes")
					harness.Check(t, differences(before, hostState(t, c)))
				}
				interrupt()
				purge()

				interrupt()
				c.Up("--nodes", "3")
				c.Skiff("status")
				purge()
			})
		}
	}
}

func TestUpRefusesBeforeChangingAnything(t *testing.T) {
	c := harness.New(t)
	harness.Check(t, exec.Command("ip", "route", "add", "blackhole", "10.99.0.0/16").Run())
	t.Cleanup(func() { harness.Check(t, exec.Command("ip", "route", "del", "10.99.0.0/16").Run()) })
	before := hostState(t, c)

	withoutRoot := c.UpCommand()
	withoutRoot.Path = c.WriteFile("skiff", "") // the tree may be closed to other users
	harness.Check(t, exec.Command("install", "-m", "755", harness.Program("skiff"), withoutRoot.Path).Run())
	withoutRoot.Dir, withoutRoot.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	mustFail(t, withoutRoot, "need root", "sudo")

	withoutPrograms := c.UpCommand()
	withoutPrograms.Env = append(withoutPrograms.Env, "PATH="+c.Dir)
	mustFail(t, withoutPrograms, "missing programs", "apt-get install", "mount")

	mustFail(t, c.Command("up", "-f", c.WriteFile("taken.yaml", "pod-range: 10.99.0.0/17")), "pod-range 10.99.0.0/17 overlaps 10.99.0.0/16")
	mustFail(t, c.UpCommand("--nodes", "300"), "too many nodes")
	mustFail(t, c.UpCommand("--name", "../up"), "cannot name a cluster")
	harness.Check(t, differences(before, hostState(t, c)))
}
