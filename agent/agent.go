package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"skiff/agent/cgroups"
	"skiff/agent/csi"
	"skiff/agent/devices"
	"skiff/agent/localvolumes"
	"skiff/agent/machine"
	"skiff/agent/mounts"
	"skiff/agent/network"
	"skiff/agent/node"
	"skiff/agent/nodeapi"
	"skiff/agent/persistent"
	"skiff/agent/pods"
	"skiff/agent/static"
	"skiff/internal/datadir"
	"skiff/internal/enclosure"
	"skiff/internal/localvolume"
	"skiff/internal/ranges"
)

const (
	// dataFormat is the version of what is kept in Config.DataDir.
	dataFormat = 1
	// runDir is a tmpfs for what must not outlast a reboot, or touch a disk.
	runDir = "/run/skiff/agent"
	// kubeletDir is where add-ons expect pods' volumes and plugins' sockets.
	kubeletDir = "/var/lib/kubelet"
)

// Run runs the agent until ctx ends, or the machine's address changes. Containers keep
// running when it returns.
func Run(ctx context.Context, config Config) (err error) {
	master, err := config.complete()
	if err != nil {
		return err
	}
	lock, err := claim(config.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	parts, ctx := errgroup.WithContext(ctx)
	a, err := assemble(ctx, config, master)
	if err != nil {
		return err
	}
	if config.Started != nil {
		config.Started()
	}
	run := func(part func()) { parts.Go(func() error { part(); return nil }) }
	parts.Go(func() error { return a.network.Run(ctx) })
	parts.Go(func() error { return a.engine.run(ctx, a.node.SetRuntimeFault) })
	parts.Go(func() error { return a.devices.Run(ctx, a.pods.DevicesChanged) })
	parts.Go(func() error { return a.drivers.Run(ctx, a.pods.DriverRegistered) })
	parts.Go(func() error {
		if !await(ctx, a.pods.Synced()) || !await(ctx, a.network.Ready()) {
			return nil
		}
		return a.static.Run(ctx)
	})
	if config.Port != 0 {
		// Pods matter more than their metrics, so a port that is taken does not stop the agent.
		if listener, err := net.Listen("tcp", ":"+strconv.Itoa(config.Port)); err != nil {
			slog.Warn("metrics tools cannot reach this node; set kubelet-port", "error", err)
		} else {
			a.node.Port = int32(config.Port)
			parts.Go(func() error { return a.api.ServeTools(ctx, listener, master) })
		}
	}
	run(a.pods.Run)
	run(func() { localvolumes.Run(ctx, a.shelf) })
	run(func() { a.pods.RelievePressure(func(p pods.Pressure) { a.node.SetPressure(p.Memory, p.Disk, p.PIDs) }) })
	run(func() {
		switch {
		case !await(ctx, a.network.Ready()):
		case config.UseCNI:
			a.network.FollowPlugin(ctx, a.node.NetworkReady)
		default:
			a.node.NetworkReady("")
		}
	})
	run(func() {
		a.node.Register(ctx)
		run(func() { a.node.KeepTunnel(ctx, master, a.api.Serve) })
		run(func() { a.node.KeepLease(ctx) })
		a.node.Run(ctx)
	})
	return parts.Wait()
}

func await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-ctx.Done():
		return false
	}
}

// claim makes this process the node's only agent.
func claim(dataDir string) (*os.File, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the agent needs root; run it with sudo")
	}
	// Containers' files and directories get the modes that their users expect.
	unix.Umask(0o022)
	// Short of memory, the kernel should end any pod before the agent. That takes a
	// capability which the agent may lack.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0)
	lock, err := datadir.Open(dataDir, dataFormat)
	if err != nil {
		return nil, err
	}
	if err := mounts.Once("tmpfs", runDir, unix.MS_NODEV, "mode=700"); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

type agent struct {
	engine     *engine
	network    *network.Network
	devices    *devices.Manager
	drivers    *csi.Registry
	persistent *persistent.Manager
	pods       *pods.Manager
	static     static.Folder
	shelf      localvolumes.Config
	node       *node.Reporter
	api        *nodeapi.Server
}

