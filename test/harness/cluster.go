package harness

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Patience bounds each command and each wait. It is generous, since no test times anything.
const Patience = 90 * time.Second

var clustersMade atomic.Int32

// Cluster is a local cluster with a SKIFF_HOME and a kubeconfig of its own, so
// tests may run in parallel. Its nodes are skiff-1, skiff-2 and so on. A method
// that returns no error fails the test instead.
type Cluster struct {
	// Dir is for the test's own files, and is the same path on every node.
	Dir string
	// Kubeconfig is the path of the user's kubeconfig.
	Kubeconfig string
	// Settings are further lines of cluster.yaml, and Environment further variables of each command.
	Settings    string
	Environment []string
	// Config and Client are the administrator's, and are set by Up.
	Config *rest.Config
	Client kubernetes.Interface

	t testing.TB
	// subnet is the first three parts of the node range.
	subnet string
}

// New prepares a cluster without starting it. It is purged when the test ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	work := os.Getenv(workVariable)
	if work == "" {
		t.Fatal("TestMain must call harness.Main")
	}
	number := clustersMade.Add(1)
	dir := filepath.Join(work, strconv.Itoa(int(number)))
	c := &Cluster{Dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), t: t, subnet: fmt.Sprintf("172.%d.%d", 24+number/256, number%256)}
	Check(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() {
		if t.Failed() {
			c.showState()
		}
		if _, err := Run(c.Command("down", "--purge", "--yes")); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Up starts a new cluster with Image and ImageV2 on its nodes.
func Up(t testing.TB, nodes int) *Cluster {
	t.Helper()
	return UpWith(t, nodes, "")
}

// UpWith is Up with further lines of cluster.yaml.
func UpWith(t testing.TB, nodes int, settings string, environment ...string) *Cluster {
	t.Helper()
	c := New(t)
	c.Settings, c.Environment = settings, environment
	c.Up("--nodes", strconv.Itoa(nodes))
	c.LoadImages()
	return c
}

// Up runs skiff up.
func (c *Cluster) Up(flags ...string) {
	c.t.Helper()
	c.must(c.UpCommand(flags...))
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	Check(c.t, err)
	config.QPS = -1
	c.Config = config
	c.Client, err = kubernetes.NewForConfig(config)
	Check(c.t, err)
}

// UpCommand is skiff up with a node range that no other test's cluster takes.
func (c *Cluster) UpCommand(flags ...string) *exec.Cmd {
	return c.Command(append([]string{"up", "-f", c.WriteFile("cluster.yaml", "node-range: "+c.subnet+".0/24\n"+c.Settings)}, flags...)...)
}

// LoadImages loads Image and ImageV2.
func (c *Cluster) LoadImages() {
	c.t.Helper()
	archive, err := ImageArchive()
	Check(c.t, err)
	c.Skiff("image", "load", archive)
}

// HostAddress is where nodes and pods reach servers that the test runs.
func (c *Cluster) HostAddress() string { return c.subnet + ".1" }

// NodeAddress is the address of the node with this number, counted from 1.
func (c *Cluster) NodeAddress(number int) string { return c.subnet + "." + strconv.Itoa(1+number) }

// NodePath is where the test finds a path below a node's /var/lib or /var/log.
func (c *Cluster) NodePath(node, path string) string {
	return filepath.Join(c.Dir, "home/clusters/skiff/nodes", node, strings.TrimPrefix(path, "/var"))
}

// WriteFile writes a file in Dir and returns its path.
func (c *Cluster) WriteFile(name, content string) string {
	c.t.Helper()
	path := filepath.Join(c.Dir, name)
	Check(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(c.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Command is a skiff command for this cluster, not yet started.
func (c *Cluster) Command(args ...string) *exec.Cmd { return c.command(Program("skiff"), args) }

// KubectlCommand uses the kubectl that SKIFF_TEST_KUBECTL names, or else skiff's own verbs.
func (c *Cluster) KubectlCommand(args ...string) *exec.Cmd {
	return c.command(cmp.Or(os.Getenv("SKIFF_TEST_KUBECTL"), Program("skiff")), args)
}

func (c *Cluster) command(program string, args []string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	c.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, program, args...)
	command.Env = append(os.Environ(), "SKIFF_HOME="+filepath.Join(c.Dir, "home"), "KUBECONFIG="+c.Kubeconfig, "HOME="+c.Dir)
	command.Env = append(command.Env, c.Environment...)
	command.WaitDelay = time.Second
	return command
}

// Skiff runs a skiff command and returns its standard output.
func (c *Cluster) Skiff(args ...string) string {
	c.t.Helper()
	return c.must(c.Command(args...))
}

// Kubectl runs a KubectlCommand and returns its standard output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return c.must(c.KubectlCommand(args...))
}

// Apply applies YAML text.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	command := c.KubectlCommand("apply", "-f", "-")
	command.Stdin = strings.NewReader(manifest)
	c.must(command)
}

// Shell runs a script in a pod of the default namespace.
func (c *Cluster) Shell(pod, script string) (string, error) {
	return Run(c.KubectlCommand("exec", pod, "--", "sh", "-c", script))
}

func (c *Cluster) must(command *exec.Cmd) string {
	c.t.Helper()
	output, err := Run(command)
	Check(c.t, err)
	return output
}

// Run returns a command's standard output. Its error holds all that it printed.
func Run(command *exec.Cmd) (string, error) {
	var complaint strings.Builder
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", filepath.Base(command.Path), strings.Join(command.Args[1:], " "), err, output, &complaint)
	}
	return string(output), err
}

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *Cluster) showState() {
	state, _ := Run(c.Command("get", "nodes,pods,events", "--all-namespaces", "-o", "wide", "--request-timeout", "3s"))
	c.t.Logf("state:\n%s", tail(state, 60))
	logs, _ := filepath.Glob(c.NodePath("*", "/var/log/skiff/*.log"))
	for _, path := range logs {
		if text, _ := os.ReadFile(path); len(text) > 0 {
			c.t.Logf("%s:\n%s", path, tail(string(text), 30))
		}
	}
}

func tail(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
