// Package vagrant supplies virtual machines, and leaves the rest to the ssh provider.
//
// Start at [Provider.Connect]. Below the cluster's folder, vagrant/ is an ordinary
// Vagrant project, with the ssh configuration and host keys of its machines.
package vagrant

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/internal/datadir"
	"skiff/internal/ranges"
	"skiff/internal/yamlfile"
	"skiff/provision/provider"
	"skiff/provision/ssh"
	vagrantfile "skiff/vagrant"
)

// Settings are each optional. Sizes count when a machine boots.
type Settings struct {
	Provider string `yaml:"provider,omitempty" json:"-"`
	Box      string `yaml:"box,omitempty" json:"box,omitempty"`
	CPUs     int    `yaml:"cpus,omitempty" json:"cpus,omitempty"`
	// Memory is in MiB.
	Memory int `yaml:"memory,omitempty" json:"memory,omitempty"`
}

// Setters read the keys.
func (s *Settings) Setters(count func(string) (int, error)) yamlfile.Setters {
	return yamlfile.Setters{
		"provider": yamlfile.Text(func(text string) error {
			if s.Provider = text; text != "libvirt" && text != "virtualbox" {
				return fmt.Errorf("%q is neither libvirt nor virtualbox", text)
			}
			return nil
		}),
		"box":  yamlfile.Text(func(text string) error { s.Box = text; return nil }),
		"cpus": yamlfile.Parsed(&s.CPUs, count), "memory": yamlfile.Parsed(&s.Memory, count),
	}
}

// Provider implements provider.Provider. To ssh, a machine's name is its host.
type Provider struct {
	*ssh.Provider
	dir      string
	settings Settings
	// alone lets one vagrant run at a time, since they share an index of machines.
	alone sync.Mutex
}

// New returns the provider for the cluster kept in dir.
func New(dir string, settings Settings, binaries map[string]string, warn func(string)) *Provider {
	dir = filepath.Join(dir, "vagrant")
	login := ssh.Settings{Config: filepath.Join(dir, "ssh_config"), KnownHosts: filepath.Join(dir, "known_hosts"), HostKeys: ssh.AcceptNew}
	return &Provider{Provider: ssh.New(login, binaries, warn), dir: dir, settings: settings}
}

// Title implements provider.Provider.
func (p *Provider) Title(step provider.Step, machines []provider.Machine) string {
	switch step {
	case provider.SurveyStep:
		return ""
	case provider.ConnectStep:
		return "Boot the machines; Vagrant writes to " + p.logPath()
	}
	return p.Provider.Title(step, machines)
}

// Check implements provider.Provider.
func (p *Provider) Check() error {
	if _, err := exec.LookPath("vagrant"); err != nil {
		return errors.New("missing program: vagrant; on Debian, run: sudo apt-get install vagrant vagrant-libvirt libvirt-daemon-system")
	}
	return p.Provider.Check()
}

// Reserve implements provider.Provider.
func (p *Provider) Reserve() (ranges.Used, func(), error) {
	table, _ := os.ReadFile(ranges.RouteTable) // only Linux has it
	used := ranges.InRoutes(string(table), "the host")
	// VirtualBox keeps its networks, and uses them again.
	maps.DeleteFunc(used, func(_ netip.Prefix, user string) bool { return strings.Contains(user, "vboxnet") })
	used[netip.MustParsePrefix("10.0.2.0/24")], used[netip.MustParsePrefix("192.168.121.0/24")] = "VirtualBox's NAT", "libvirt's NAT"
	return used, func() {}, nil
}

// Survey implements provider.Provider.
func (p *Provider) Survey(context.Context, provider.Machine) (provider.Survey, error) {
	return provider.Survey{}, nil
}

// Connect implements provider.Provider. It boots the machines.
func (p *Provider) Connect(ctx context.Context, cluster provider.Cluster, machines []provider.Machine) error {
	if err := p.describe(cluster, machines); err != nil {
		return err
	}
	up := []string{"up", "--no-destroy-on-error"}
	if p.settings.Provider != "" {
		up = append(up, "--provider", p.settings.Provider)
	}
	if _, err := p.vagrant(ctx, up...); err != nil {
		return err
	}
	config, err := p.vagrant(ctx, "ssh-config")
	if err != nil {
		return err
	}
	// Keys go by a machine's name, since its address behind NAT may have been another's.
	config = regexp.MustCompile(`(?m)^Host (\S+)$`).ReplaceAll(config, []byte("$0\n  HostKeyAlias $1"))
	return datadir.WriteFile(filepath.Join(p.dir, "ssh_config"), config)
}

