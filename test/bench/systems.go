package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"skiff/test/harness"
)

// level is how much of a cluster a measurement needs.
type level string

const (
	apiOnly      level = "--api-only"
	controlPlane level = "--control-plane"
	oneNode      level = "--node"
)

// system is something that makes clusters. Each is kept in a new, empty folder.
type system interface {
	fmt.Stringer
	// prepare does what the system need not be timed for.
	prepare(dir string) error
	// up returns once the cluster can be used.
	up(dir string, needed level) (kubeconfig string, err error)
	load(dir, archive string) error
	down(dir string) error
}

func call(command *exec.Cmd) error {
	_, err := harness.Run(command)
	return err
}

// driven is a system behind a program that has these four commands.
type driven struct {
	program string
	// proxyMode, if set, is the mode that its kube-proxy is to run in.
	proxyMode string
}

func (d driven) String() string { return cmp.Or(d.proxyMode, filepath.Base(d.program)) }

func (d driven) prepare(dir string) error { return call(exec.Command(d.program, "prepare", dir)) }

func (d driven) up(dir string, needed level) (string, error) {
	args := []string{"up", dir, string(needed)}
	if d.proxyMode != "" {
		args = append(args, "--proxy-mode="+d.proxyMode)
	}
	return filepath.Join(dir, "kubeconfig"), call(exec.Command(d.program, args...))
}

func (d driven) load(dir, archive string) error {
	return call(exec.Command(d.program, "import", dir, archive))
}

func (d driven) down(dir string) error { return call(exec.Command(d.program, "down", dir)) }

// skiff has no level below its master, which always runs its controllers.
type skiff struct{ master *exec.Cmd }

func (*skiff) String() string { return "skiff" }

func (*skiff) prepare(string) error { return nil }

func (*skiff) command(dir string, args ...string) *exec.Cmd {
	command := exec.Command(harness.Program("skiff"), args...)
	command.Env = append(os.Environ(), "SKIFF_HOME="+dir, "KUBECONFIG="+filepath.Join(dir, "kubeconfig"))
	return command
}

func (s *skiff) up(dir string, needed level) (string, error) {
	if needed == oneNode {
		return filepath.Join(dir, "kubeconfig"), call(s.command(dir, "up"))
	}
	s.master = s.command(dir, "master", "--data-dir", dir, "--listen", "127.0.0.1:0")
	log, err := s.master.StderrPipe()
	if err == nil {
		err = s.master.Start()
	}
	if err != nil {
		return "", err
	}
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if said = append(said, lines.Text()); strings.Contains(lines.Text(), "msg=serving") {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return filepath.Join(dir, "admin.kubeconfig"), nil
		}
	}
	return "", fmt.Errorf("the master ended: %s", strings.Join(said, "\n"))
}

func (s *skiff) load(dir, archive string) error {
	return call(s.command(dir, "image", "load", archive))
}

func (s *skiff) down(dir string) error {
	if master := s.master; master != nil {
		s.master = nil
		return errors.Join(master.Process.Signal(syscall.SIGTERM), master.Wait())
	}
	return call(s.command(dir, "down", "--purge", "--yes"))
}