func assemble(ctx context.Context, config Config, master *rest.Config) (*agent, error) {
	client, err := kubernetes.NewForConfig(master)
	if err != nil {
		return nil, fmt.Errorf("use %s: %w", config.Kubeconfig, err)
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	events := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: config.NodeName})

	capacity, allocatable, err := machine.Resources(config.DataDir, config.MaxPods, config.Reserved)
	if err != nil {
		return nil, err
	}
	engine, err := chooseEngine(ctx, config, cmp.Or(config.RuntimeEndpoint, builtIn))
	if err != nil {
		return nil, err
	}
	if engine.connection != nil {
		config.CNIBinDir, config.CNIConfDir = engine.connection.CNI.Programs, engine.connection.CNI.Config
	}
	tree, err := cgroups.NewTree(allocatable.Cpu().MilliValue(), machine.PodMemory(allocatable), int64(config.PodMaxPIDs))
	if err != nil {
		return nil, err
	}
	store, err := engine.openImages()
	if err != nil {
		return nil, err
	}
	addresses, err := firstAddresses(config.NodeAddress, master.Host)
	if err != nil {
		return nil, err
	}
	a := &agent{engine: engine}
	a.node = node.NewReporter(node.Options{
		Client: client, Events: events, Images: store, Name: config.NodeName, Addresses: func() ranges.Addresses { return a.network.Addresses() }, Labels: config.Labels, Taints: config.Taints,
		InCloud: config.InCloud, AwaitCloud: config.AwaitCloud, ProviderID: config.ProviderID,
		Capacity: capacity, Allocatable: allocatable, OnReady: config.Ready, Annotations: map[string]string{localvolume.DirAnnotation: config.VolumesDir},
	})
	if err := a.openMounts(ctx, config, client, events); err != nil {
		return nil, err
	}
	metrics := prometheus.NewRegistry()
	a.network, err = network.New(network.Config{
		Client: client, Events: events, NodeName: config.NodeName, Delegated: config.UseCNI, Plugins: config.plugins(),
		InCloud: config.InCloud, CloudRoutes: config.CloudRoutes, GuardMetadata: config.InCloud && !config.PodsReachMetadata,
		NodeAddresses: addresses, Locate: func() (ranges.Addresses, error) { return locate(master.Host, config.NodeAddress, addresses) },
		DataDir: config.DataDir, RunDir: runDir, OnNodeChange: a.nodeChanged, Metrics: metrics,
		OnNoRange: func(why string) {
			// A controller that gives out ranges can be started only once the cluster is up.
			if config.InCloud && !config.AwaitCloud {
				a.node.NetworkReady(why)
			}
		},
		Server: master.Host, ToolsPort: config.Port, LeaveFirewall: config.LeaveFirewall, Host: enclosure.Host{Outside: config.LocalNode}, HostBridge: config.LocalBridge,
	})
	if err != nil {
		return nil, err
	}
	a.devices, err = devices.Open(filepath.Join(kubeletDir, "device-plugins"), filepath.Join(config.DataDir, "devices.json"), a.node.SetDevices)
	if err != nil {
		return nil, err
	}
	mirrorPodsChanged := make(chan struct{}, 1)
	a.pods = pods.NewManager(ctx, pods.Options{
		Client: client, Events: events, Images: store, Network: a.network, Cgroups: tree, Devices: a.devices, Persistent: a.persistent, Dirs: podDirs(config.DataDir),
		NodeName: config.NodeName, Capacity: capacity, Allocatable: allocatable,
		UnsafeSysctls: config.UnsafeSysctls, MirrorPodsChanged: mirrorPodsChanged,
	})
	a.shelf = localvolumes.Config{Client: client.CoreV1(), Events: events, NodeName: config.NodeName, Dir: config.VolumesDir, Note: filepath.Join(config.DataDir, "volumes-dir")}
	a.static = static.Folder{Dir: filepath.Join(config.DataDir, "manifests"), Client: client, Node: a.network.Node, Pods: a.pods.List, Changed: mirrorPodsChanged}
	runtime, err := engine.open(ctx, store, a.network, a.pods.Wake)
	if err != nil {
		return nil, err
	}
	a.node.SetRuntime(runtime.Info())
	a.api = &nodeapi.Server{NodeName: config.NodeName, DataDir: config.DataDir, Pods: a.pods, Network: a.network, Runtime: runtime, Images: store, Metrics: metrics}
	return a, errors.Join(a.network.Retain(runtime.PodUIDs()), a.pods.Open(runtime))
}

func podDirs(dataDir string) pods.Dirs {
	return pods.Dirs{Data: dataDir, Memory: runDir, Kubelet: kubeletDir, Log: "/var/log"}
}

// ErasePods deletes what stopped pods keep outside the data directory.
func ErasePods(config Config) error { return podDirs(config.DataDir).EraseAll() }

// StopPods stops every container gracefully and unmounts what the pods used. It
// keeps their data, and needs that no agent is running. When ctx ends, it stops
// waiting and kills them.
func StopPods(ctx context.Context, config Config) (err error) {
	if err := config.completeRuntime(); err != nil {
		return err
	}
	lock, err := claim(config.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	podNetwork, err := offlineNetwork(config)
	if err != nil {
		return err
	}
	inUse, err := runtimeInUse(cmp.Or(config.RuntimeEndpoint, builtIn))
	if err != nil {
		return err
	}
	// The end of ctx hurries the pods, and the runtime is needed until they are gone.
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	engine, err := chooseEngine(lifetime, config, inUse)
	if err != nil {
		return err
	}
	runtime, err := engine.open(lifetime, nil, podNetwork, func(string) {})
	if err != nil {
		return err
	}
	if engine.external != nil {
		go engine.external.Run(lifetime, func(string) {})
	}
	if err := pods.Shutdown(ctx, runtime, podDirs(config.DataDir)); err != nil {
		return err
	}
	return errors.Join(engine.leave(), cgroups.Remove(cgroups.Root()), mounts.Remove(runDir))
}
