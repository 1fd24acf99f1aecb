package master

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/internal/gce"
	"skiff/internal/ranges"
	"skiff/master/controllers/garbage"
	"skiff/master/kinds"
	"skiff/master/scheduler"
)

// Config holds the master's settings. Only DataDir is required.
type Config struct {
	// DataDir holds etcd, the keys and admin.kubeconfig.
	DataDir string
	// Listen is the API server's address.
	Listen string
	// AdvertiseAddress is where pods and nodes reach the API. The default is
	// Listen's address if it names one, and otherwise the machine's own.
	AdvertiseAddress netip.Addr
	// ExtraHosts are further names and addresses for the serving certificate.
	ExtraHosts []string
	// ServiceRange supplies cluster IPs. It cannot change once used.
	ServiceRange ranges.Prefixes
	// PodRange is shared out among the nodes.
	PodRange ranges.Prefixes
	// RuntimeConfig switches parts of the API off and on. Its keys are api/all,
	// GROUP/VERSION or GROUP/VERSION/RESOURCE, and the most exact one counts.
	RuntimeConfig map[string]bool
	// Disable names parts of the master to leave out.
	Disable []Part
	// ExternalCloud leaves load balancers to a cloud controller manager. With GCE set, the master is that itself.
	ExternalCloud bool
	GCE           *gce.Cluster
	// Addons is the folder whose manifests are kept applied. The default is AddonsFolder in DataDir.
	Addons string
	// SchedulerSettings names a file that says how the scheduler compares nodes.
	SchedulerSettings string
	// Retention says how long old events and pods are kept.
	Retention garbage.Retention
	// Ready, if set, is called once the API serves and pods can be admitted.
	Ready func()

	scheduling scheduler.Settings
	at         whereabouts
}

// Part is something that the master can run without.
type Part string

// Without Controllers and Scheduler, a master is a bare API server, as test suites
// of operators expect. It then gives pods no service account either.
const (
	Controllers Part = "controllers"
	Scheduler   Part = "scheduler"
	// These two stand in for controllers that a cluster may have of its own.
	LoadBalancer Part = "loadbalancer"
	Ingress      Part = "ingress"
	// PodRanges gives each node its part of the pod range, unless a cloud's controller does.
	PodRanges Part = "podranges"
	// Binder is the controller that binds claims to volumes. Without it there is no default class either.
	Binder Part = "binder"
	// LocalVolumes is the default StorageClass and its provisioner.
	LocalVolumes Part = "localvolumes"
)

func (c *Config) runs(part Part) bool { return !slices.Contains(c.Disable, part) }

// sharedOut is the range that the master gives to nodes, if it does.
func (c *Config) sharedOut() ranges.Prefixes {
	if !c.runs(PodRanges) || c.GCE != nil && c.GCE.Aliases {
		return ranges.Prefixes{}
	}
	return c.PodRange
}

// DefaultListen is the default for Config.Listen.
const DefaultListen = ":6443"

// AdminKubeconfig is the name of the file that the master writes in DataDir.
const AdminKubeconfig = "admin.kubeconfig"

// AddonsFolder is where in DataDir the master looks for add-ons.
const AddonsFolder = "addons"

// complete fills in the defaults, and checks the rest.
func (c *Config) complete() error {
	c.Listen = cmp.Or(c.Listen, DefaultListen)
	c.PodRange, c.ServiceRange = ranges.Complete(c.PodRange, c.ServiceRange)
	if c.DataDir == "" {
		return errors.New("the master needs a data directory")
	}
	if c.GCE != nil {
		if err := c.GCE.Check(); err != nil {
			return err
		}
	}
	for _, part := range c.Disable {
		if parts := []Part{Controllers, Scheduler, LoadBalancer, Ingress, Binder, LocalVolumes, PodRanges}; !slices.Contains(parts, part) {
			return fmt.Errorf("disable: %q is not one of %v", part, parts)
		}
	}
	for key := range c.RuntimeConfig {
		if !slices.ContainsFunc(kinds.All(), func(kind *kinds.Kind) bool { return slices.Contains(switchesFor(kind.Resource), key) }) {
			return fmt.Errorf("runtime-config: %q is not api/all, nor a GROUP/VERSION or GROUP/VERSION/RESOURCE that Skiff serves", key)
		}
	}
	if !c.serves(kinds.Namespaces.Resource) {
		return errors.New("runtime-config: the core API cannot be switched off; add api/v1=true")
	}
	return errors.Join(c.findFiles(), ranges.CheckCluster(c.PodRange, c.ServiceRange))
}

func (c *Config) findFiles() (err error) {
	if c.scheduling, err = scheduler.ReadSettings(c.SchedulerSettings); err != nil {
		return fmt.Errorf("scheduler-settings: %w", err)
	}
	if c.Addons != "" {
		if _, err := os.ReadDir(c.Addons); err != nil {
			return fmt.Errorf("addons: %w", err)
		}
	}
	c.Addons, err = filepath.Abs(cmp.Or(c.Addons, filepath.Join(c.DataDir, AddonsFolder)))
	return err
}

// switchesFor lists the keys of RuntimeConfig that cover a resource, the most exact first.
func switchesFor(resource schema.GroupVersionResource) []string {
	groupVersion := cmp.Or(resource.Group, "api") + "/" + resource.Version
	return []string{groupVersion + "/" + resource.Resource, groupVersion, "api/all"}
}

func (c *Config) serves(resource schema.GroupVersionResource) bool {
	for _, key := range switchesFor(resource) {
		if on, set := c.RuntimeConfig[key]; set {
			return on
		}
	}
	return true
}
