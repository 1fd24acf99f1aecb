// Package local supplies machines that are namespaces on this one.
//
// A machine is an enclosure on the cluster's bridge, with init.sh as its first
// process. Below the cluster's folder:
//
//	nodes/NAME/lib, nodes/NAME/log   the machine's /var/lib and /var/log
//	running/NAME.json                its first process and its cgroups
//
// Links and chains are named after that folder, so they can be found and removed
// however far a start got.
package local

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/rest"

	"skiff/internal/enclosure"
	"skiff/internal/pki"
	"skiff/provision/provider"
)

// Provider implements provider.Provider.
type Provider struct {
	dir, id string
	created time.Time
	// enterUnit is done once, before the first machine starts.
	enterUnit func() error
	// authority is set by Found.
	authority *pki.Authority
}

// New returns the provider for the cluster kept in dir, which is absolute and has
// no symbolic link in it.
func New(dir string) *Provider {
	p := &Provider{dir: dir, id: digest(dir), created: time.Now()}
	p.enterUnit = sync.OnceValue(func() error { return enterTransientUnit(filepath.Base(dir)) })
	return p
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:5])
}

// Title implements provider.Provider.
func (p *Provider) Title(step provider.Step, machines []provider.Machine) string {
	if step == provider.PrepareStep && slices.ContainsFunc(machines, func(m provider.Machine) bool { return p.State(context.Background(), m) == provider.Stopping }) {
		return "Wait for the pods of the last shutdown to end"
	}
	return map[provider.Step]string{
		provider.ConnectStep: "Set up the network", provider.FoundStep: "Issue certificates", provider.StartStep: "Start the nodes",
		provider.AwaitStep: "Wait until pods can run", provider.DisconnectStep: "Remove the network",
	}[step]
}

// Survey implements provider.Provider.
func (p *Provider) Survey(context.Context, provider.Machine) (provider.Survey, error) {
	return provider.Survey{}, nil
}

// Route implements provider.Provider. The host is on the machines' network.
func (p *Provider) Route(*rest.Config, provider.Machine) {}

// packages says which Debian package has each program that a machine needs.
var packages = map[string]string{
	"crun": "crun", "conmon": "conmon", "iptables-save": "iptables", "iptables-restore": "iptables", "mount": "mount",
}

// Check implements provider.Provider.
func (p *Provider) Check() error {
	var problems []error
	var programs, install []string
	for program, name := range packages {
		if _, err := exec.LookPath(program); err != nil {
			programs, install = append(programs, program), append(install, name)
		}
	}
	if slices.Sort(programs); len(programs) > 0 {
		slices.Sort(install)
		problems = append(problems, fmt.Errorf("missing programs: %s; on Debian or Ubuntu, run: sudo apt-get install %s",
			strings.Join(programs, ", "), strings.Join(slices.Compact(install), " ")))
	}
	if os.Geteuid() != 0 {
		return errors.Join(append(problems, errors.New("local nodes need root; run this again with sudo"))...)
	}
	groups, err := enclosure.PlanGroups(p.id)
	if err == nil {
		err = groups.Check()
	}
	return errors.Join(append(problems, err, checkFileSystem(p.dir))...)
}

// checkFileSystem looks at the nearest folder that exists.
func checkFileSystem(dir string) error {
	var stat unix.Statfs_t
	for unix.Statfs(dir, &stat) != nil && dir != "/" {
		dir = filepath.Dir(dir)
	}
	if stat.Type == unix.OVERLAYFS_SUPER_MAGIC || stat.Type == unix.NFS_SUPER_MAGIC {
		return fmt.Errorf("%s is on overlayfs or NFS, which cannot hold containers' files; set SKIFF_HOME to a folder on a disk", dir)
	}
	return nil
}
