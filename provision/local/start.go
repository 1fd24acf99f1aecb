package local

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"skiff/agent/cni"
	"skiff/internal/enclosure"
	"skiff/provision/provider"
)

//go:embed init.sh
var initScript []byte

const (
	logDir = "/var/log/skiff"
	// A log larger than this is set aside when its machine starts.
	largestLog = 10 << 20
	// Looking costs two system calls, and only while a machine boots.
	readyInterval = 2 * time.Millisecond
)

func (p *Provider) disk(machine provider.Machine) string {
	return filepath.Join(p.dir, "nodes", machine.Name)
}

// onDisk takes a path below /var/lib or /var/log.
func (p *Provider) onDisk(machine provider.Machine, path string) string {
	return filepath.Join(p.disk(machine), strings.TrimPrefix(path, "/var"))
}

// path makes sure that the machine has a disk, and says where a file of it is.
func (p *Provider) path(machine provider.Machine, path string) (string, error) {
	// Images hold set-user-ID programs, which the host's users must not reach.
	return p.onDisk(machine, path), errors.Join(os.MkdirAll(p.disk(machine), 0o700),
		os.MkdirAll(p.onDisk(machine, "/var/lib"), 0o755), os.MkdirAll(p.onDisk(machine, logDir), 0o755))
}

// State implements provider.Provider.
func (p *Provider) State(_ context.Context, machine provider.Machine) provider.State {
	switch found, _ := p.readRecord(machine); {
	case !found.alive():
		return provider.Stopped
	case found.Stopping:
		return provider.Stopping
	}
	return provider.Running
}

// Prepare implements provider.Provider. It lets a shutdown finish.
func (p *Provider) Prepare(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	if p.State(ctx, machine) != provider.Stopping {
		return nil
	}
	return p.end(ctx, machine, longestShutdown)
}

// Start implements provider.Provider.
func (p *Provider) Start(ctx context.Context, cluster provider.Cluster, machine provider.Machine, known provider.State) error {
	// An agent registers only when it starts.
	if running, _ := p.readRecord(machine); running.alive() && !running.Stopping && known != provider.Unregistered {
		return setMirrors(running.inside(registriesFile), cluster.Mirrors)
	}
	files, err := p.files(cluster, machine)
	if err = errors.Join(err, p.end(ctx, machine, longestShutdown), p.enterUnit()); err != nil {
		return err
	}
	groups, err := enclosure.PlanGroups("skiff-" + p.id + "-" + machine.Name)
	if err != nil {
		return err
	}
	if err := p.writeRecord(machine, record{Groups: groups}); err != nil {
		return err
	}
	if err := groups.Create(); err != nil {
		return err
	}
	first, goAhead, namespace, err := p.boot(cluster, machine, files, groups)
	if err != nil {
		return err
	}
	defer func() { _, _ = goAhead.Close(), namespace.Close() }()
	if err := p.plugIn(cluster, machine, namespace); err != nil {
		return fmt.Errorf("connect to the bridge: %w", err)
	}
	pid := first.Process.Pid
	if err := errors.Join(groups.Delegate(), p.writeRecord(machine, record{Groups: groups, PID: pid, Birth: birthOf(pid)})); err != nil {
		return err
	}
	if _, err := io.WriteString(goAhead, "\n"); err != nil {
		return p.failure(machine, "init")
	}
	return nil
}

