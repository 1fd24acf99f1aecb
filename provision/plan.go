package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"skiff/provision/provider"
)

// Change is one line of a plan.
type Change struct{ Subject, Action string }

// Plan says what Up would do. It changes nothing, and returns the plan for the
// other machines even if one cannot be reached.
func (c *Cluster) Plan(ctx context.Context, wanted Spec, reporter Reporter) (plan []Change, err error) {
	b := c.newBringUp(wanted, reporter)
	// Without the provider's own check, which would ask a local cluster for root.
	begin := func(context.Context) error {
		if err := b.choose(); err != nil {
			return err
		}
		return b.reserve()
	}
	err = b.run(ctx, begin, b.survey, b.settle, func(ctx context.Context) error {
		plan = b.plan(ctx)
		failed := allOf(b.failures)
		clear(b.failures)
		return failed
	})
	return plan, err
}

func (b *bringUp) plan(ctx context.Context) (plan []Change) {
	add := func(subject string, actions ...string) {
		if len(actions) > 0 {
			plan = append(plan, Change{subject, strings.Join(actions, "; ")})
		}
	}
	states := map[string]provider.State{}
	if b.Exists() {
		status, _ := b.Status(ctx)
		for _, node := range status.Nodes {
			states[node.Name] = node.State
		}
	} else {
		add("cluster "+b.wanted.Name, fmt.Sprintf("create with the %s provider, pod-range %s and service-range %s", b.wanted.Provider, b.wanted.PodRange, b.wanted.ServiceRange))
	}
	for _, machine := range b.sound() {
		var actions []string
		old, known := b.before.machine(machine.Name)
		switch state := states[machine.Name]; {
		case !known && machine.Master:
			actions = append(actions, "add as the master at "+machine.Address.String())
		case !known:
			actions = append(actions, "add at "+machine.Address.String())
		case state == provider.Unregistered:
			actions = append(actions, "register again")
		case state != provider.Ready:
			actions = append(actions, "start")
		}
		if known && machine.Address != old.Address {
			actions = append(actions, "move to "+machine.Address.String())
		}
		add("node "+machine.Name, slices.Concat(actions, b.surveys[keyOf(machine)].Work, differences("label", pairsOf(old.Labels), pairsOf(machine.Labels)), differences("taint", old.Taints, machine.Taints))...)
	}
	for _, machine := range b.leaving() {
		add("node "+machine.Name, "drain and remove, with its data")
	}
	had, wants := b.before.Extras, b.wanted.Extras
	if had == nil {
		had = &Extras{}
	}
	if !maps.EqualFunc(had.Mirrors, wants.Mirrors, slices.Equal) {
		add("registry-mirrors", "set on every node")
	}
	if had.APIHost != wants.APIHost {
		add("api-host", fmt.Sprintf("set to %q, and restart the master", wants.APIHost))
	}
	if !slices.Equal(had.Disable, wants.Disable) {
		add("disable", fmt.Sprintf("set to %v", wants.Disable))
	}
	if had.PodMetadata != wants.PodMetadata {
		add("pod-metadata", "set to "+cmp.Or(wants.PodMetadata, provider.RefuseMetadata))
	}
	if b.before.Provider == GCEProvider {
		add("gce", wants.GCE.Changes(len(b.wanted.Machines), had.GCE, len(b.before.Machines))...)
	}
	if b.addOnsDigest() != digestOf(b.target.AddOns) {
		add("add-ons", fmt.Sprintf("apply the manifests (%d), and delete the objects that have gone from them", len(b.target.AddOns)))
	}
	return plan
}

func pairsOf(labels map[string]string) (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return pairs
}

func differences(kind string, had, wanted []string) (actions []string) {
	for _, item := range had {
		if !slices.Contains(wanted, item) {
			actions = append(actions, "remove "+kind+" "+item)
		}
	}
	for _, item := range wanted {
		if !slices.Contains(had, item) {
			actions = append(actions, "set "+kind+" "+item)
		}
	}
	return actions
}
