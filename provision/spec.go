package provision

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skiff/internal/ranges"
	"skiff/provision/gce"
	"skiff/provision/provider"
	"skiff/provision/ssh"
	"skiff/provision/vagrant"
)

// DefaultName is that of a cluster that is given none.
const DefaultName = "skiff"

// The providers.
const (
	LocalProvider   = "local"
	SSHProvider     = "ssh"
	VagrantProvider = "vagrant"
	GCEProvider     = "gce"
)

// mostNodes is far more than any range has room for.
const mostNodes = 1 << 16

// Spec is a cluster.yaml. A zero field means "as it is", or for a new cluster the default.
type Spec struct {
	Name, Provider string
	// Nodes and Masters are counts. A settled Spec has each node in Machines.
	Nodes, Masters         int
	Machines               []provider.Machine
	NodeRange              netip.Prefix
	PodRange, ServiceRange ranges.Prefixes
	Network, CloudProvider string
	// Extras are nil unless there is a file, which is then the whole truth about them.
	Extras *Extras
}

// Extras are the settings that a cluster can do without. Paths are absolute.
type Extras struct {
	APIHost string `yaml:"api-host,omitempty"`
	// Mirrors has URLs for each registry.
	Mirrors map[string][]string `yaml:"registry-mirrors,omitempty"`
	AddOns  []string            `yaml:"add-ons,omitempty"`
	// Disable names built-in add-ons to run without.
	Disable []string `yaml:"disable,omitempty"`
	// PodMetadata is the agents' setting.
	PodMetadata string `yaml:"pod-metadata,omitempty"`
	// Binaries has a Linux build of Skiff for each other architecture.
	Binaries map[string]string `yaml:"binaries,omitempty"`
	SSH      ssh.Settings      `yaml:"ssh,omitempty"`
	Vagrant  vagrant.Settings  `yaml:"vagrant,omitempty"`
	GCE      gce.Settings      `yaml:"gce,omitempty"`
}

// ParseCount reads a number of things, of which there must be one at least.
func ParseCount(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		return 0, fmt.Errorf("%q is not a whole number of at least 1", text)
	}
	return count, nil
}

// CheckProvider refuses a name that is not one.
func CheckProvider(name string) error {
	if all := []string{LocalProvider, SSHProvider, VagrantProvider, GCEProvider}; name != "" && !slices.Contains(all, name) {
		return fmt.Errorf("unknown provider %q; the providers are %s", name, strings.Join(all, ", "))
	}
	return nil
}

// KindOfProvider is the provider that s asks for, by name or by listing hosts.
func (s Spec) KindOfProvider() string {
	if s.Provider == "" && slices.ContainsFunc(s.Machines, func(m provider.Machine) bool { return m.Host != "" }) {
		return SSHProvider
	}
	return s.Provider
}

// remote clusters have machines that are slow to reach, and fail one by one.
func (s Spec) remote() bool { return s.Provider != LocalProvider }

func (s Spec) master() (found provider.Machine) {
	if i := slices.IndexFunc(s.Machines, func(m provider.Machine) bool { return m.Master }); i >= 0 {
		return s.Machines[i]
	}
	return found
}

func (s Spec) machine(name string) (found provider.Machine, exists bool) {
	if i := slices.IndexFunc(s.Machines, func(m provider.Machine) bool { return m.Name == name }); i >= 0 {
		return s.Machines[i], true
	}
	return found, false
}

