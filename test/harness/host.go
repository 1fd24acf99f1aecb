// Package harness runs real clusters for tests and benchmarks.
//
// Call [Main] from TestMain, or [Enclose] from a main. Either runs the program
// again on a throwaway host with no way out, where [Up] starts clusters. All that
// was started there ends with the program. Both need root.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"skiff/agent/mounts"
	"skiff/internal/enclosure"
)

const (
	// binVariable names a folder with the programs that make test built.
	binVariable = "SKIFF_TEST_BIN"
	// workVariable is set on the throwaway host only.
	workVariable = "SKIFF_TEST_WORK"
)

// Main runs the tests on a throwaway host.
func Main(m *testing.M) {
	Enclose()
	os.Exit(m.Run())
}

// Enclose returns on a throwaway host, and in the original process never does.
func Enclose() {
	if os.Getenv(workVariable) != "" {
		return
	}
	err := runEnclosed()
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // joined with another error, it must be shown
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// WorkDir is a folder that goes with the throwaway host.
func WorkDir() string { return os.Getenv(workVariable) }

// Program is the path of skiff or hello, built from this tree.
func Program(name string) string { return filepath.Join(os.Getenv(binVariable), name) }

func runEnclosed() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("clusters need root; make test uses sudo for that")
	}
	// On a disk, where /tmp may not be: fsync is part of what is tested and measured.
	work, err := os.MkdirTemp("/var/tmp", "skiff-test-")
	if err != nil {
		return err
	}
	groups, err := enclosure.PlanGroups("skiff-test-" + strconv.Itoa(os.Getpid()))
	defer func() {
		if failure := errors.Join(groups.Remove(), mounts.Remove(work)); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(work, 0o755), os.Setenv(workVariable, work), build(work)); err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err := groups.Create(); err != nil {
		return err
	}
	return enclosure.Enter(groups, "test-host", nil, func(inside *enclosure.Inside) error { return runAgain(inside, stop) })
}

func build(work string) error {
	if os.Getenv(binVariable) != "" {
		return nil
	}
	compiler := exec.Command("go", "build", "-ldflags", "-s -w", "-o", work+"/bin/", "skiff", "skiff/examples/hello")
	compiler.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return os.Setenv(binVariable, work+"/bin")
}

func runAgain(inside *enclosure.Inside, stop <-chan os.Signal) error {
	self, err := os.Executable()
	if err = errors.Join(err, inside.SetResolvConf([]byte("nameserver 127.0.0.1\n"))); err != nil {
		return err
	}
	// The exit keeps the shell from handing over its place as the first process.
	first := inside.Shell(`"$@"; exit`, append([]string{self}, os.Args[1:]...)...)
	first.Stdin, first.Stdout, first.Stderr = os.Stdin, os.Stdout, os.Stderr
	first.SysProcAttr.Pdeathsig = syscall.SIGKILL
	first.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin", "SUDO_UID=", "HTTP_PROXY=", "HTTPS_PROXY=", "http_proxy=", "https_proxy=")
	if err := first.Start(); err != nil {
		return err
	}
	go func() {
		<-stop
		_ = first.Process.Kill()
	}()
	return first.Wait()
}
