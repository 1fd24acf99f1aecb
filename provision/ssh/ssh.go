// Package ssh supplies machines that exist already, and that systemd runs.
//
// It drives the user's own OpenSSH client, so agents, key files, ~/.ssh/config and
// jump hosts work as they do by hand. It copies the binary, and then runs the same
// skiff install, join and uninstall that a person would. Start at [Provider.Found].
package ssh

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/internal/joining"
	"skiff/internal/pki"
	"skiff/internal/ranges"
	"skiff/provision/provider"
	"skiff/units"
)

// Provider implements provider.Provider.
type Provider struct {
	settings Settings
	binaries map[string]func() (binary, error)
	warn     func(string)
	// issuer is set by Found.
	issuer *joining.Issuer

	mu    sync.Mutex
	hosts map[string]func() (*host, error)
}

// host is a machine as it was when it was first reached.
type host struct {
	*session
	uname, name, routes string
	// program is the digest of provider.Program, or empty.
	program string
	// record is nil unless Skiff has been installed there.
	record *provider.Installation
	// running is set if its agent runs.
	running bool
}

// New takes the path of Skiff's binary for any architecture that has a special one.
func New(settings Settings, binaries map[string]string, warn func(string)) *Provider {
	return &Provider{settings: settings, binaries: finders(binaries), warn: warn, hosts: map[string]func() (*host, error){}}
}

// Title implements provider.Provider.
func (p *Provider) Title(step provider.Step, _ []provider.Machine) string {
	return map[provider.Step]string{
		provider.SurveyStep: "Log in", provider.PrepareStep: "Copy the binary", provider.FoundStep: "Install the master", provider.StartStep: "Join",
	}[step]
}

// Check implements provider.Provider.
func (p *Provider) Check() error {
	if _, err := exec.LookPath("ssh"); err != nil {
		return errors.New("missing program: ssh; on Debian or Ubuntu, run: sudo apt-get install openssh-client")
	}
	return nil
}

// Reserve implements provider.Provider. This computer's own routes are of no account.
func (p *Provider) Reserve() (ranges.Used, func(), error) { return ranges.Used{}, func() {}, nil }

const surveyScript = `
uname -sm; uname -n
test -d /run/systemd/system && echo systemd || echo
sha256sum "$1" 2>/dev/null || echo
test ! -e "$2" || tr -d '\n' <"$2"; echo
systemctl is-active "$3" 2>/dev/null || true
cat "$4"`

func (p *Provider) reach(ctx context.Context, machine provider.Machine) (*host, error) {
	p.mu.Lock()
	once := p.hosts[machine.Host]
	if once == nil {
		once = sync.OnceValues(func() (*host, error) { return survey(ctx, p.settings.arguments(machine.Host)) })
		p.hosts[machine.Host] = once
	}
	p.mu.Unlock()
	return once()
}

// Forget has the next call log in to the machine anew.
func (p *Provider) Forget(machine provider.Machine) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.hosts, machine.Host)
}

// Run runs a shell script on the machine, as root.
func (p *Provider) Run(ctx context.Context, machine provider.Machine, script string) error {
	h, err := p.reach(ctx, machine)
	if err == nil {
		_, _, err = h.run(ctx, nil, script)
	}
	return err
}

func survey(ctx context.Context, arguments []string) (*host, error) {
	login, err := open(ctx, arguments)
	if err != nil {
		return nil, err
	}
	output, _, err := login.run(ctx, nil, surveyScript, provider.Program, provider.RecordFile, string(units.Agent), ranges.RouteTable)
	lines := append(strings.SplitN(output, "\n", 7), make([]string, 7)...)
	system, uname, _ := strings.Cut(lines[0], " ")
	switch {
	case system != "" && system != "Linux":
		return nil, fmt.Errorf("it runs %q, and a node needs Linux", system)
	case err != nil:
		return nil, err
	case lines[2] == "":
		return nil, errors.New("systemd does not run it, and the ssh provider needs that")
	}
	program, _, _ := strings.Cut(lines[3], " ")
	h := &host{session: login, uname: uname, name: strings.ToLower(lines[1]), program: program, running: lines[5] == "active", routes: lines[6]}
	if err := json.Unmarshal([]byte(cmp.Or(lines[4], "null")), &h.record); err != nil {
		return nil, fmt.Errorf("read %s: %w", provider.RecordFile, err)
	}
	return h, nil
}

func (p *Provider) binaryFor(h *host) (binary, error) {
	find := p.binaries[h.uname]
	if find == nil {
		return binary{}, fmt.Errorf("its architecture is %q, and Skiff is built for amd64 and arm64", h.uname)
	}
	return find()
}

// Survey implements provider.Provider.
func (p *Provider) Survey(ctx context.Context, machine provider.Machine) (found provider.Survey, err error) {
	h, err := p.reach(ctx, machine)
	if err != nil {
		return found, err
	}
	wanted, err := p.binaryFor(h)
	found = provider.Survey{Name: h.name, Routes: ranges.InRoutes(h.routes, h.name), Installed: h.record}
	if address, _ := netip.ParseAddr(h.reachedAt); address.IsGlobalUnicast() {
		found.Address = address
	}
	if h.program != "" && h.program != wanted.digest {
		found.Work = []string{"replace the binary, and restart its daemons"}
	}
	return found, err
}

// Connect implements provider.Provider.
func (p *Provider) Connect(context.Context, provider.Cluster, []provider.Machine) error { return nil }

// Disconnect implements provider.Provider.
func (p *Provider) Disconnect() error { return nil }

