// Package version says which Skiff this is, and which Kubernetes it serves.
package version

import (
	"runtime"
	"runtime/debug"

	apiversion "k8s.io/apimachinery/pkg/version"
)

const (
	// Release is Skiff's own version.
	Release = "0.1.0"
	// Kubernetes is the API version served, as nodes and /version report it.
	Kubernetes = "v" + kubernetesMajor + "." + kubernetesMinor + ".2+skiff"

	kubernetesMajor, kubernetesMinor = "1", "37"
)

// commit is set by the linker in make build.
var commit string

// Commit returns the source commit, ending in -dirty for a changed tree.
func Commit() string {
	if commit != "" {
		return commit
	}
	revision, suffix := "unknown", ""
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch {
			case setting.Key == "vcs.revision":
				revision = setting.Value[:min(12, len(setting.Value))]
			case setting.Key == "vcs.modified" && setting.Value == "true":
				suffix = "-dirty"
			}
		}
	}
	return revision + suffix
}

// Info is the answer to /version.
func Info() apiversion.Info {
	return apiversion.Info{
		Major:      kubernetesMajor,
		Minor:      kubernetesMinor,
		GitVersion: Kubernetes,
		GitCommit:  Commit(),
		GoVersion:  runtime.Version(),
		Compiler:   runtime.Compiler,
		Platform:   runtime.GOOS + "/" + runtime.GOARCH,
	}
}
