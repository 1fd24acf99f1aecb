package cli

import (
	_ "unsafe" // for linkname

	libraryversion "k8s.io/component-base/version"

	"skiff/internal/version"
)

// kubectl expects the linker to set these, and its version command fails without
// them. Naming them here works for a plain go build too.
var (
	//go:linkname kubectlVersion k8s.io/component-base/version.gitVersion
	kubectlVersion string
	//go:linkname kubectlCommit k8s.io/component-base/version.gitCommit
	kubectlCommit string
	//go:linkname kubectlMajor k8s.io/component-base/version.gitMajor
	kubectlMajor string
	//go:linkname kubectlMinor k8s.io/component-base/version.gitMinor
	kubectlMinor string
)

func setKubectlVersion() error {
	own := version.Info()
	kubectlVersion, kubectlCommit, kubectlMajor, kubectlMinor = own.GitVersion, own.GitCommit, own.Major, own.Minor
	return libraryversion.SetDynamicVersion(own.GitVersion)
}