// boot starts the machine's first process, which waits for a line from goAhead.
func (p *Provider) boot(cluster provider.Cluster, machine provider.Machine, files map[string][]byte, groups enclosure.Groups) (first *exec.Cmd, goAhead io.WriteCloser, namespace netns.NsHandle, err error) {
	self, selfErr := os.Executable()
	logs, err := p.path(machine, logDir)
	if err = errors.Join(err, selfErr); err != nil {
		return nil, nil, 0, err
	}
	daemons := daemonsOf(machine)
	for _, daemon := range daemons {
		path := filepath.Join(logs, daemon+".log")
		if info, statErr := os.Stat(path); statErr == nil && info.Size() > largestLog {
			err = errors.Join(err, os.Rename(path, path+".1"))
		}
	}
	log, logErr := os.Create(filepath.Join(logs, "init.log"))
	if err = errors.Join(err, logErr); err != nil {
		return nil, nil, 0, err
	}
	defer func() { _ = log.Close() }()
	// What this process inherited, such as a pipe that its caller waits on, must not live on.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)

	host, err := enclosure.OpenHost()
	defer func() {
		for _, file := range host {
			_ = file.Close()
		}
	}()
	if err != nil {
		return nil, nil, 0, err
	}
	resolvers, binds := resolvConf(cluster), map[string]string{
		"/var/lib":        p.onDisk(machine, "/var/lib"),
		"/var/log":        p.onDisk(machine, "/var/log"),
		runDir + "/skiff": self,
	}
	err = enclosure.Enter(groups, machine.Name, binds, func(inside *enclosure.Inside) error {
		if cluster.Network == provider.CNINetwork {
			// A plugin's pods write there, and each node's must stay its own.
			if err := errors.Join(inside.Cover(cni.UsualDirs.Programs, "/var/lib/cni/bin"), inside.Cover(cni.UsualDirs.Config, "/var/lib/cni/net.d")); err != nil {
				return err
			}
		}
		err := errors.Join(inside.SetResolvConf(resolvers), os.WriteFile(runDir+"/init", initScript, 0o600), setMirrors(registriesFile, cluster.Mirrors))
		for name, content := range files {
			err = errors.Join(err, os.WriteFile(filepath.Join(runDir, name), content, 0o600))
		}
		if err != nil {
			return err
		}
		first = inside.Shell("umask 022; . "+runDir+"/init", daemons...)
		first.Dir, first.Env, first.Stdout, first.Stderr = "/", environment(cluster.NodeRange), log, log
		first.SysProcAttr.Setsid, first.ExtraFiles = true, host
		if goAhead, err = first.StdinPipe(); err != nil {
			return err
		}
		if namespace, err = netns.Get(); err != nil {
			return err
		}
		return first.Start()
	})
	return first, goAhead, namespace, err
}

// environment passes on only what finds programs and reaches registries.
func environment(nodeRange netip.Prefix) []string {
	direct := strings.Trim(os.Getenv("NO_PROXY")+","+os.Getenv("no_proxy"), ",")
	variables := []string{"NO_PROXY=" + strings.TrimSuffix(nodeRange.String()+","+direct, ",")}
	for _, name := range []string{"PATH", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, set := os.LookupEnv(name); set {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}

// Await implements provider.Provider. It first does what no daemon waits for, while they start.
func (p *Provider) Await(ctx context.Context, cluster provider.Cluster, machines []provider.Machine) error {
	if err := p.firewall().Open(ctx); err != nil {
		return err
	}
	for _, machine := range machines {
		if err := p.await(ctx, machine); err != nil {
			return fmt.Errorf("node %s: %w", machine.Name, err)
		}
	}
	return nil
}

func (p *Provider) await(ctx context.Context, machine provider.Machine) error {
	running, err := p.readRecord(machine)
	if err != nil {
		return err
	}
	for _, daemon := range daemonsOf(machine) {
		marks := running.inside(runDir + "/" + daemon)
		for looks := 1; ; looks++ {
			if _, err := os.Stat(marks + ".ready"); err == nil {
				break
			}
			if exited, err := os.Stat(marks + ".exited"); err == nil && exited.ModTime().After(p.created) {
				return p.failure(machine, daemon)
			}
			if looks%50 == 0 && !running.alive() {
				return p.failure(machine, "init")
			}
			select {
			case <-ctx.Done():
				return fmt.Errorf("the %s is not ready: %w%s", daemon, context.Cause(ctx), p.logTail(machine, daemon))
			case <-time.After(readyInterval):
			}
		}
	}
	return nil
}

func (p *Provider) failure(machine provider.Machine, process string) error {
	return fmt.Errorf("the %s exited%s", process, p.logTail(machine, process))
}

func (p *Provider) logTail(machine provider.Machine, process string) string {
	const shown = 12
	path := p.onDisk(machine, logDir+"/"+process+".log")
	text, _ := os.ReadFile(path)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return fmt.Sprintf("\n%s ends with:\n  %s", path, strings.Join(lines[max(0, len(lines)-shown):], "\n  "))
}
