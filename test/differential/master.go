package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"skiff/master"
)

// startMaster runs a throwaway Skiff master on loopback, until stop is called.
func startMaster(ctx context.Context) (kubeconfig string, stop func() error, err error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	if err := probe.Close(); err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "skiff-differential-")
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		err := master.Run(ctx, master.Config{
			DataDir: dir, Listen: probe.Addr().String(), Ready: func() { close(ready) },
			Disable:          []master.Part{master.Binder},     // it would bind the samples to each other, and add a default class
			AdvertiseAddress: netip.MustParseAddr("192.0.2.1"), // an endpoint cannot be on loopback
		})
		ended <- errors.Join(err, os.RemoveAll(dir))
	}()
	stop = func() error {
		cancel()
		return <-ended
	}
	select {
	case <-ready:
		return filepath.Join(dir, master.AdminKubeconfig), stop, nil
	case err := <-ended:
		cancel()
		return "", nil, fmt.Errorf("start the master: %w", err)
	}
}
