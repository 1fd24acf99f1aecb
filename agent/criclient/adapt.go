package criclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelet "k8s.io/kubelet/pkg/types"

	"skiff/agent/cgroups"
)

func merged(base, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}

// lacks is the refusal of a field that the runtime would drop without a word.
func (r *Runtime) lacks(field string) error {
	return fmt.Errorf("%s is not supported by %s %s", field, r.info.Name, r.info.Version)
}

// adaptSandbox returns the configuration as a runtime behind a socket needs it.
func (r *Runtime) adaptSandbox(config *runtimeapi.PodSandboxConfig, before pod) (*runtimeapi.PodSandboxConfig, error) {
	config = proto.CloneOf(config)
	security := config.Linux.SecurityContext
	if users := security.NamespaceOptions.GetUsernsOptions(); users != nil && users.Mode == runtimeapi.NamespaceMode_POD {
		return nil, errors.New("hostUsers: false needs Skiff's built-in runtime")
	}
	// The attempt is part of the name, which the last sandbox may still hold.
	if last := before.newest(); last != nil {
		config.Metadata.Attempt = last.config.Metadata.Attempt + 1
	}
	if onHostNetwork(config) {
		config.Hostname = ""
	}
	security.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}
	description, err := describeSandbox(config)
	config.Labels = merged(config.Labels, podLabels(config.Metadata))
	config.Annotations = merged(config.Annotations, map[string]string{sandboxAnnotation: description})
	return config, err
}

// adaptContainer returns the configuration as a runtime behind a socket needs it.
func (r *Runtime) adaptContainer(config *runtimeapi.ContainerConfig, box *sandbox) (*runtimeapi.ContainerConfig, error) {
	config = proto.CloneOf(config)
	image, found := r.Images.Find(config.Image.Image)
	if !found {
		return nil, fmt.Errorf("image %s is not on this node", config.Image.Image)
	}
	about := origin{Image: config.Image.UserSpecifiedImage, ImageRef: image.Ref(), ImageIDs: []string{image.ID}}
	for _, mount := range config.Mounts {
		switch {
		case mount.RecursiveReadOnly && !r.info.Handlers[box.handler].RecursiveReadOnly:
			return nil, r.lacks("recursiveReadOnly")
		case len(mount.MountOptions) > 0 && !r.info.MountOptions:
			return nil, r.lacks("bindMountOptions")
		case mount.Image != nil && len(r.info.Handlers) == 0: // runtimes listed handlers before they mounted images
			return nil, r.lacks("an image volume")
		case mount.Image != nil:
			about.ImageIDs = append(about.ImageIDs, mount.Image.Image)
		}
	}
	if len(config.CDIDevices) > 0 && r.dropsCDI {
		return nil, r.lacks("a CDI device, without enable_cdi,")
	}
	security := config.Linux.SecurityContext
	if security.SupplementalGroupsPolicy == runtimeapi.SupplementalGroupsPolicy_Strict && !r.info.StrictGroups {
		return nil, r.lacks("supplementalGroupsPolicy: Strict")
	}
	if security.RunAsGroup != nil && security.RunAsUser == nil { // the CRI takes a group only with a user
		if uid, err := strconv.ParseInt(image.Config.User, 10, 64); err == nil || image.Config.User == "" {
			security.RunAsUser = &runtimeapi.Int64Value{Value: uid}
		} else {
			security.RunAsUsername = image.Config.User
		}
	}
	config.Linux.Resources = adaptResources(config.Linux.Resources)
	text, err := json.Marshal(about)
	config.Labels = merged(podLabels(box.config.Metadata), map[string]string{kubelet.KubernetesContainerNameLabel: config.Metadata.Name})
	config.Annotations = merged(config.Annotations, map[string]string{originAnnotation: string(text)})
	return config, err
}

func adaptResources(resources *runtimeapi.LinuxContainerResources) *runtimeapi.LinuxContainerResources {
	resources = proto.CloneOf(resources)
	if cgroups.SwapAccounted() {
		resources.MemorySwapLimitInBytes = resources.MemoryLimitInBytes // memory and swap together, so no swap
	}
	if !cgroups.Unified() {
		resources.Unified = nil
	}
	return resources
}
