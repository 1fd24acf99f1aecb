package ssh

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"skiff/provision/provider"
)

// beginning comes after whatever a login shell prints of its own.
const beginning = "--- skiff ---"

// session is one login to a machine, which all its commands share. It ends with this process.
type session struct {
	arguments []string
	socket    string
	// asRoot goes before a command that needs root.
	asRoot []string
	// reachedAt is the machine's own address that the login came in on.
	reachedAt string
	// lifeline is the login's standard input.
	lifeline io.Closer
}

func open(ctx context.Context, arguments []string) (*session, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	s := &session{arguments: arguments, socket: filepath.Join(cache, "skiff", rand.Text()[:8])}
	if err := os.MkdirAll(filepath.Dir(s.socket), 0o700); err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	login := s.command(context.WithoutCancel(ctx), []string{"-o", "ControlMaster=yes", "-o", "ClearAllForwardings=yes"}, "sh", "-c", `echo; echo "$0"; id -u; echo "$SSH_CONNECTION"; exec cat`, beginning)
	login.Stderr = &complaint
	output, err := login.StdoutPipe()
	if err == nil {
		s.lifeline, err = login.StdinPipe()
	}
	if err == nil {
		err = login.Start()
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = login.Process.Kill() })()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() == beginning {
			if nextLine(lines) != "0" {
				s.asRoot = []string{"sudo", "-n", "--"}
			}
			if fields := strings.Fields(nextLine(lines)); len(fields) == 4 {
				s.reachedAt = fields[2]
			}
			return s, nil
		}
	}
	_ = login.Wait() // the complaint says more
	return nil, fmt.Errorf("%w: %s", provider.ErrUnreachable, explain(strings.TrimSpace(complaint.String())))
}

func nextLine(lines *bufio.Scanner) string {
	lines.Scan()
	return lines.Text()
}

func explain(complaint string) string {
	switch {
	case strings.Contains(complaint, "IDENTIFICATION HAS CHANGED"):
		return "its host key is not the one in known_hosts; if it was installed anew, remove the old key with ssh-keygen -R"
	case strings.Contains(complaint, "Host key verification failed"):
		return "its host key, or its jump host's, is not in known_hosts; log in once with ssh and compare the fingerprint, or set host-keys: accept-new under ssh"
	case strings.Contains(complaint, "Permission denied"):
		return complaint + "\nSkiff cannot answer prompts; add a key to ssh-agent, or set user and key under ssh"
	}
	return complaint
}

func (s *session) command(ctx context.Context, options []string, words ...string) *exec.Cmd {
	// Of two values for an option, ssh takes the first.
	arguments := slices.Concat(options, []string{"-S", strings.ReplaceAll(s.socket, "%", "%%"), "-o", "ControlMaster=no"}, s.arguments)
	for _, word := range words {
		arguments = append(arguments, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	command := exec.CommandContext(ctx, "ssh", arguments...)
	// Without a terminal, a jump host cannot prompt either.
	command.SysProcAttr, command.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	return command
}

// run runs a shell script as root, and returns what it printed. Its error is the script's complaint.
func (s *session) run(ctx context.Context, input io.Reader, script string, arguments ...string) (output, complaint string, err error) {
	const prelude = `echo; echo "$0"; set -e; umask 022; PATH=$PATH:/usr/sbin:/sbin; `
	command := s.command(ctx, []string{"-o", "ClearAllForwardings=yes"}, slices.Concat(s.asRoot, []string{"sh", "-c", prelude + script, beginning}, arguments)...)
	var printed, complained strings.Builder
	command.Stdin, command.Stdout, command.Stderr = input, &printed, &complained
	err = command.Run()
	_, output, began := strings.Cut(printed.String(), "\n"+beginning+"\n")
	complaint = strings.TrimSpace(complained.String())
	exit, _ := errors.AsType[*exec.ExitError](err)
	switch _, cause, isSkiffs := strings.Cut("\n"+complaint, "\nerror: "); {
	case err == nil:
	case exit != nil && exit.ExitCode() == 255:
		err = fmt.Errorf("%w: the connection was lost: %s", provider.ErrUnreachable, explain(complaint))
	case !began && s.asRoot != nil:
		err = fmt.Errorf("%s\nSkiff needs root there: log in as root, or let this user sudo without a password", complaint)
	case isSkiffs:
		err = errors.New(cause)
	default:
		err = fmt.Errorf("%w: %s", err, complaint)
	}
	return output, complaint, err
}

// dial connects from the machine.
func (s *session) dial(to netip.AddrPort) (net.Conn, error) {
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	near, far := os.NewFile(uintptr(pair[0]), "ssh"), os.NewFile(uintptr(pair[1]), "ssh")
	defer func() { _, _ = near.Close(), far.Close() }()
	relay := s.command(context.Background(), []string{"-W", to.String()})
	relay.Stdin, relay.Stdout = far, far
	if err := relay.Start(); err != nil {
		return nil, err
	}
	go func() { _ = relay.Wait() }()
	conn, err := net.FileConn(near)
	return &forwarded{Conn: conn, to: to}, err
}

// forwarded explains an end that comes before any answer.
type forwarded struct {
	net.Conn
	to       netip.AddrPort
	answered bool
}

func (f *forwarded) Read(into []byte) (int, error) {
	count, err := f.Conn.Read(into)
	if f.answered = f.answered || count > 0; err != nil && !f.answered {
		err = fmt.Errorf("ssh could not forward to %s: either no master runs there, or sshd does not have AllowTcpForwarding", f.to)
	}
	return count, err
}
