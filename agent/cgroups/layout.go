package cgroups

import (
	"os"
	"path"
	"strings"

	"github.com/opencontainers/cgroups/systemd"
	corev1 "k8s.io/api/core/v1"
)

// inSlices is set at most once, before any group is named.
var inSlices bool

// UseSystemd makes every group a slice that systemd keeps, as a runtime with the
// systemd cgroup driver needs of a pod's. It comes before all else.
func UseSystemd() { inSlices = true }

// Root is the group that holds all the others.
func Root() string { return named() }

func monitors() string   { return named("monitors") }
func burstable() string  { return named("burstable") }
func bestEffort() string { return named("besteffort") }

// PodGroup is the path of a pod's group.
func PodGroup(uid string, class corev1.PodQOSClass) string {
	switch class {
	case corev1.PodQOSGuaranteed:
		return named("pod" + uid)
	case corev1.PodQOSBurstable:
		return named("burstable", "pod"+uid)
	default:
		return named("besteffort", "pod"+uid)
	}
}

// named is the path of the group that these names lead to from the root.
func named(names ...string) string {
	if !inSlices {
		return path.Join("/skiff-pods", path.Join(names...))
	}
	// A slice's name repeats its parents', with dashes between them.
	unit := "skiffpods"
	for _, name := range names {
		unit += "-" + strings.NewReplacer("-", "_", "/", "_").Replace(name)
	}
	group, _ := systemd.ExpandSlice(unit + ".slice") // it fails only for a slash or an empty name
	return group
}

// FindContainer returns the group that a runtime has made for a container, below
// its pod's. Each runtime and driver puts something else around the ID.
func FindContainer(podGroup, id string) string {
	dir, _ := controllerDir("memory", podGroup) // without one, there is nothing to measure anyway
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.Contains(name, id) && !strings.Contains(name, "conmon") {
			return path.Join(podGroup, name)
		}
	}
	return path.Join(podGroup, id)
}
