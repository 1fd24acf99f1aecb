// Package gce supplies Compute Engine instances, and leaves the rest to the ssh provider.
//
// Start at [Provider.Connect]. Below the cluster's folder, gce/ holds the record that
// names the cluster's resources, the key to its instances, and their host keys.
package gce

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"
	compute "google.golang.org/api/compute/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/internal/datadir"
	"skiff/internal/gce"
	"skiff/internal/ranges"
	"skiff/provision/provider"
	"skiff/provision/ssh"
)

// record is saved before any resource is made, so that all of them can be found.
type record struct {
	gce.Cluster
	// Subnetwork is as in the settings.
	Subnetwork string `json:"subnetwork,omitempty"`
	// AliasSize is the length of each instance's range, which its limit of pods follows.
	AliasSize int `json:"aliasSize,omitempty"`
	// APIAddress is the master's public one.
	APIAddress string `json:"apiAddress,omitempty"`
	// Founded is set once the master's instance holds the cluster's data.
	Founded bool `json:"founded,omitempty"`
}

// Provider implements provider.Provider and provider.Cloud. To ssh, a machine's name is its host.
type Provider struct {
	*ssh.Provider
	dir      string
	settings Settings
	warn     func(string)
	// record has no prefix until the first Connect.
	record record
	client func() (*gce.Client, error)

	// These are set by Connect.
	machines     []provider.Machine
	aliasRange   string
	publicKey    string
	masterAwaits func() error
	// core is set by Found.
	core coreclient.CoreV1Interface

	// present is listed once, for all machines.
	present  func() (map[string]*compute.Instance, error)
	listing  singleflight.Group
	hostKeys sync.Mutex
}

// New returns the provider for the cluster kept in dir.
func New(dir string, settings Settings, binaries map[string]string, warn func(string)) (*Provider, error) {
	p := &Provider{dir: filepath.Join(dir, "gce"), settings: settings, warn: warn}
	p.Provider = ssh.New(ssh.Settings{Config: p.path("ssh_config")}, binaries, warn)
	p.client = sync.OnceValues(func() (*gce.Client, error) { return gce.Connect(context.Background(), p.record.Cluster) })
	text, err := os.ReadFile(p.path("cluster.json"))
	if err == nil {
		err = json.Unmarshal(text, &p.record)
	}
	if p.record.Endpoint = settings.Endpoint; err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", p.path("cluster.json"), err)
	}
	// These come after the record. Without it, up would make a second cluster and purge would forget the first.
	for _, later := range []string{p.path("key"), filepath.Join(dir, provider.AdminKubeconfig)} {
		if _, err := os.Stat(later); err == nil && p.record.Prefix == "" {
			return nil, fmt.Errorf("%s, which names the cluster's resources, is lost; put it back, or delete them by hand and then %s", p.path("cluster.json"), dir)
		}
	}
	return p, nil
}

func (p *Provider) path(name string) string { return filepath.Join(p.dir, name) }

func (p *Provider) save() error {
	text, err := json.MarshalIndent(p.record, "", "  ")
	if err = errors.Join(err, os.MkdirAll(p.dir, 0o700)); err != nil {
		return err
	}
	return datadir.WriteFile(p.path("cluster.json"), text)
}

// Title implements provider.Provider.
func (p *Provider) Title(step provider.Step, machines []provider.Machine) string {
	switch step {
	case provider.SurveyStep:
		return ""
	case provider.ConnectStep:
		return "Set up the network and the master's account"
	case provider.PrepareStep:
		return "Boot, and copy the binary"
	}
	return p.Provider.Title(step, machines)
}

// Check implements provider.Provider.
func (p *Provider) Check() error {
	if err := errors.Join(p.settings.check(), p.Provider.Check()); err != nil {
		return err
	}
	if had, now := p.record, p.wantedRecord(); had.Prefix != "" {
		for key, same := range map[string]bool{
			"project": had.Project == now.Project, "region": had.Region == now.Region, "pod-addresses": had.Aliases == now.Aliases, "subnetwork": had.Subnetwork == now.Subnetwork,
			"alias-size": had.AliasSize == now.AliasSize || had.AliasSize == 0 || !now.Aliases,
		} {
			if !same {
				return fmt.Errorf("the cluster's %s cannot change; give the new cluster another name", key)
			}
		}
		return nil
	}
	// Without credentials, no cluster should go on record.
	_, err := gce.Connect(context.Background(), p.wantedRecord().Cluster)
	return err
}

func (p *Provider) wantedRecord() record {
	s := p.settings
	return record{Cluster: gce.Cluster{Project: s.Project, Region: regionOf(s.Zones[0]), Aliases: s.PodAddresses == Aliases, Endpoint: s.Endpoint}, Subnetwork: s.Subnetwork, AliasSize: s.ShareBits()}
}

// Survey implements provider.Provider.
func (p *Provider) Survey(_ context.Context, machine provider.Machine) (provider.Survey, error) {
	const longest = 63 - len("skiff-01234567-")
	if strings.Contains(machine.Name, ".") || len(machine.Name) > longest {
		return provider.Survey{}, fmt.Errorf("an instance is named after its node, so give that a name of up to %d characters, with no dot", longest)
	}
	return provider.Survey{}, nil
}

