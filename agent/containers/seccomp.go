package containers

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/moby/profiles/seccomp"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// compiledFilter is the annotation with which crun takes a filter ready made.
const compiledFilter = "run.oci.seccomp_bpf_data"

// seccompCache spares crun from compiling the default profile for each
// container, which takes longer than all the rest of a start. It keeps what crun
// compiled for the first one. The profile depends only on the capabilities.
type seccompCache struct {
	mu       sync.Mutex
	profiles map[string]*defaultProfile
}

type defaultProfile struct {
	rules    *specs.LinuxSeccomp
	compiled string
}

func capabilityKey(spec *specs.Spec) string {
	return strings.Join(spec.Process.Capabilities.Bounding, " ")
}

func (s *seccompCache) apply(spec *specs.Spec, wanted *runtimeapi.SecurityProfile) error {
	switch wanted.GetProfileType() {
	case runtimeapi.SecurityProfile_Unconfined:
		return nil
	case runtimeapi.SecurityProfile_Localhost:
		body, err := os.ReadFile(wanted.LocalhostRef)
		if err == nil {
			spec.Linux.Seccomp, err = seccomp.LoadProfile(string(body), spec)
		}
		if err == nil && spec.Linux.Seccomp == nil {
			err = fmt.Errorf("%s has no rules and no defaultAction", wanted.LocalhostRef)
		}
		if err != nil {
			return fmt.Errorf("load seccomp profile: %w", err)
		}
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	profile := s.profiles[capabilityKey(spec)]
	if profile == nil {
		rules, err := seccomp.GetDefaultProfile(spec)
		if err != nil {
			return fmt.Errorf("build the default seccomp profile: %w", err)
		}
		profile = &defaultProfile{rules: rules}
		s.profiles[capabilityKey(spec)] = profile
	}
	spec.Linux.Seccomp = profile.rules
	if profile.compiled != "" {
		spec.Annotations = map[string]string{compiledFilter: profile.compiled}
	}
	return nil
}

// remember keeps the filter of a container that has just been created.
func (s *seccompCache) remember(spec *specs.Spec, stateDir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	profile := s.profiles[capabilityKey(spec)]
	if profile == nil || profile.rules != spec.Linux.Seccomp || profile.compiled != "" {
		return
	}
	// Other OCI runtimes leave no such file, and go on compiling the rules.
	if filter, err := os.ReadFile(filepath.Join(stateDir, "seccomp.bpf")); err == nil {
		profile.compiled = base64.StdEncoding.EncodeToString(filter)
	}
}
