package mounts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Helpers runs the node's programs that check, format and mount.
type Helpers struct {
	// Shelter moves a process out of the agent's control groups. A FUSE client or a
	// format must not end when a service manager stops the agent.
	Shelter func(pid int) error
}

// Need explains which package brings a program that is missing.
func Need(program, debianPackage string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("the node has no program %s; install it there (on Debian and Ubuntu: %s)", program, debianPackage)
	}
	return nil
}

// Run returns what a program printed and its exit code, which is -1 if it had none. Any
// code but 0 is an error. When ctx ends, the program is killed with its children.
func (h Helpers) Run(ctx context.Context, program string, args ...string) (output string, code int, err error) {
	// The shell only holds the program back until it is sheltered. It reads none of the arguments.
	// Without SIGPIPE, the program finishes even if the agent dies.
	command := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `read -r _ && unset NOTIFY_SOCKET && trap '' PIPE && exec "$@"`, "sh", program}, args...)...)
	var printed bytes.Buffer
	command.Dir, command.Stdout, command.Stderr, command.WaitDelay = "/", &printed, &printed, time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	goAhead, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return "", -1, fmt.Errorf("%s: %w", program, err)
	}
	if err = h.Shelter(command.Process.Pid); err == nil {
		_, err = io.WriteString(goAhead, "\n")
	}
	_ = goAhead.Close()
	// A daemon that it leaves behind may keep the output open.
	if failure := command.Wait(); err == nil && !errors.Is(failure, exec.ErrWaitDelay) {
		err = failure
	}
	output = strings.TrimSpace(printed.String())
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", program, err, LastLines(output))
	}
	return output, command.ProcessState.ExitCode(), err
}

// LastLines is the end of a program's output, fit for an event.
func LastLines(output string) string {
	const longest = 600
	return strings.ToValidUTF8(strings.Join(strings.Fields(output[max(len(output)-longest, 0):]), " "), "")
}

// Mount mounts a file system at target with mount(8), which knows the options and each kind's own helper.
func (h Helpers) Mount(ctx context.Context, kind, source, target string, options []string) error {
	args := []string{"--no-mtab", "--types", kind}
	if len(options) > 0 {
		args = append(args, "--options", strings.Join(options, ","))
	}
	output, _, err := h.Run(ctx, "mount", append(args, "--source", source, "--target", target)...)
	if err != nil {
		return err
	}
	// With some options and helpers, a failure has code 0. Pods would then write to the node's own disk.
	if mounted, err := IsMountPoint(target); err != nil || !mounted {
		return errors.Join(err, fmt.Errorf("mount left nothing mounted: %s", LastLines(output)))
	}
	return nil
}
