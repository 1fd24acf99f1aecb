//go:build linux

package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"skiff/agent"
	"skiff/agent/cri"
	"skiff/internal/gce"
	"skiff/internal/links"
	"skiff/internal/marks"
	"skiff/internal/ranges"
	"skiff/master"
	"skiff/provision"
	"skiff/provision/provider"
	"skiff/units"
)

// daemon holds the settings that both daemons have.
type daemon struct {
	level     slog.Level
	readyFile string
	service   units.Service
	// environment is as it was at the start.
	environment []string
}

func (d *daemon) settings() []setting {
	return []setting{
		{name: "log-level", usage: "log from this `LEVEL` up: debug, info, warn or error", fallback: "info",
			set: func(text string) error { return d.level.UnmarshalText([]byte(text)) }},
		{name: "ready-file", usage: "create `FILE` once ready", set: verbatim(&d.readyFile)},
	}
}

func (d *daemon) start(c *cli.Context, settings []setting) error {
	if err := applySettings(c, settings); err != nil {
		return err
	}
	logger := slog.New(units.LogHandler("skiff-"+c.Command.Name, d.level))
	slog.SetDefault(logger)
	klog.SetSlogLogger(slog.New(libraryLog{logger.Handler()}))
	d.environment = os.Environ()
	d.service = units.Adopt()
	return nil
}

// finish starts the daemon again in this process if it ended for a change of address:
// its connections, certificates and links all depend on that.
func (d *daemon) finish(err error) error {
	if !errors.Is(err, links.ErrMoved) {
		return err
	}
	slog.Info("starting again", "reason", err)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, os.Args, d.environment)
}

func (d *daemon) ready() {
	d.service.Started(units.Ready)
	if d.readyFile != "" {
		if err := os.WriteFile(d.readyFile, nil, 0o644); err != nil {
			slog.Error("cannot report readiness", "error", err)
		}
	}
}

func required(name string) error {
	return fmt.Errorf("%s is required; give --%[1]s, %s, or that key in the --config file", name, variableFor(name))
}

func masterSettings(config *master.Config) []setting {
	var cloud gce.Cluster
	return []setting{
		{name: "data-dir", usage: "keep the cluster's objects, keys and admin.kubeconfig in `DIR`", set: verbatim(&config.DataDir)},
		{name: "listen", usage: "serve the API on `ADDRESS:PORT`", fallback: master.DefaultListen, set: parsed(&config.Listen, parseListen)},
		{name: "advertise-address", usage: "the `ADDRESS` at which nodes and pods reach the API", shown: "that of --listen, or the machine's",
			set: parsed(&config.AdvertiseAddress, ranges.ParseAddress)},
		{name: "extra-hosts", usage: "further `NAMES` and addresses for the serving certificate", many: true,
			set: func(host string) error {
				config.ExtraHosts = append(config.ExtraHosts, host)
				if _, err := netip.ParseAddr(host); err == nil {
					return nil
				}
				return marks.Invalid(host, validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(host, "*."))))
			}},
		{name: "service-range", usage: "take Services' addresses from `RANGE`: IPv4, IPv6, or both with a comma", shown: ranges.DefaultServices,
			set: parsed(&config.ServiceRange, ranges.ParsePrefixes)},
		{name: "pod-range", usage: "share out `RANGE` among the nodes: IPv4, IPv6, or both with a comma", shown: ranges.DefaultPods, set: parsed(&config.PodRange, ranges.ParsePrefixes)},
		{name: "cloud-provider", usage: "leave load balancers to the `CLOUD`: external, for a cloud controller manager, or gce",
			set: func(text string) error {
				if config.ExternalCloud, config.GCE = text == provider.ExternalCloud, nil; text == provider.GCECloud {
					config.GCE = &cloud
				}
				return provider.CheckCloud(text)
			}},
		{name: "cloud-settings", usage: "where the cluster is in gce: `KEY=VALUE`, as skiff up gives them", many: true, set: pairs(cloud.Set)},
		{name: "addons", usage: "keep the manifests in `DIR` applied", shown: master.AddonsFolder + " in the data directory", set: verbatim(&config.Addons)},
		{name: "scheduler-settings", usage: "the `FILE` that says how the scheduler compares nodes", set: verbatim(&config.SchedulerSettings)},
		{name: "disable", usage: "run without these `PARTS`: controllers, scheduler, loadbalancer, ingress, binder, localvolumes, podranges", many: true,
			set: func(part string) error {
				config.Disable = append(config.Disable, master.Part(part))
				return nil
			}},
		{name: "runtime-config", usage: "switch a part of the API off or on: `GROUP/VERSION[/RESOURCE]=false`", many: true,
			set: func(pair string) (err error) {
				key, value, found := strings.Cut(pair, "=")
				if config.RuntimeConfig[key], err = strconv.ParseBool(value); !found {
					config.RuntimeConfig[key] = true
				} else if err != nil {
					return fmt.Errorf("%q is not KEY=true or KEY=false", pair)
				}
				return nil
			}},
	}
}

