package containers

import (
	"fmt"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"
)

// addNamedDevices applies what their vendors' files in /etc/cdi and /run/cdi say of a container's CDI devices.
func addNamedDevices(spec *specs.Spec, config *runtimeapi.ContainerConfig) error {
	_, names, err := cdi.ParseAnnotations(config.Annotations)
	for _, device := range config.CDIDevices {
		names = append(names, device.Name)
	}
	if err != nil || len(names) == 0 {
		return err
	}
	known, err := cdi.NewCache(cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	if _, err := known.InjectDevices(spec, names...); err != nil {
		return fmt.Errorf("%w (files that could not be read: %v)", err, known.GetErrors())
	}
	return nil
}