// over fills what s leaves open from what is stored (zero for a new cluster), and
// from the defaults. The ranges, and what only a machine can say, may stay open.
func (s Spec) over(stored Spec) (Spec, error) {
	s.Provider = cmp.Or(s.KindOfProvider(), stored.Provider, LocalProvider)
	s.NodeRange, s.PodRange, s.ServiceRange = cmp.Or(s.NodeRange, stored.NodeRange), cmp.Or(s.PodRange, stored.PodRange), cmp.Or(s.ServiceRange, stored.ServiceRange)
	s.Network, s.CloudProvider = cmp.Or(s.Network, stored.Network), cmp.Or(s.CloudProvider, stored.CloudProvider)
	s.Extras = cmp.Or(s.Extras, stored.Extras, &Extras{})
	if s.Machines == nil {
		s.Machines = stored.Machines
	}
	s.Nodes, s.Masters = cmp.Or(s.Nodes, len(s.Machines), 1), cmp.Or(s.Masters, 1)
	s.Machines = slices.Clone(s.Machines[:min(s.Nodes, len(s.Machines))])
	hosts := slices.DeleteFunc(slices.Clone(s.Machines), func(m provider.Machine) bool { return m.Host == "" })
	switch err := CheckProvider(s.Provider); {
	case err != nil:
		return s, err
	case stored.Provider != "" && s.Provider != stored.Provider:
		return s, fmt.Errorf("the cluster's provider is %s and cannot change; give the new cluster another name", stored.Provider)
	case stored.Provider != "" && cmp.Or(s.Network, provider.BuiltInNetwork) != cmp.Or(stored.Network, provider.BuiltInNetwork):
		return s, fmt.Errorf("the cluster's network is %s and cannot change; give the new cluster another name", cmp.Or(stored.Network, provider.BuiltInNetwork))
	case stored.Provider != "" && s.CloudProvider != stored.CloudProvider:
		return s, errors.New("a cluster cannot be given a cloud-provider later; give the new cluster another name")
	case s.Provider == GCEProvider && s.CloudProvider != "":
		return s, errors.New("with the gce provider, the master is the cloud-provider; leave that out")
	case s.Provider == GCEProvider && (s.PodRange.Of(ranges.IPv6).IsValid() || s.ServiceRange.Of(ranges.IPv6).IsValid()):
		return s, errors.New("the gce provider has only IPv4")
	case s.Provider == GCEProvider && s.Extras.GCE.PodAddresses != gce.Aliases && slices.Contains(s.Extras.Disable, "podranges"):
		return s, errors.New("with podranges disabled, no node would get a pod range; leave that out, or write pod-addresses: aliases under gce")
	case s.Provider != GCEProvider && s.Network == provider.CloudNetwork && s.CloudProvider == "":
		return s, errors.New("network: cloud needs cloud-provider: external, whose controller makes the routes")
	case s.Masters != 1:
		return s, errOneMaster
	case s.Nodes > mostNodes:
		return s, fmt.Errorf("too many nodes (%d): no range has room for more than %d", s.Nodes, mostNodes)
	case s.Provider == SSHProvider && len(hosts) < s.Nodes:
		return s, errors.New("with the ssh provider, a cluster.yaml has to list each node under machines, with its host; skiff init --provider ssh writes one")
	case s.Provider == SSHProvider && s.NodeRange.IsValid():
		return s, errors.New("with the ssh provider, machines have their own addresses; leave node-range out")
	case s.Provider != SSHProvider && len(hosts) > 0:
		return s, fmt.Errorf("the %s provider makes its own machines; leave host out, or use the ssh provider", s.Provider)
	case s.Provider != SSHProvider && s.Extras.APIHost != "":
		return s, errors.New("api-host is only for the ssh provider")
	}
	s.Machines = append(s.Machines, make([]provider.Machine, s.Nodes-len(s.Machines))...)
	return s, s.recognise(stored)
}

var errOneMaster = errors.New("this release runs one master in a cluster; leave masters at 1, and give one machine the role master")

// recognise gives machines the names that they have had, or those of their places.
func (s *Spec) recognise(stored Spec) error {
	names := map[string]bool{}
	for _, machine := range s.Machines {
		names[machine.Name] = true
	}
	for i := range s.Machines {
		machine := &s.Machines[i]
		if known := slices.IndexFunc(stored.Machines, func(m provider.Machine) bool { return m.Host == machine.Host }); known >= 0 && machine.Host != "" {
			had := stored.Machines[known].Name
			if machine.Name = cmp.Or(machine.Name, had); machine.Name != had {
				return fmt.Errorf("%s is the node %s, and a node cannot be renamed; take it out of the file, run up, and put it back", machine.Host, had)
			}
		}
		for number := i + 1; machine.Name == "" && machine.Host == ""; number++ {
			if name := s.Name + "-" + strconv.Itoa(number); !names[name] {
				machine.Name, names[name] = name, true
			}
		}
	}
	return nil
}

