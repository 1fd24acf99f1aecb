// Package provision creates, resumes, resizes and removes clusters.
//
// Start at [Cluster.Up], a list of steps that are each safe to repeat. A cluster
// is a folder, HOME/clusters/NAME, holding its whole cluster.yaml, the admin
// kubeconfig and whatever its provider keeps there. The cluster.yaml is saved
// before a machine is changed, so [Cluster.Down] finds all that an Up left.
package provision

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"
	"gopkg.in/yaml.v3"

	"skiff/internal/datadir"
	"skiff/internal/ranges"
	"skiff/provision/gce"
	"skiff/provision/provider"
	"skiff/provision/ssh"
	"skiff/provision/vagrant"
)

const (
	// systemHome holds root's clusters, and all local ones.
	systemHome = "/var/lib/skiff"

	format   = 1
	specFile = "cluster.yaml"
	// machinesAtOnce bounds the threads and open files of a large cluster.
	machinesAtOnce = 32
)

// Cluster is one named cluster, which need not exist.
type Cluster struct {
	// Spec is as stored. It has only a name while the cluster does not exist.
	Spec Spec

	dir string
	// provider is nil while the cluster does not exist.
	provider provider.Provider
}

// Reporter is told how work is going, and is asked before data is deleted.
type Reporter interface {
	// Step runs work, and shows it under the title.
	Step(title string, work func() error) error
	// Steps shows a line for each title. It calls work once, which may run them side by side.
	Steps(titles []string, work func(step func(index int, work func() error) error))
	// Warn is safe for concurrent use.
	Warn(text string)
	// Confirm returns an error unless the user agrees.
	Confirm(question string) error
}

// Find reads what is stored of a cluster, below home if that is set. It changes
// nothing. kind is the provider that a new cluster would have.
func Find(home, name, kind string) (*Cluster, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	clusters, err := realPath(filepath.Join(cmp.Or(home, usualHome(name, kind)), "clusters"))
	if err != nil {
		return nil, err
	}
	c := &Cluster{Spec: Spec{Name: name}, dir: filepath.Join(clusters, name)}
	if err := c.load(); err != nil || !c.Exists() {
		return c, err
	}
	c.provider, err = c.providerFor(c.Spec, func(string) {})
	return c, err
}

// usualHome is the user's own for a cluster that needs no root here.
func usualHome(name, kind string) string {
	own := filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(os.Getenv("HOME"), ".local/state")), "skiff")
	if os.Geteuid() == 0 || !filepath.IsAbs(own) {
		return systemHome
	}
	if _, err := os.Stat(filepath.Join(own, "clusters", name)); err == nil || kind != "" && kind != LocalProvider {
		return own
	}
	return systemHome
}

func (c *Cluster) providerFor(spec Spec, warn func(string)) (provider.Provider, error) {
	switch extras := spec.Extras; spec.Provider {
	case SSHProvider:
		return ssh.New(extras.SSH, extras.Binaries, warn), nil
	case GCEProvider:
		return gce.New(c.dir, extras.GCE, extras.Binaries, warn)
	case VagrantProvider:
		return vagrant.New(c.dir, extras.Vagrant, extras.Binaries, warn), nil
	}
	return newLocal(c.dir)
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
	path := filepath.Join(c.dir, specFile)
	stored, err := ReadSpec(path)
	if errors.Is(err, fs.ErrNotExist) {
		c.Spec = Spec{Name: c.Spec.Name}
		return nil
	}
	if err != nil {
		return err
	}
	if stored.Name != c.Spec.Name || stored.Nodes+len(stored.Machines) == 0 || !stored.PodRange.IsValid() || stored.NodeRange.IsValid() == (stored.Provider == SSHProvider) {
		return fmt.Errorf("%s is incomplete, or names another cluster", path)
	}
	// The file may have only a count of nodes, whose names and addresses follow from it.
	counted := stored.Machines == nil
	if stored, err = stored.over(Spec{}); err == nil && counted {
		err = errors.Join(stored.settleMaster(Spec{}), stored.settleAddresses(Spec{}))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	c.Spec = stored
	return nil
}

// Exists reports whether the cluster has been created.
func (c *Cluster) Exists() bool { return len(c.Spec.Machines) > 0 }

// NeedsRoot reports whether only root can change the cluster.
func (c *Cluster) NeedsRoot() bool { return !c.Spec.remote() }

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
	path := filepath.Join(c.dir, specFile)
	text, err := yaml.Marshal(spec)
	if present, _ := os.ReadFile(path); err == nil && !bytes.Equal(present, text) {
		err = datadir.WriteFileMode(path, text, 0o644)
	}
	if err != nil {
		return fmt.Errorf("save the cluster's settings: %w", err)
	}
	c.Spec = spec
	return nil
}

