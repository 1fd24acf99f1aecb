package standin

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"

	"skiff/test/harness"
)

// shutdownGrace is how long Google lets a guest shut down.
const shutdownGrace = 90 * time.Second

// guest is what runs in an instance. The cloud's lock guards its fields.
type guest struct {
	cloud    *Cloud
	instance *compute.Instance
	// machine is nil in a cloud without machines, and port while it is off.
	machine *harness.Machine
	port    *port
	// hostKey is what it has published.
	hostKey string
	asked   bool
	// addresses are for the guest agent: a line for each forwarded address and alias range.
	addresses string
	changed   chan struct{}

	// These belong to the instance's one running operation.
	installed bool
	plugged   chan struct{}
	stopAgent context.CancelFunc
	agent     sync.WaitGroup
}

// The guest agent makes forwarded addresses local, and alias ranges too unless its
// settings said otherwise when it started.
var guestFiles = map[string]string{
	"/etc/default/instance_configs.cfg":                   "[Accounts]\ngroups = google-sudoers\n",
	"/etc/sudoers.d/google_sudoers":                       "%google-sudoers ALL=(ALL:ALL) NOPASSWD:ALL\n",
	"/etc/systemd/system/multi-user.target.d/google.conf": "[Unit]\nWants=google-guest-agent.service\n",
	"/etc/systemd/system/google-guest-agent.service": `[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=cp /etc/default/instance_configs.cfg /run/guest-agent.cfg
ExecStart=flock /run/guest-agent.lock sh -e /usr/local/lib/guest-routes
`,
	"/usr/local/lib/guest-routes": `touch /run/guest-addresses
kinds='forwarded\|alias'
if sed -n '/^\[IpForwarding\]/,/^\[/p' /run/guest-agent.cfg | grep -qix 'ip_aliases *= *false'; then kinds=forwarded; fi
wanted=$(sed -n "s/^\($kinds\) //p" /run/guest-addresses)
for range in $(ip route show table local proto 66 | cut -d' ' -f2); do
	echo "$wanted" | grep -qxF "$range" || ip route del local "$range" dev eth0 proto 66 table local
done
for range in $wanted; do ip route replace local "$range" dev eth0 scope host proto 66; done
`,
}

// NewHostKey returns the public half of a key that nothing holds.
func NewHostKey() string {
	public, _, _ := ed25519.GenerateKey(nil)
	return "ssh-ed25519 " + base64.StdEncoding.EncodeToString(append([]byte("\x00\x00\x00\x0bssh-ed25519\x00\x00\x00\x20"), public...))
}

func (c *Cloud) newGuest(path string, i *compute.Instance) *guest {
	g := &guest{cloud: c, instance: i, changed: make(chan struct{}, 1), plugged: make(chan struct{}, 1), stopAgent: func() {}}
	if c.guests[path] = g; c.Home.IsValid() {
		g.machine = harness.NewMachine(c.t, harness.Prepared, i.Name, g.plugIn)
	} else {
		g.hostKey = NewHostKey()
	}
	return g
}

// Machine returns the one behind the instance with this name.
func (c *Cloud) Machine(name string) *harness.Machine {
	c.t.Helper()
	return c.guestNamed(name).machine
}

