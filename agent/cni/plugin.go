// Package cni gives the pods of containerd or CRI-O the agent's own network.
//
// [Install] makes this program the runtime's CNI plugin. Started under that name,
// it hands the pod's namespace to the agent, which answers through [Serve]. So
// such pods get the same links, addresses, host ports and policies as any other.
package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"skiff/internal/links"
	"skiff/internal/ranges"
)

const (
	pluginName = "skiff-cni"
	cniVersion = "1.0.0"
)

// Running from init spares the plugin the start-up of the program's large libraries.
// It has nothing to do for DEL: the link goes with the pod's namespace, and the
// agent frees the address once the runtime has stopped the sandbox.
func init() {
	if filepath.Base(os.Args[0]) == pluginName {
		skel.PluginMainFuncs(skel.CNIFuncs{Add: add}, version.PluginSupports(cniVersion), "Skiff's CNI plugin")
		os.Exit(0)
	}
}

// settings is the plugin's entry in the network's configuration.
type settings struct {
	Type   string `json:"type"`
	Socket string `json:"socket"`
}

type request struct{ PodUID, Namespace string }

type answer struct {
	Addresses ranges.Addresses
	Error     string
}

func add(args *skel.CmdArgs) error {
	var own settings
	pod := struct {
		types.CommonArgs
		K8S_POD_UID types.UnmarshallableString
	}{CommonArgs: types.CommonArgs{IgnoreUnknown: true}}
	if err := errors.Join(json.Unmarshal(args.StdinData, &own), types.LoadArgs(args.Args, &pod)); err != nil {
		return err
	}
	got, err := ask(own.Socket, request{string(pod.K8S_POD_UID), args.Netns})
	if err != nil {
		return fmt.Errorf("ask the skiff agent: %w", err)
	}
	if got.Error != "" {
		return errors.New(got.Error)
	}
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion, Interfaces: []*current.Interface{{Name: args.IfName, Sandbox: args.Netns}}}
	for _, address := range got.Addresses.All() {
		result.IPs = append(result.IPs, &current.IPConfig{Interface: new(0), Address: *links.Host(address)})
	}
	return types.PrintResult(result, cniVersion)
}

func ask(socket string, question request) (got answer, err error) {
	agent, err := net.Dial("unix", socket)
	if err != nil {
		return got, err
	}
	defer func() { _ = agent.Close() }()
	if err = json.NewEncoder(agent).Encode(question); err == nil {
		err = json.NewDecoder(agent).Decode(&got)
	}
	return got, err
}