// siblingRanges are the node ranges of the other clusters here, running or not.
func (c *Cluster) siblingRanges() ranges.Used {
	used := ranges.Used{}
	entries, _ := os.ReadDir(filepath.Dir(c.dir))
	for _, entry := range entries {
		spec, err := ReadSpec(filepath.Join(filepath.Dir(c.dir), entry.Name(), specFile))
		if err == nil && spec.Name != c.Spec.Name {
			used[spec.NodeRange] = "cluster " + spec.Name
		}
	}
	return used
}

// describe leaves out the mirrors and the add-ons.
func (c *Cluster) describe(spec Spec) provider.Cluster {
	return provider.Cluster{
		Context: c.Context(), Owner: fmt.Sprintf("%s at %s", spec.Name, spec.master().Address), Master: spec.master(),
		NodeRange: spec.NodeRange, PodRange: spec.PodRange, ServiceRange: spec.ServiceRange, Nodes: len(spec.Machines),
		Network: spec.Network, CloudProvider: spec.CloudProvider, PodMetadata: spec.Extras.PodMetadata, APIHost: spec.Extras.APIHost, Disable: spec.Extras.Disable,
	}
}

// apiHost is empty if operators reach the master at its own address.
func (c *Cluster) apiHost() string {
	if cloud, inCloud := c.provider.(provider.Cloud); inCloud {
		return cloud.APIHost()
	}
	return c.Spec.Extras.APIHost
}

// Server is the URL of the cluster's API, as its administrator's kubeconfig has it.
func (c *Cluster) Server() string {
	return "https://" + net.JoinHostPort(cmp.Or(c.apiHost(), c.Spec.master().Address.String()), strconv.Itoa(provider.APIPort))
}

func shown(reporter Reporter, title string, work func() error) error {
	if title == "" {
		return work()
	}
	return reporter.Step(title, work)
}

// eachMachine works on all the machines side by side, and returns the failures by
// keyOf. Remote machines have a line of progress each.
func eachMachine(reporter Reporter, spec Spec, title string, machines []provider.Machine, work func(provider.Machine) error) map[string]error {
	var mu sync.Mutex
	failures := map[string]error{}
	all := func(step func(int, func() error) error) {
		var group errgroup.Group
		group.SetLimit(machinesAtOnce)
		for i, machine := range machines {
			group.Go(func() error {
				if err := step(i, func() error { return work(machine) }); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures[keyOf(machine)] = fmt.Errorf("node %s: %w", nameOf(machine), err)
				}
				return nil
			})
		}
		_ = group.Wait()
	}
	if title == "" || !spec.remote() {
		_ = shown(reporter, title, func() error {
			all(func(_ int, work func() error) error { return work() })
			return firstOf(failures)
		})
		return failures
	}
	var titles []string
	for _, machine := range machines {
		titles = append(titles, nameOf(machine)+": "+title)
	}
	reporter.Steps(titles, all)
	return failures
}

func nameOf(machine provider.Machine) string { return cmp.Or(machine.Name, machine.Host) }

// firstOf is for local machines, which all fail for the same reason.
func firstOf(failures map[string]error) error {
	if len(failures) == 0 {
		return nil
	}
	return failures[slices.Min(slices.Collect(maps.Keys(failures)))]
}

func allOf(failures map[string]error) (err error) {
	for _, key := range slices.Sorted(maps.Keys(failures)) {
		err = errors.Join(err, failures[key])
	}
	return err
}

func countNodes(count int) string {
	if count == 1 {
		return "1 node"
	}
	return strconv.Itoa(count) + " nodes"
}