// PublishHostKey replaces what an instance has published, and returns that.
func (c *Cloud) PublishHostKey(name, key string) (before string) {
	c.t.Helper()
	g := c.guestNamed(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	before, g.hostKey = g.hostKey, key
	return before
}

func (c *Cloud) guestNamed(name string) *guest {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.guests {
		if g.instance.Name == name {
			return g
		}
	}
	c.t.Fatalf("there is no instance %s", name)
	return nil
}

// start returns when the power is on, long before the guest is of use.
func (g *guest) start() {
	if g.machine == nil {
		return
	}
	err := errors.Join(
		g.cloud.ensureFabric(g.instance.NetworkInterfaces[0].Network), g.machine.Preinstall("/etc/ssl/certs/stand-in.pem", string(authority.trust)),
		g.machine.Preinstall("/etc/systemd/system.conf.d/metadata.conf", "[Manager]\nDefaultEnvironment=GCE_METADATA_HOST="+g.cloud.metadataHost+"\n"))
	if !g.installed {
		for path, content := range guestFiles {
			err = errors.Join(err, g.machine.Preinstall(path, content))
		}
	}
	if g.installed = true; err != nil {
		g.cloud.complain("start %s: %v", g.instance.Name, err)
		return
	}
	g.machine.PowerOn()
	<-g.plugged
	var running context.Context
	running, g.stopAgent = context.WithCancel(context.Background())
	g.agent.Go(func() {
		if err := g.runAgent(running); err != nil && running.Err() == nil {
			g.cloud.complain("the guest agent: %v", err)
		}
	})
}

func (g *guest) stop() {
	if g.machine != nil {
		g.stopAgent()
		g.agent.Wait()
		g.machine.ShutDown(shutdownGrace)
		g.unplug()
	}
}

func (g *guest) discard() {
	if g.machine != nil {
		g.stopAgent()
		g.agent.Wait()
		g.machine.Discard()
		g.unplug()
	}
}

// runAgent publishes the host key before it makes the users, so a login may be refused at first.
func (g *guest) runAgent(ctx context.Context) error {
	// Stopping waits for this too, since a machine that is still booting would miss the power button.
	for began := time.Now(); ; <-time.After(20 * time.Millisecond) {
		if _, err := os.Stat(g.machine.Path("/run/dbus/system_bus_socket")); err == nil {
			break
		} else if time.Since(began) > harness.Patience {
			return err
		}
	}
	key, err := os.ReadFile(g.machine.Path("/etc/ssh/ssh_host_ed25519_key.pub"))
	if err != nil {
		return err
	}
	g.cloud.mu.Lock()
	if g.hostKey == "" {
		g.hostKey = string(key)
	}
	script := accountsScript(g.instance) + "systemctl start google-guest-agent\n"
	g.cloud.mu.Unlock()
	for {
		g.cloud.mu.Lock()
		script += fmt.Sprintf("exec 9>/run/guest-agent.lock; flock 9; echo '%s' >/run/guest-addresses; . /usr/local/lib/guest-routes", g.addresses)
		g.cloud.mu.Unlock()
		if _, err := g.machine.Try(script); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-g.changed:
			script = ""
		}
	}
}

// accountsScript takes it that the project has OS Login on, which makes an instance ignore
// the keys in its metadata unless it has that off. The image lets no one in as root.
func accountsScript(i *compute.Instance) (script string) {
	if !strings.EqualFold(metadataValue(i, "enable-oslogin"), "false") {
		return ""
	}
	for line := range strings.Lines(metadataValue(i, "ssh-keys")) {
		if parts := whole(`([a-z_][-\w]{0,31}):([-\w@.]+ [\w+/=]+)(?: .*)?\n?`).FindStringSubmatch(line); parts != nil && parts[1] != "root" {
			script += fmt.Sprintf(`groupadd --force google-sudoers
id %[1]s || useradd --create-home --shell /bin/bash --password '*' --groups google-sudoers %[1]s
mkdir -p /home/%[1]s/.ssh; echo '%[2]s' >>/home/%[1]s/.ssh/authorized_keys
`, parts[1], parts[2])
		}
	}
	return script
}

// tell passes on the addresses that are the instance's besides its own.
func (g *guest) tell(forwarded []string) {
	var lines []string
	for _, address := range forwarded {
		lines = append(lines, "forwarded "+address)
	}
	for _, alias := range ownRanges(g.instance)[1:] {
		lines = append(lines, "alias "+strings.TrimSuffix(alias.String(), "/32"))
	}
	if text := strings.Join(slices.Compact(lines), "\n"); text != g.addresses {
		g.addresses = text
		select {
		case g.changed <- struct{}{}:
		default:
		}
	}
}