func masterCommand() *cli.Command {
	var d daemon
	config := master.Config{RuntimeConfig: map[string]bool{}, Ready: d.ready}
	settings := append(masterSettings(&config), d.settings()...)
	return &cli.Command{
		Name:  "master",
		Usage: "Run a master in the foreground",
		Flags: settingFlags(settings),
		Action: func(c *cli.Context) error {
			if err := d.start(c, settings); err != nil {
				return err
			}
			if config.DataDir == "" {
				return required("data-dir")
			}
			return d.finish(master.Run(c.Context, config))
		},
	}
}

func agentSettings(config *agent.Config) []setting {
	config.Labels, config.RuntimeHandlers, config.Reserved = map[string]string{}, map[string]string{}, corev1.ResourceList{}
	return []setting{
		{name: "kubeconfig", usage: "the `FILE` with the node's identity", set: verbatim(&config.Kubeconfig)},
		{name: "node-name", usage: "the node's `NAME`", shown: "the host name",
			set: func(name string) error {
				config.NodeName = name
				return marks.Invalid(name, validation.IsDNS1123Subdomain(name))
			}},
		{name: "node-address", usage: "the `ADDRESS` at which other nodes reach this one, or one of each IP family", shown: "the one that reaches the master",
			set: parsed(&config.NodeAddress, ranges.ParseAddresses)},
		{name: "network", usage: "the `KIND` of pod network: builtin; cloud, to leave routes to that; or cni, to leave all to a plugin", fallback: provider.BuiltInNetwork,
			set: func(text string) error {
				config.UseCNI, config.CloudRoutes = text == provider.CNINetwork, text == provider.CloudNetwork
				return provider.CheckNetwork(text)
			}},
		{name: "cloud-provider", usage: "have the `CLOUD`'s controller describe the node: external or gce",
			set: func(text string) error {
				config.InCloud, config.AwaitCloud, config.Taints = true, text == provider.GCECloud, append(config.Taints, marks.Uninitialized)
				return provider.CheckCloud(text)
			}},
		{name: "provider-id", usage: "the machine's `ID` in its cloud", shown: "what the controller finds", set: verbatim(&config.ProviderID)},
		{name: "pod-metadata", usage: "in a cloud, `WHETHER` pods reach its metadata server: refuse or allow", fallback: provider.RefuseMetadata,
			set: func(text string) error {
				config.PodsReachMetadata = text == provider.AllowMetadata
				return provider.CheckPodMetadata(text)
			}},
		{name: "data-dir", usage: "keep images and pods in `DIR`", fallback: agent.DefaultDataDir, set: verbatim(&config.DataDir)},
		{name: "volumes-dir", usage: "keep the default class's volumes in `DIR`", shown: "local-volumes in data-dir", set: verbatim(&config.VolumesDir)},
		{name: "runtime", usage: "the OCI runtime `PROGRAM`", fallback: "crun", set: verbatim(&config.Runtime)},
		{name: "kubelet-port", usage: "serve metrics tools on `PORT`, or with 0 on none", fallback: "10250",
			set: func(text string) error {
				port, err := strconv.ParseUint(text, 10, 16)
				if config.Port = int(port); err != nil {
					return fmt.Errorf("%q is not a port", text)
				}
				return nil
			}},
		{name: "firewall", usage: "`open` the machine's firewall for the cluster, or leave it", fallback: "open",
			set: func(text string) error {
				if config.LeaveFirewall = text == "leave"; text != "open" && text != "leave" {
					return fmt.Errorf("%q is neither open nor leave", text)
				}
				return nil
			}},
		{name: "local-node", usage: "for the local provider: `true` on its nodes", set: parsed(&config.LocalNode, strconv.ParseBool)},
		{name: "local-bridge", usage: "for the local provider: keep the host's rules for this `LINK`", set: verbatim(&config.LocalBridge)},
		{name: "runtime-endpoint", usage: "run pods on the containerd or CRI-O at `SOCKET`; with --runtime-only, serve there", shown: "the built-in runtime",
			set: parsed(&config.RuntimeEndpoint, cri.SocketPath)},
		{name: "cni-bin-dir", usage: "the `DIR` of CNI plugins", shown: "what containerd says, or /opt/cni/bin", set: verbatim(&config.CNIBinDir)},
		{name: "cni-conf-dir", usage: "the `DIR` of their configuration", shown: "what containerd says, or /etc/cni/net.d", set: verbatim(&config.CNIConfDir)},
		{name: "max-pods", usage: "run at most `N` pods", fallback: "250", set: parsed(&config.MaxPods, provision.ParseCount)},
		{name: "labels", usage: "label the node with `KEY=VALUE`", many: true,
			set: pairs(func(key, value string) error { config.Labels[key] = value; return marks.CheckLabel(key, value) })},
		{name: "taints", usage: "register the node with the taint `KEY[=VALUE]:EFFECT`", many: true,
			set: func(text string) error {
				taint, err := marks.ParseTaint(text)
				config.Taints = append(config.Taints, taint)
				return err
			}},
		{name: "reserved", usage: "keep `RESOURCE=QUANTITY` of cpu, memory or ephemeral-storage from pods", many: true,
			set: pairs(func(name, amount string) (err error) {
				config.Reserved[corev1.ResourceName(name)], err = parseReserved(corev1.ResourceName(name), amount)
				return err
			})},
		{name: "pod-max-pids", usage: "allow each pod `N` processes and threads", shown: "no limit", set: parsed(&config.PodMaxPIDs, provision.ParseCount)},
		{name: "unsafe-sysctls", usage: "let pods set these `SYSCTLS` too; one may end in *", many: true,
			set: func(name string) error { config.UnsafeSysctls = append(config.UnsafeSysctls, name); return nil }},
		{name: "runtime-handlers", usage: "serve a RuntimeClass's handler with another runtime: `NAME=PROGRAM`", many: true,
			set: pairs(func(name, program string) error {
				config.RuntimeHandlers[name] = program
				return marks.Invalid(name, validation.IsDNS1123Label(name))
			})},
		{name: "registries", usage: "the `FILE` of registries' mirrors, authorities and logins", shown: agent.DefaultRegistries, set: verbatim(&config.Registries)},
		{name: "credential-providers", usage: "a kubelet CredentialProviderConfig `FILE`", set: verbatim(&config.CredentialProviders)},
		{name: "credential-provider-dir", usage: "the `DIR` with its programs", set: verbatim(&config.CredentialProviderDir)},
	}
}

func agentCommand() *cli.Command {
	var d daemon
	config := agent.Config{Ready: d.ready}
	// Its unit counts as started without a master, or a boot would wait for one.
	config.Started = func() { d.service.Started("Waiting for the master") }
	settings := append(agentSettings(&config), d.settings()...)
	stopPods := &cli.BoolFlag{Name: "stop-pods", Usage: "stop the pods that an agent left running, and exit", DisableDefaultText: true}
	runtimeOnly := &cli.BoolFlag{Name: "runtime-only", Usage: "only serve the built-in runtime, on the CRI socket " + agent.DefaultCRISocket, DisableDefaultText: true}
	return &cli.Command{
		Name:  "agent",
		Usage: "Run a node's agent in the foreground",
		Flags: append(settingFlags(settings), stopPods, runtimeOnly),
		Action: func(c *cli.Context) error {
			switch err := d.start(c, settings); {
			case err != nil:
				return err
			case c.Bool(stopPods.Name):
				return agent.StopPods(c.Context, config)
			case c.Bool(runtimeOnly.Name):
				return agent.ServeRuntime(c.Context, config)
			case config.Kubeconfig == "":
				return required("kubeconfig")
			}
			return d.finish(serveAgent(c.Context, config, d.service))
		},
	}
}
