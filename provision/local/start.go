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

// Path implements provider.Provider.
func (p *Provider) Path(machine provider.Machine, path string) (string, error) {
	// Images hold set-user-ID programs, which the host's users must not reach.
	return p.onDisk(machine, path), errors.Join(os.MkdirAll(p.disk(machine), 0o700),
		os.MkdirAll(p.onDisk(machine, "/var/lib"), 0o755), os.MkdirAll(p.onDisk(machine, logDir), 0o755))
}

// Running implements provider.Provider.
func (p *Provider) Running(machine provider.Machine) bool {
	found, _ := p.readRecord(machine)
	return found.alive() && !found.Stopping
}

// Stopping implements provider.Provider.
func (p *Provider) Stopping(machine provider.Machine) bool {
	found, _ := p.readRecord(machine)
	return found.alive() && found.Stopping
}

// Start implements provider.Provider.
func (p *Provider) Start(ctx context.Context, machine provider.Machine, files provider.Files) error {
	if p.Running(machine) {
		return nil
	}
	if err := errors.Join(p.Stop(ctx, machine), p.enterUnit()); err != nil {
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
	first, goAhead, namespace, err := p.boot(machine, files, groups)
	if err != nil {
		return err
	}
	defer func() { _, _ = goAhead.Close(), namespace.Close() }()
	if err := p.plugIn(machine, namespace); err != nil {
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
func (p *Provider) boot(machine provider.Machine, files provider.Files, groups enclosure.Groups) (first *exec.Cmd, goAhead io.WriteCloser, namespace netns.NsHandle, err error) {
	self, selfErr := os.Executable()
	logs, err := p.Path(machine, logDir)
	if err = errors.Join(err, selfErr); err != nil {
		return nil, nil, 0, err
	}
	var daemons []string
	for _, daemon := range machine.Daemons {
		daemons = append(daemons, string(daemon))
		path := filepath.Join(logs, string(daemon)+".log")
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

	resolvers, binds := resolvConf(resolvConfs), map[string]string{
		"/var/lib":                 p.onDisk(machine, "/var/lib"),
		"/var/log":                 p.onDisk(machine, "/var/log"),
		provider.RunDir + "/skiff": self,
	}
	err = enclosure.Enter(groups, machine.Name, binds, func(inside *enclosure.Inside) error {
		err := errors.Join(inside.SetResolvConf(resolvers), os.WriteFile(provider.RunDir+"/init", initScript, 0o600))
		for name, content := range files {
			err = errors.Join(err, os.WriteFile(filepath.Join(provider.RunDir, name), content, 0o600))
		}
		if err != nil {
			return err
		}
		first = inside.Shell("umask 022; . "+provider.RunDir+"/init", daemons...)
		first.Dir, first.Env, first.Stdout, first.Stderr = "/", environment(machine.Address.Masked()), log, log
		first.SysProcAttr.Setsid = true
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

// Await implements provider.Provider.
func (p *Provider) Await(ctx context.Context, machine provider.Machine) error {
	running, err := p.readRecord(machine)
	if err != nil {
		return err
	}
	for _, daemon := range machine.Daemons {
		marks := running.inside(provider.RunDir + "/" + string(daemon))
		for looks := 1; ; looks++ {
			if _, err := os.Stat(marks + ".ready"); err == nil {
				break
			}
			if exited, err := os.Stat(marks + ".exited"); err == nil && exited.ModTime().After(p.created) {
				return p.failure(machine, string(daemon))
			}
			if looks%50 == 0 && !running.alive() {
				return p.failure(machine, "init")
			}
			select {
			case <-ctx.Done():
				return fmt.Errorf("the %s is not ready: %w%s", daemon, context.Cause(ctx), p.logTail(machine, string(daemon)))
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