// copyScript compares sizes, since a lost connection looks like the end of its input.
const copyScript = `
mkdir -p "${1%/*}"
trap 'rm -f "$1.new"' EXIT
cat >"$1.new"
test "$(wc -c <"$1.new")" -eq "$2"
chmod 755 "$1.new"
sync "$1.new"
mv "$1.new" "$1"`

// Prepare implements provider.Provider.
func (p *Provider) Prepare(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	h, err := p.reach(ctx, machine)
	if err != nil {
		return err
	}
	wanted, err := p.binaryFor(h)
	if err != nil || h.program == wanted.digest {
		return err
	}
	file, err := os.Open(wanted.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err == nil {
		_, _, err = h.run(ctx, file, copyScript, provider.Program, fmt.Sprint(info.Size()))
	}
	return err
}

// skiff runs the machine's own, with an order as its input, and then a script.
func (p *Provider) skiff(ctx context.Context, machine provider.Machine, order *provider.Order, afterwards string, arguments ...string) (string, error) {
	h, err := p.reach(ctx, machine)
	if err != nil {
		return "", err
	}
	input, err := json.Marshal(order)
	if err != nil {
		return "", err
	}
	output, complaint, err := h.run(ctx, bytes.NewReader(input), provider.Program+` "$@" >/dev/null; `+afterwards, arguments...)
	for _, warning := range strings.Split("\n"+complaint, "\nwarning: ")[1:] {
		// A warning's further lines are indented more than a line of progress.
		text, _, _ := strings.Cut(strings.ReplaceAll(warning, "\n    ", "\x00"), "\n")
		p.warn(machine.Name + ": " + strings.ReplaceAll(text, "\x00", "\n    "))
	}
	return output, err
}

func orderFor(cluster provider.Cluster, machine provider.Machine) *provider.Order {
	return &provider.Order{Owner: cluster.Owner, AgentSettings: cluster.AgentSettings(machine), Mirrors: cluster.Mirrors}
}

// Found implements provider.Provider. The authority's key never leaves the master.
func (p *Provider) Found(ctx context.Context, cluster provider.Cluster) (*clientcmdapi.Config, error) {
	order := orderFor(cluster, cluster.Master)
	order.MasterSettings, order.AddOns = cluster.MasterSettings(), cluster.AddOns
	text, err := p.skiff(ctx, cluster.Master, order, "cat "+units.AdminKubeconfig, "install", "master", "--order")
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("read its kubeconfig: %w", err)
	}
	// Only the keys are taken. Anything else in a kubeconfig could run a program on this computer.
	admin := pki.Credential{Certificate: config.CertData, Key: config.KeyData}.Kubeconfig(cluster.Context, cluster.Server(), config.CAData)
	config = &rest.Config{Host: cluster.Server(), TLSClientConfig: rest.TLSClientConfig{CAData: config.CAData, CertData: config.CertData, KeyData: config.KeyData}}
	p.Route(config, cluster.Master)
	p.issuer, err = joining.NewIssuer(config)
	return &admin, err
}

// Start implements provider.Provider.
func (p *Provider) Start(ctx context.Context, cluster provider.Cluster, machine provider.Machine, known provider.State) error {
	h, err := p.reach(ctx, machine)
	if err != nil || machine.Master {
		return err
	}
	order := orderFor(cluster, machine)
	join := func() error {
		_, err := p.skiff(ctx, machine, order, "", "join", "--order", cluster.Server())
		return err
	}
	if known == provider.Ready && h.running {
		return join()
	}
	return p.issuer.Lend(ctx, machine.Name, func(token joining.Token) error {
		order.Token = token.Reveal()
		return join()
	})
}

// Await implements provider.Provider. Found and Start have waited already.
func (p *Provider) Await(context.Context, provider.Cluster, []provider.Machine) error { return nil }

// Route implements provider.Provider. The API goes through ssh, since a jump host
// or a firewall may leave no other way.
func (p *Provider) Route(config *rest.Config, master provider.Machine) {
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		h, err := p.reach(ctx, master)
		if err != nil {
			return nil, err
		}
		return h.dial(netip.AddrPortFrom(master.Address, provider.APIPort))
	}
}

// State implements provider.Provider.
func (p *Provider) State(ctx context.Context, machine provider.Machine) provider.State {
	h, err := p.reach(ctx, machine)
	if err == nil {
		_, _, err = h.run(ctx, nil, `systemctl is-active --quiet "$@"`, string(units.Agent), string(units.Master))
	}
	if h == nil || errors.Is(err, provider.ErrUnreachable) {
		return provider.Unreachable
	}
	if err != nil {
		return provider.Stopped
	}
	return provider.Running
}

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	return p.uninstall(ctx, cluster, machine)
}

// Destroy implements provider.Provider.
func (p *Provider) Destroy(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	return p.uninstall(ctx, cluster, machine, "--purge", "--yes")
}

// Delete implements provider.Provider.
func (p *Provider) Delete(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	return p.Destroy(ctx, cluster, machine)
}

func (p *Provider) uninstall(ctx context.Context, cluster provider.Cluster, machine provider.Machine, flags ...string) error {
	h, err := p.reach(ctx, machine)
	if err != nil || h.program == "" && h.record == nil {
		return err
	}
	if whose := h.record.Foreign(cluster, machine.Name); whose != "" {
		p.warn(fmt.Sprintf("%s: the machine at %s %s, and was left alone", machine.Name, machine.Host, whose))
		return nil
	}
	// The binary that installed it knows best how to undo that.
	if h.program == "" {
		if err := p.Prepare(ctx, cluster, machine); err != nil {
			return err
		}
	}
	_, err = p.skiff(ctx, machine, nil, "", append([]string{"uninstall"}, flags...)...)
	return err
}