// Connect implements provider.Provider.
func (p *Provider) Connect(ctx context.Context, cluster provider.Cluster, machines []provider.Machine) (err error) {
	if p.record.Prefix == "" {
		if err := p.begin(ctx); err != nil {
			return err
		}
	}
	client, err := p.client()
	if err != nil {
		return err
	}
	if err := p.makeNetwork(ctx, client, cluster); err != nil {
		return err
	}
	if err := errors.Join(p.save(), p.makeAccount(ctx), p.prepareLogins(cluster, machines)); err != nil {
		return err
	}
	p.machines = machines
	p.present = sync.OnceValues(func() (map[string]*compute.Instance, error) { return client.Instances.ByName(ctx) })
	p.masterAwaits = sync.OnceValue(func() error {
		if err := p.Boot(ctx, cluster, cluster.Master); err != nil {
			return err
		}
		return p.awaitLogin(ctx, cluster.Master)
	})
	return nil
}

// begin records a new cluster, once Google has answered for its project and region.
// On record, a wrong one could be neither changed nor purged.
func (p *Provider) begin(ctx context.Context) error {
	random := make([]byte, 4)
	_, _ = rand.Read(random) // it cannot fail
	p.record = p.wantedRecord()
	p.record.Prefix = "skiff-" + hex.EncodeToString(random)
	client, err := p.client()
	if err != nil {
		return err
	}
	if _, err := client.Subnetworks.List(ctx); err != nil {
		return fmt.Errorf("%w\nNothing was made. Check the project %s and the region %s, and run this again", err, p.record.Project, p.record.Region)
	}
	if name := p.record.Subnetwork; name != "" {
		if given, err := client.Subnetworks.Find(ctx, name); given == nil {
			return cmp.Or(err, p.noSubnetwork())
		}
	}
	return p.save()
}

// APIHost implements provider.Cloud.
func (p *Provider) APIHost() string { return p.record.APIAddress }

func overSSH(machine provider.Machine) provider.Machine {
	machine.Host = machine.Name
	return machine
}

// inCloud adds the settings that tie the daemons to Compute Engine.
func (p *Provider) inCloud(cluster provider.Cluster) provider.Cluster {
	cluster.Master, cluster.CloudProvider, cluster.CloudSettings = overSSH(cluster.Master), provider.GCECloud, p.record.Settings()
	if cluster.Network != provider.CNINetwork {
		cluster.Network = provider.CloudNetwork
	}
	// A range also holds its own two ends and the gateway.
	if bits := p.settings.ShareBits(); bits > usualAliasSize {
		cluster.MaxPods = strconv.Itoa(ranges.Size(netip.PrefixFrom(netip.IPv4Unspecified(), bits)) - 3)
	}
	return cluster
}

// Prepare implements provider.Provider.
func (p *Provider) Prepare(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	if !machine.Master {
		if err := p.Boot(ctx, cluster, machine); err != nil {
			return err
		}
	}
	// The way to the others is through the master.
	if err := p.masterAwaits(); err != nil && !machine.Master {
		return errors.New("the master cannot be reached")
	} else if err != nil {
		return err
	}
	if err := p.awaitLogin(ctx, machine); err != nil {
		return err
	}
	if p.record.Aliases {
		if err := p.Run(ctx, overSSH(machine), leaveAliasesScript); err != nil {
			return fmt.Errorf("tell the guest agent to leave IP aliases alone: %w", err)
		}
	}
	return p.Provider.Prepare(ctx, cluster, overSSH(machine))
}

// Google's guest agent routes an alias range to the instance itself, ahead of the routes to pods.
const leaveAliasesScript = `
settings=/etc/default/instance_configs.cfg
grep -qs '^# For Skiff' $settings || printf '\n# For Skiff: IP aliases are the addresses of pods.\n[IpForwarding]\nip_aliases = false\n' >>$settings
if ip route show table local proto 66 | grep -q /; then
	for unit in google-guest-agent google-guest-agent-manager; do systemctl try-restart $unit.service 2>/dev/null || true; done
	ip route show table local proto 66 | while read -r _ to _; do case $to in */*) ip route del table local local "$to" || true;; esac; done
fi`

// Found implements provider.Provider.
func (p *Provider) Found(ctx context.Context, cluster provider.Cluster) (*clientcmdapi.Config, error) {
	admin, err := p.Provider.Found(ctx, p.inCloud(cluster))
	if err != nil {
		return nil, err
	}
	p.record.Founded = true
	config, err := clientcmd.NewDefaultClientConfig(*admin, nil).ClientConfig()
	if err == nil {
		p.Provider.Route(config, overSSH(cluster.Master))
		p.core, err = coreclient.NewForConfig(config)
	}
	return admin, errors.Join(err, p.save())
}

// Start implements provider.Provider.
func (p *Provider) Start(ctx context.Context, cluster provider.Cluster, machine provider.Machine, known provider.State) error {
	if err := p.retirePredecessor(ctx, machine); err != nil {
		return fmt.Errorf("remove the Node of its former instance: %w", err)
	}
	return p.Provider.Start(ctx, p.inCloud(cluster), overSSH(machine), known)
}

// retirePredecessor is for an instance that was deleted and made again before the master noticed.
// The old Node would keep the new one from joining, and may have another pod range and zone.
func (p *Provider) retirePredecessor(ctx context.Context, machine provider.Machine) error {
	survey, err := p.Provider.Survey(ctx, overSSH(machine))
	if err != nil || survey.Installed != nil || machine.Master {
		return err
	}
	node, err := p.core.Nodes().Get(ctx, machine.Name, metav1.GetOptions{})
	if err == nil && ranges.OfNode(node).Has(machine.Address) {
		err = p.core.Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Route implements provider.Provider. The API is open to whoever ssh is.
func (p *Provider) Route(*rest.Config, provider.Machine) {}