func (p *Provider) describe(cluster provider.Cluster, machines []provider.Machine) error {
	type machine struct {
		Name    string     `json:"name"`
		Address netip.Addr `json:"address"`
	}
	description := struct {
		Settings
		ID       string    `json:"id"`
		Prefix   int       `json:"prefix"`
		Machines []machine `json:"machines"`
	}{Settings: p.settings, ID: fmt.Sprintf("skiff-%.3x", sha256.Sum256([]byte(p.dir))), Prefix: cluster.NodeRange.Bits()}
	for _, m := range machines {
		description.Machines = append(description.Machines, machine{m.Name, m.Address})
	}
	text, err := json.MarshalIndent(description, "", "  ")
	if err = errors.Join(err, os.MkdirAll(p.dir, 0o700)); err != nil {
		return err
	}
	return errors.Join(datadir.WriteFile(filepath.Join(p.dir, "machines.json"), text), datadir.WriteFile(filepath.Join(p.dir, "Vagrantfile"), vagrantfile.File))
}

func (p *Provider) logPath() string { return filepath.Join(p.dir, "vagrant.log") }

func (p *Provider) vagrant(ctx context.Context, arguments ...string) ([]byte, error) {
	p.alone.Lock()
	defer p.alone.Unlock()
	log, err := os.OpenFile(p.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	var output, complaint bytes.Buffer
	command := exec.CommandContext(ctx, "vagrant", arguments...)
	command.Dir, command.Env = p.dir, append(os.Environ(), "VAGRANT_CWD="+p.dir, "VAGRANT_NO_COLOR=1")
	command.Stdout, command.Stderr = io.MultiWriter(log, &output), io.MultiWriter(log, &complaint)
	// Killed, it would leave a machine half made.
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(os.Interrupt) }, time.Minute
	if err := command.Run(); err != nil {
		return nil, fmt.Errorf("vagrant %s: %w\n%s", arguments[0], err, bytes.TrimSpace(complaint.Bytes()))
	}
	return output.Bytes(), nil
}

func overSSH(machine provider.Machine) provider.Machine {
	machine.Host = machine.Name
	return machine
}

// Prepare implements provider.Provider.
func (p *Provider) Prepare(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	return p.Provider.Prepare(ctx, cluster, overSSH(machine))
}

// Found implements provider.Provider.
func (p *Provider) Found(ctx context.Context, cluster provider.Cluster) (*clientcmdapi.Config, error) {
	cluster.Master = overSSH(cluster.Master)
	return p.Provider.Found(ctx, cluster)
}

// Start implements provider.Provider.
func (p *Provider) Start(ctx context.Context, cluster provider.Cluster, machine provider.Machine, known provider.State) error {
	return p.Provider.Start(ctx, cluster, overSSH(machine), known)
}

// Route implements provider.Provider. The host is on the private network.
func (p *Provider) Route(config *rest.Config, _ provider.Machine) {
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
}

// State implements provider.Provider.
func (p *Provider) State(ctx context.Context, machine provider.Machine) provider.State {
	if state := p.Provider.State(ctx, overSSH(machine)); state != provider.Unreachable {
		return state
	}
	return provider.Stopped
}

// Stop implements provider.Provider. Pods get their grace period from the shutdown.
func (p *Provider) Stop(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	return p.onMachine(ctx, machine, "halt")
}

// Destroy implements provider.Provider.
func (p *Provider) Destroy(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	return p.onMachine(ctx, machine, "destroy", "--force")
}

// Delete implements provider.Provider.
func (p *Provider) Delete(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	if err := p.Destroy(ctx, cluster, machine); err != nil {
		return err
	}
	p.alone.Lock()
	defer p.alone.Unlock()
	// A later machine of that name has another key. There may be none to forget.
	_ = exec.Command("ssh-keygen", "-R", machine.Name, "-f", filepath.Join(p.dir, "known_hosts")).Run()
	return nil
}

// onMachine does nothing to a machine that Vagrant has never made.
func (p *Provider) onMachine(ctx context.Context, machine provider.Machine, arguments ...string) error {
	if _, err := os.Stat(filepath.Join(p.dir, ".vagrant/machines", machine.Name)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	_, err := p.vagrant(ctx, append(arguments, machine.Name)...)
	return err
}
