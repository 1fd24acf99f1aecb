package delegate

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Neither folder need exist yet, so they are looked at on a clock: often only while no pod can start.
const lookWhileBroken, lookWhileWell = 250 * time.Millisecond, 10 * time.Second

// network is the first configuration by name, as other runtimes have it.
func (p *Plugins) network() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(p.dirs.Config, []string{".conf", ".conflist", ".json"})
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("there is no CNI configuration in %s yet", p.dirs.Config)
	}
	first := slices.Min(files)
	text, err := os.ReadFile(first)
	if err != nil {
		return nil, err
	}
	var network *libcni.NetworkConfigList
	if text = bytes.TrimPrefix(text, []byte("\uFEFF")); filepath.Ext(first) == ".conflist" {
		network, err = libcni.NetworkConfFromBytes(text)
	} else {
		var only *libcni.PluginConfig
		if only, err = libcni.NetworkPluginConfFromBytes(text); err == nil {
			network, err = libcni.ConfListFromConf(only) //nolint:staticcheck // files with one plugin are still in use
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the CNI configuration %s: %w", first, err)
	}
	return network, nil
}

func (p *Plugins) check() error {
	network, err := p.network()
	if err != nil {
		return err
	}
	for _, plugin := range network.Plugins {
		if _, err := invoke.FindInPath(plugin.Network.Type, p.cni.Path); err != nil {
			return err
		}
	}
	return nil
}

// Follow tells onFault why pods cannot be connected, or with "" that they can, until ctx ends.
func (p *Plugins) Follow(ctx context.Context, onFault func(string)) {
	for told := "nothing"; ; {
		fault, pause := "", lookWhileWell
		if err := p.check(); err != nil {
			fault, pause = "network plugin is not ready: "+err.Error(), lookWhileBroken
		}
		if fault != told {
			told = fault
			onFault(fault)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

type portMapping struct {
	HostPort      int32  `json:"hostPort"`
	ContainerPort int32  `json:"containerPort"`
	Protocol      string `json:"protocol"`
	HostIP        string `json:"hostIP,omitempty"`
}

// capabilitiesOf is what plugins get of a pod, if their configuration asks for it.
func capabilitiesOf(sandbox *runtimeapi.PodSandboxConfig) (map[string]any, error) {
	capabilities := map[string]any{"io.kubernetes.cri.pod-annotations": sandbox.Annotations}
	var ports []portMapping
	for _, port := range sandbox.PortMappings {
		if port.HostPort != 0 {
			ports = append(ports, portMapping{port.HostPort, port.ContainerPort, strings.ToLower(port.Protocol.String()), port.HostIp})
		}
	}
	if len(ports) > 0 {
		capabilities["portMappings"] = ports
	}
	bandwidth := map[string]int64{}
	for _, way := range []string{"ingress", "egress"} {
		if text, limited := sandbox.Annotations["kubernetes.io/"+way+"-bandwidth"]; limited {
			rate, err := resource.ParseQuantity(text)
			if err != nil {
				return nil, fmt.Errorf("the %s-bandwidth %q: %w", way, text, err)
			}
			bandwidth[way+"Rate"], bandwidth[way+"Burst"], capabilities["bandwidth"] = rate.Value(), math.MaxInt32, bandwidth
		}
	}
	return capabilities, nil
}
