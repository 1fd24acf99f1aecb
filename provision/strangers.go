package provision

import (
	"fmt"
	"slices"
	"strings"

	"skiff/provision/provider"
)

// What is in a cluster's record is deleted when it leaves the file. These checks keep
// a slip in the file from putting another's machine or Node in there.

// refuseStrangers fails each host that leads to another machine than the node's own.
func (b *bringUp) refuseStrangers() {
	for _, machine := range b.sound() {
		found, key := b.surveys[keyOf(machine)], keyOf(machine)
		old, known := b.before.machine(machine.Name)
		switch whose := found.Installed.Foreign(b.target, machine.Name); {
		case whose != "" && found.Installed.Owner == b.target.Owner:
			b.failures[key] = fmt.Errorf("node %s: %s %s; correct the host", machine.Name, machine.Host, whose)
		case whose != "":
			b.failures[key] = fmt.Errorf("node %s: this machine %s; correct the host, or to delete what it holds, run on it: skiff uninstall --purge", machine.Name, whose)
		case known && found.Installed == nil && machine.Host != old.Host && found.Address != old.Address:
			b.failures[key] = fmt.Errorf("node %s: it is at %s, and %s is another machine; correct the host, or give the new machine another name", machine.Name, old.Host, machine.Host)
		}
	}
}

// refuseNamesakes fails and forgets each new host whose name has a Node already.
func (b *bringUp) refuseNamesakes(states map[string]provider.State) error {
	spec := b.Spec
	for _, machine := range b.sound() {
		_, known := b.before.machine(machine.Name)
		if known || machine.Master || machine.Host == "" || b.surveys[keyOf(machine)].Installed != nil || states[machine.Name] == provider.Unregistered {
			continue
		}
		b.failures[keyOf(machine)] = fmt.Errorf(
			"node %s: the cluster already has a node of that name; give %s another, or if it replaces that node, first run: skiff delete node %[1]s", machine.Name, machine.Host)
		spec.Machines = slices.DeleteFunc(slices.Clone(spec.Machines), func(m provider.Machine) bool { return m.Name == machine.Name })
	}
	return b.save(spec)
}

// Matches refuses a cluster.yaml that has this cluster's name, and describes another.
func (c *Cluster) Matches(file Spec) error {
	kind, master := file.KindOfProvider(), c.Spec.master()
	hasMaster := file.Machines == nil || slices.ContainsFunc(file.Machines, func(m provider.Machine) bool { return m.Host == master.Host })
	samePlace := c.Spec.Provider != GCEProvider || file.Extras == nil || file.Extras.GCE.Place() == "" || file.Extras.GCE.Place() == c.Spec.Extras.GCE.Place()
	if !c.Exists() || (kind == "" || kind == c.Spec.Provider) && hasMaster && samePlace {
		return nil
	}
	return fmt.Errorf("the file does not describe the cluster %q, which has the %s provider and %s; if you mean that one, give --name %[1]s and no file",
		c.Spec.Name, c.Spec.Provider, c.Spec.outlineMachines())
}

func (s Spec) outlineMachines() string {
	if s.Provider == GCEProvider {
		return countNodes(len(s.Machines)) + " in " + s.Extras.GCE.Place()
	}
	if s.Provider != SSHProvider {
		return countNodes(len(s.Machines))
	}
	var hosts []string
	for _, machine := range s.Machines {
		hosts = append(hosts, machine.Host)
	}
	return "the machines " + strings.Join(hosts, ", ")
}
