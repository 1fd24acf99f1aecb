package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/enclosure"
	"skiff/test/harness"
)

const (
	probePort = 9000
	// probePatience is in milliseconds. A connection within one machine takes a hundredth of one.
	probePatience = 250
)

// probe makes connections from one pod's network to two others'. It holds both ends
// as plain sockets on one thread, so that only the kernel's work is timed.
type probe struct {
	client   *corev1.Pod
	backends []backend
}

type backend struct {
	pod      *corev1.Pod
	listener int
}

func (c *cluster) newProbe(ctx context.Context) (*probe, error) {
	const app = "probe"
	if _, err := c.timeUntil(ctx, app, 3, harness.PodReady, func() error { return c.deploy(ctx, app, 3) }); err != nil {
		return nil, err
	}
	pods, err := c.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + app})
	if err != nil {
		return nil, err
	}
	p := &probe{client: &pods.Items[0]}
	for _, pod := range pods.Items[1:3] {
		if err := enclosure.OnSpareThread(func() error { return p.listenIn(&pod) }); err != nil {
			p.close()
			return nil, fmt.Errorf("listen in pod %s: %w", pod.Name, err)
		}
	}
	return p, nil
}

func (p *probe) listenIn(pod *corev1.Pod) error {
	if err := enterNetworkOf(pod); err != nil {
		return err
	}
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	p.backends = append(p.backends, backend{pod, listener})
	return errors.Join(unix.Bind(listener, &unix.SockaddrInet4{Port: probePort}), unix.Listen(listener, 16))
}

func (p *probe) becomeClient() error { return enterNetworkOf(p.client) }

func (p *probe) close() {
	for _, backend := range p.backends {
		_ = unix.Close(backend.listener)
	}
}

// enterNetworkOf moves the calling thread. A pod can be Ready just before its program replaces the runtime's.
func enterNetworkOf(pod *corev1.Pod) error {
	for began := time.Now(); time.Since(began) < harness.Patience; time.Sleep(time.Millisecond) {
		for pid := range harness.Processes() {
			environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
			if bytes.Contains(environment, []byte("HOSTNAME="+pod.Name+"\x00")) {
				network, err := netns.GetFromPid(pid)
				if err != nil {
					return err
				}
				return errors.Join(netns.Set(network), network.Close())
			}
		}
	}
	return fmt.Errorf("no process of pod %s is visible", pod.Name)
}

// connect says which backend a connection to the address led to, and how long its handshake took.
func (p *probe) connect(address netip.Addr) (reached int, took time.Duration, err error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, 0, err
	}
	accepted := -1
	// The client ends it with a reset, which leaves no port waiting.
	defer func() { _, _ = unix.Close(socket), unix.Close(accepted) }()
	if err := unix.SetsockoptLinger(socket, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}); err != nil {
		return 0, 0, err
	}
	target, own := &unix.SockaddrInet4{Addr: address.As4(), Port: probePort}, []unix.PollFd{{Fd: int32(socket), Events: unix.POLLOUT}}
	began := time.Now()
	if err = unix.Connect(socket, target); errors.Is(err, unix.EINPROGRESS) {
		_, err = firstReady(own)
	}
	if took = time.Since(began); err == nil && own[0].Revents&unix.POLLERR != 0 {
		err = unix.ECONNREFUSED
	}
	if err != nil {
		return 0, 0, err
	}
	reached, err = firstReady([]unix.PollFd{{Fd: int32(p.backends[0].listener), Events: unix.POLLIN}, {Fd: int32(p.backends[1].listener), Events: unix.POLLIN}})
	if err == nil {
		accepted, _, err = unix.Accept4(p.backends[reached].listener, unix.SOCK_CLOEXEC)
	}
	return reached, took, err
}

func firstReady(sockets []unix.PollFd) (int, error) {
	_, err := unix.Poll(sockets, probePatience)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Poll(sockets, probePatience)
	}
	for i, socket := range sockets {
		if socket.Revents != 0 {
			return i, nil
		}
	}
	return 0, errors.Join(err, os.ErrDeadlineExceeded)
}

// pause is exact where time.Sleep would round up to a millisecond.
func pause(length time.Duration) {
	_ = unix.Nanosleep(new(unix.NsecToTimespec(length.Nanoseconds())), nil)
}
