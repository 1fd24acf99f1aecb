package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"k8s.io/client-go/kubernetes"

	"skiff/agent/cgroups"
	"skiff/agent/containers"
	"skiff/agent/cri"
	"skiff/agent/criserver"
	"skiff/agent/machine"
	"skiff/agent/network"
	"skiff/internal/ranges"
)

// DefaultCRISocket is where ServeRuntime listens.
const DefaultCRISocket = "/run/skiff/cri.sock"

// ServeRuntime serves the built-in runtime and image store on a CRI socket, with
// no master, until ctx ends. Containers keep running when it returns.
func ServeRuntime(ctx context.Context, config Config) (err error) {
	if err := config.completeRuntime(); err != nil {
		return err
	}
	lock, err := claim(config.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	// The server removes the containers that it has no record of.
	if anyHasEntries(filepath.Join(config.DataDir, "pods")) {
		return fmt.Errorf("%s holds the pods of a node; --runtime-only needs a machine that is none", config.DataDir)
	}
	listener, err := cri.Listen(cmp.Or(config.RuntimeEndpoint, DefaultCRISocket))
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // the server closes it too
	e, err := chooseEngine(ctx, config, runtimeOnly)
	if err != nil {
		return err
	}
	_, allocatable, err := machine.Resources(config.DataDir, config.MaxPods, config.Reserved)
	if err != nil {
		return err
	}
	options := criserver.Options{RunDir: runDir + "/cri", ImagesDir: config.DataDir}
	if options.Cgroups, err = cgroups.NewTree(allocatable.Cpu().MilliValue(), machine.PodMemory(allocatable), int64(config.PodMaxPIDs)); err != nil {
		return err
	}
	if options.Images, err = e.openImages(); err != nil {
		return err
	}
	podNetwork, err := offlineNetwork(config)
	if err != nil {
		return err
	}
	options.UsePodRange = func(podRanges ranges.Prefixes) error { return podNetwork.StandAlone(ctx, podRanges) }
	server, err := criserver.Open(ctx, options, func(onExit func(string)) (*containers.Runtime, error) {
		return e.openBuiltIn(containers.Options{Images: options.Images, Network: podNetwork, OnExit: onExit, CallerRotatesLogs: true})
	})
	if err != nil {
		return err
	}
	config.Ready()
	return server.Serve(ctx, listener)
}

// offlineNetwork is never run, so its client needs no master.
func offlineNetwork(config Config) (*network.Network, error) {
	return network.New(network.Config{Client: kubernetes.New(nil), DataDir: config.DataDir, RunDir: runDir, Plugins: config.plugins()})
}
