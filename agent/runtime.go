package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"skiff/agent/cgroups"
	"skiff/agent/cni"
	"skiff/agent/containers"
	"skiff/agent/cri"
	"skiff/agent/criclient"
	"skiff/agent/images"
	"skiff/agent/mounts"
)

// runtimeMark says which runtime has the node's running pods: its socket, or one of the two others.
const (
	runtimeMark = runDir + "/runtime-in-use"
	builtIn     = "the built-in runtime"
	runtimeOnly = "--runtime-only"
)

// engine is the choice of runtime: the built-in one, or one behind a socket.
type engine struct {
	config Config
	mark   string
	// connection is nil for the built-in runtime, and external is set by open.
	connection *criclient.Connection
	external   *criclient.Runtime
}

// runtimeInUse returns the mark, or else the given one.
func runtimeInUse(otherwise string) (string, error) {
	mark, err := os.ReadFile(runtimeMark)
	if errors.Is(err, fs.ErrNotExist) {
		// An earlier release left no mark, and had no other runtime.
		if err = nil; anyHasEntries(filepath.Join(runDir, "sandboxes")) {
			return builtIn, nil
		}
	}
	return cmp.Or(string(mark), otherwise), err
}

// hasPods reports whether the node may have a pod, running or not.
func hasPods(dataDir string) bool {
	return anyHasEntries(filepath.Join(dataDir, "pods"), filepath.Join(runDir, "sandboxes"), filepath.Join(runDir, "network"))
}

func anyHasEntries(dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		names, err := mounts.Names(dir)
		return len(names) > 0 || err != nil
	})
}

// chooseEngine takes what the mark should say. It comes before any use of cgroups.
func chooseEngine(ctx context.Context, config Config, wanted string) (*engine, error) {
	// Another runtime would not see the pods that are running, and would start them again.
	if inUse, err := runtimeInUse(wanted); err != nil {
		return nil, err
	} else if inUse != wanted && hasPods(config.DataDir) {
		return nil, fmt.Errorf("this node's pods were started with %s; to change to %s, first run skiff agent --stop-pods", inUse, wanted)
	}
	e := &engine{config: config, mark: wanted}
	if filepath.IsAbs(wanted) {
		var err error
		if e.connection, err = criclient.Connect(ctx, wanted); err != nil {
			return nil, err
		}
		if e.connection.SystemdCgroups {
			cgroups.UseSystemd()
		}
		told := e.connection.CNI
		e.connection.CNI = cni.Dirs{Programs: cmp.Or(config.CNIBinDir, told.Programs), Config: cmp.Or(config.CNIConfDir, told.Config)}
	}
	return e, nil
}

func (e *engine) openImages() (store *images.Store, err error) {
	if e.connection == nil {
		store, err = images.Open(filepath.Join(e.config.DataDir, "images"))
	} else {
		store, err = images.OpenKept(filepath.Join(e.config.DataDir, "runtime-images"), e.connection.Keeper())
	}
	if err == nil {
		store.Access = images.Access{RegistriesFile: e.config.Registries, ProviderConfig: e.config.CredentialProviders, ProviderDir: e.config.CredentialProviderDir}
	}
	return store, err
}

// open adopts the runtime's pods. onChange is told of each pod whose containers change by themselves.
func (e *engine) open(ctx context.Context, store *images.Store, podNetwork cri.Network, onChange func(podUID string)) (cri.Runtime, error) {
	if e.connection == nil {
		return e.openBuiltIn(containers.Options{Images: store, Network: podNetwork, OnExit: onChange})
	}
	var err error
	e.external, err = e.connection.Open(ctx, criclient.Options{
		NotesDir: filepath.Join(e.config.DataDir, "runtime-notes"), CNISocket: filepath.Join(runDir, "cni.sock"),
		Images: store, Network: podNetwork, OwnCNI: e.config.UseCNI, OnChange: onChange,
	})
	if err != nil {
		return nil, err
	}
	return e.external, os.WriteFile(runtimeMark, []byte(e.mark), 0o600)
}

func (e *engine) openBuiltIn(options containers.Options) (*containers.Runtime, error) {
	options.Programs, options.DataDir, options.RunDir = e.config.RuntimeHandlers, filepath.Join(e.config.DataDir, "containers"), runDir
	runtime, err := containers.Open(options)
	if err != nil {
		return nil, err
	}
	return runtime, os.WriteFile(runtimeMark, []byte(e.mark), 0o600)
}

// run does what a runtime behind a socket needs done, until ctx ends.
func (e *engine) run(ctx context.Context, onFault func(string)) error {
	if e.external == nil {
		return nil
	}
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return e.external.ServeNetwork(ctx) })
	parts.Go(func() error { e.external.Run(ctx, onFault); return nil })
	return parts.Wait()
}

// leave takes back what run has put on the machine.
func (e *engine) leave() error {
	if e.connection == nil {
		return nil
	}
	return cni.Uninstall(e.connection.CNI)
}
