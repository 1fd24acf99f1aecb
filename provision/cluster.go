// Package provision creates, resumes, resizes and removes clusters.
//
// Start at [Cluster.Up], a list of steps that are each safe to repeat. A cluster
// is a folder, HOME/clusters/NAME, holding its whole cluster.yaml, the admin
// kubeconfig and whatever its provider keeps there. The cluster.yaml is saved
// before a machine is made, so [Cluster.Down] finds all that an Up left.
package provision

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sync/errgroup"
	"gopkg.in/yaml.v3"

	"skiff/internal/datadir"
	"skiff/provision/local"
	"skiff/provision/provider"
)

// DefaultHome holds the clusters unless SKIFF_HOME says otherwise.
const DefaultHome = "/var/lib/skiff"

const (
	format   = 1
	specFile = "cluster.yaml"
	apiPort  = 6443
	// machinesAtOnce bounds the threads and open files of a large cluster.
	machinesAtOnce = 32
)

// Cluster is one named cluster, which need not exist.
type Cluster struct {
	// Spec is as stored. It has only a name while the cluster does not exist.
	Spec Spec

	dir      string
	provider provider.Provider
}

// Reporter is told how work is going, and is asked before data is deleted.
type Reporter interface {
	// Step runs work, and shows it under the title.
	Step(title string, work func() error) error
	// Confirm returns an error unless the user agrees.
	Confirm(question string) error
}

// Find reads what is stored of a cluster. It changes nothing.
func Find(home, name string) (*Cluster, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	clusters, err := realPath(filepath.Join(home, "clusters"))
	if err != nil {
		return nil, err
	}
	c := &Cluster{Spec: Spec{Name: name}, dir: filepath.Join(clusters, name)}
	c.provider = local.New(c.dir)
	return c, c.load()
}

// realPath gives a folder one spelling, whether or not it exists yet.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		resolved, err = realPath(filepath.Dir(path))
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}

func (c *Cluster) load() error {
	stored, err := ReadSpec(filepath.Join(c.dir, specFile))
	if errors.Is(err, fs.ErrNotExist) {
		c.Spec = Spec{Name: c.Spec.Name}
		return nil
	}
	if err == nil && (stored.Name != c.Spec.Name || stored.Nodes == 0 || !stored.NodeRange.IsValid()) {
		err = fmt.Errorf("%s is incomplete, or names another cluster", filepath.Join(c.dir, specFile))
	}
	if err == nil {
		c.Spec = stored
	}
	return err
}

// Exists reports whether the cluster has been created.
func (c *Cluster) Exists() bool { return c.Spec.Nodes > 0 }

// Dir is the cluster's folder.
func (c *Cluster) Dir() string { return c.dir }

func (c *Cluster) mustExist() error {
	if !c.Exists() {
		return fmt.Errorf("there is no cluster %q in %s; skiff up creates one", c.Spec.Name, filepath.Dir(c.dir))
	}
	return nil
}

// lock keeps other commands from changing the cluster, and makes its folder.
func (c *Cluster) lock() (unlock func(), err error) {
	// Anyone may see whether a cluster runs. The secrets in here are closed one by one.
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := datadir.Open(c.dir, format)
	if err != nil {
		return nil, err
	}
	return func() { _ = lock.Close() }, nil
}

func (c *Cluster) save(spec Spec) error {
	if spec == c.Spec {
		return nil
	}
	path := filepath.Join(c.dir, specFile)
	text, err := yaml.Marshal(spec)
	if err == nil {
		err = datadir.WriteFile(path, text)
	}
	if err != nil {
		return fmt.Errorf("save the cluster's settings: %w", err)
	}
	c.Spec = spec
	return os.Chmod(path, 0o644)
}

// siblingRanges are the node ranges of the other clusters here, running or not.
func (c *Cluster) siblingRanges() map[netip.Prefix]string {
	ranges := map[netip.Prefix]string{}
	entries, _ := os.ReadDir(filepath.Dir(c.dir))
	for _, entry := range entries {
		spec, err := ReadSpec(filepath.Join(filepath.Dir(c.dir), entry.Name(), specFile))
		if err == nil && spec.Name != c.Spec.Name {
			ranges[spec.NodeRange] = "cluster " + spec.Name
		}
	}
	return ranges
}

// machine describes the node with this number, counted from 1.
func (c *Cluster) machine(number int) provider.Machine {
	machine := provider.Machine{
		Name:    c.Spec.Name + "-" + strconv.Itoa(number),
		Address: netip.PrefixFrom(advance(c.Spec.NodeRange.Addr(), 1+number), c.Spec.NodeRange.Bits()),
		Daemons: []provider.Daemon{provider.Agent},
	}
	if number <= c.Spec.Masters {
		machine.Daemons = []provider.Daemon{provider.Master, provider.Agent}
	}
	return machine
}

func (c *Cluster) machines() []provider.Machine {
	machines := make([]provider.Machine, c.Spec.Nodes)
	for i := range machines {
		machines[i] = c.machine(i + 1)
	}
	return machines
}

// Server is the URL of the cluster's API.
func (c *Cluster) Server() string {
	return "https://" + netip.AddrPortFrom(c.machine(1).Address.Addr(), apiPort).String()
}

// eachMachine works on all the machines side by side, and returns the first failure.
func eachMachine(machines []provider.Machine, work func(provider.Machine) error) error {
	var group errgroup.Group
	group.SetLimit(machinesAtOnce)
	for _, machine := range machines {
		group.Go(func() error {
			if err := work(machine); err != nil {
				return fmt.Errorf("node %s: %w", machine.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func countNodes(count int) string {
	if count == 1 {
		return "1 node"
	}
	return strconv.Itoa(count) + " nodes"
}