// settle completes a Spec whose machines have their names. used are the ranges that others have.
func (s Spec) settle(stored Spec, used ranges.Used) (Spec, error) {
	s.Machines = slices.Clone(s.Machines)
	if err := errors.Join(s.settleRanges(stored, used), s.settleMaster(stored)); err != nil {
		return s, err
	}
	var problems []string
	// The node range also holds its own two ends and the gateway.
	spare := 3
	if s.Provider == GCEProvider {
		spare++ // Google keeps the last but one
	}
	if room := 1<<(32-s.NodeRange.Bits()) - spare; s.NodeRange.IsValid() && s.Nodes > room {
		problems = append(problems, fmt.Sprintf("node-range %s has room for %d", s.NodeRange, max(room, 0)))
	}
	for _, pods := range s.PodRange.All() {
		room, bits := ranges.Shares(pods), ranges.Share(pods, 0).Bits()
		if own := s.Extras.GCE.ShareBits(); own != 0 && s.Provider == GCEProvider {
			room, bits = ranges.Size(pods)>>(32-own), own
		}
		if s.Nodes > room {
			problems = append(problems, fmt.Sprintf("pod-range %s has room for %d, at a /%d each", pods, room, bits))
		}
	}
	if len(problems) > 0 {
		return s, fmt.Errorf("too many nodes (%d): %s", s.Nodes, strings.Join(problems, ", and "))
	}
	return s, errors.Join(ranges.CheckCluster(s.PodRange, s.ServiceRange), s.settleAddresses(stored))
}

func (s *Spec) settleMaster(stored Spec) error {
	had := stored.master().Name
	if !s.master().Master {
		first := max(0, slices.IndexFunc(s.Machines, func(m provider.Machine) bool { return m.Name == had && had != "" }))
		s.Machines[first].Master = true
	}
	if has := s.master(); had != "" && has.Name != had {
		return fmt.Errorf("the cluster's master is %s, which can be neither removed nor replaced by %s", had, cmp.Or(has.Name, has.Host))
	}
	return nil
}

func (s *Spec) settleAddresses(stored Spec) error {
	taken := map[netip.Addr]bool{}
	for _, machine := range slices.Concat(stored.Machines, s.Machines) {
		taken[machine.Address] = true
	}
	names, addresses := map[string]bool{}, map[netip.Addr]string{}
	// Those that are to go keep theirs until they have.
	for _, machine := range stored.Machines {
		if _, stays := s.machine(machine.Name); !stays {
			addresses[machine.Address] = machine.Name + ", which has to be removed first,"
		}
	}
	next := s.NodeRange.Addr().Next().Next()
	for i := range s.Machines {
		machine := &s.Machines[i]
		old, known := stored.machine(machine.Name)
		machine.Address = cmp.Or(machine.Address, old.Address)
		for ; !machine.Address.IsValid() && next.IsValid(); next = next.Next() {
			if !taken[next] {
				machine.Address = next
			}
		}
		switch at := machine.Address; {
		case machine.Name == "":
			continue // it gave no answer
		case names[machine.Name]:
			return fmt.Errorf("two machines have the name %s; give each its own under machines", machine.Name)
		case at.IsValid() && addresses[at] != "":
			return fmt.Errorf("%s and %s both have the address %s; give each its own under machines", addresses[at], machine.Name, at)
		case known && at != old.Address && (machine.Master || machine.Host == ""):
			return fmt.Errorf("the address of %s is %s and cannot change", machine.Name, old.Address)
		case s.NodeRange.IsValid() && (!s.NodeRange.Contains(at.Next()) || !s.NodeRange.Contains(at.Prev().Prev())):
			return fmt.Errorf("the node-range %s has no room for %s at %s", s.NodeRange, machine.Name, at)
		}
		names[machine.Name], addresses[machine.Address] = true, machine.Name
	}
	return nil
}
