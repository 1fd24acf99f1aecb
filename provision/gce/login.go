package gce

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	compute "google.golang.org/api/compute/v1"

	"skiff/internal/datadir"
	"skiff/internal/gce"
	"skiff/provision/provider"
)

// loginUser is made on each instance by Google's guest agent, with sudo.
const loginUser = "skiff-admin"

// prepareLogins gives the cluster its key, and ssh the way to each machine.
func (p *Provider) prepareLogins(cluster provider.Cluster, machines []provider.Machine) error {
	text, err := os.ReadFile(p.path("key"))
	if errors.Is(err, fs.ErrNotExist) {
		text, err = p.makeKey()
	}
	if err != nil {
		return err
	}
	key, err := ssh.ParsePrivateKey(text)
	if err != nil {
		return fmt.Errorf("read %s: %w", p.path("key"), err)
	}
	p.publicKey = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey()))) + " " + loginUser

	var config strings.Builder
	for _, machine := range machines {
		way := fmt.Sprintf("HostName %s\n  ProxyJump %s", machine.Address, cluster.Master.Name)
		if machine.Master {
			way = "HostName " + p.record.APIAddress
		}
		fmt.Fprintf(&config, "Host %s\n  HostKeyAlias %[1]s\n  %s\n", machine.Name, way)
	}
	quoted := func(name string) string { return strconv.Quote(strings.ReplaceAll(p.path(name), "%", "%%")) }
	fmt.Fprintf(&config, "Host *\n  User %s\n  IdentityFile %s\n  IdentitiesOnly yes\n  UserKnownHostsFile %s\n  GlobalKnownHostsFile /dev/null\n  StrictHostKeyChecking yes\n  UpdateHostKeys no\n  BatchMode yes\n",
		loginUser, quoted("key"), quoted("known_hosts"))
	return datadir.WriteFile(p.path("ssh_config"), []byte(config.String()))
}

func (p *Provider) makeKey() ([]byte, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(block)
	return text, datadir.WriteFile(p.path("key"), text)
}

// learnHostKeys takes them from Google's API, and so trusts nobody on the way to the instance.
func (p *Provider) learnHostKeys(ctx context.Context, client *gce.Client, machine provider.Machine, instance *compute.Instance) error {
	var lines []string
	err := gce.Poll(ctx, func() (time.Duration, error) {
		published, err := client.Instances.HostKeys(ctx, instance)
		if err != nil {
			return 0, err
		}
		// Any program on the instance can write these, so only what parses as a key is kept.
		for _, kind := range slices.Sorted(maps.Keys(published)) {
			if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(kind + " " + published[kind])); err == nil {
				lines = append(lines, knownhosts.Line([]string{machine.Name}, key)+"\n")
			}
		}
		if len(lines) == 0 {
			return longestBoot, fmt.Errorf("the instance %s has published no host key; its image needs Google's guest agent", instance.Name)
		}
		return 0, nil
	})
	if err != nil {
		return err
	}
	p.hostKeys.Lock()
	defer p.hostKeys.Unlock()
	known, _ := os.ReadFile(p.path("known_hosts")) // at first there is none
	for line := range strings.Lines(string(known)) {
		if !strings.HasPrefix(line, machine.Name+" ") {
			lines = append(lines, line)
		}
	}
	return datadir.WriteFile(p.path("known_hosts"), []byte(strings.Join(lines, "")))
}

// awaitLogin allows for sshd and the user's account, which come a while after the instance runs.
func (p *Provider) awaitLogin(ctx context.Context, machine provider.Machine) error {
	return gce.Poll(ctx, func() (time.Duration, error) {
		err := p.Run(ctx, overSSH(machine), "true")
		if err == nil {
			return 0, nil
		}
		p.Forget(overSSH(machine))
		if strings.Contains(err.Error(), "its host key") {
			return 0, fmt.Errorf("the host key at its address is not the one that the instance %s has published", p.record.Name(machine.Name))
		}
		if machine.Master && len(p.settings.AllowFrom) > 0 {
			err = fmt.Errorf("%w\nThis computer's public address has to be within allow-from", err)
		}
		return longestBoot / 2, err
	})
}
