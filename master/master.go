// Package master runs the control plane in one process: etcd, the API server,
// the controllers and the scheduler, around one view of the cluster.
//
// Start at [Run], which brings the parts up in order and stops them in reverse.
package master

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"skiff/internal/datadir"
	"skiff/internal/links"
	"skiff/master/auth"
	"skiff/master/etcd"
	"skiff/master/join"
	"skiff/master/store"
)

const (
	dataFormat = 1
	// drainTime is how long requests in flight get to finish when the master stops.
	drainTime = 2 * time.Second
)

// Run serves until ctx ends, or an address that it has found for itself changes.
func Run(ctx context.Context, config Config) error {
	if err := config.complete(); err != nil {
		return err
	}
	lock, err := datadir.Open(config.DataDir, dataFormat)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	// Listening comes first, so that early clients wait and are not refused.
	listener, listening, err := listen(ctx, config.Listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	if config.at, err = config.locate(listening.Addr()); err != nil {
		slog.Warn("pods will not reach the API", "error", err)
	}
	ctx, moved := context.WithCancelCause(ctx)
	defer moved(nil)
	if listening.Addr().IsUnspecified() {
		go func() {
			if err := config.followAddresses(ctx, listening.Addr()); errors.Is(err, links.ErrMoved) {
				moved(err)
			} else if err != nil {
				slog.Warn("a change of this machine's address will go unnoticed", "error", err)
			}
		}()
	}

	etcdDir := filepath.Join(config.DataDir, "etcd")
	hasStore, err := etcd.Exists(etcdDir)
	if err != nil {
		return err
	}
	secretsKey, err := openSecretsKey(config.DataDir, hasStore)
	if err != nil {
		return err
	}
	var k *keys
	var meanwhile errgroup.Group
	meanwhile.Go(func() (err error) {
		k, err = openKeys(config, listening)
		return err
	})
	member, err := etcd.Start(ctx, etcdDir)
	if err == nil {
		defer member.Close()
	}
	if err = errors.Join(err, meanwhile.Wait()); err == nil {
		err = serve(ctx, &config, member, secretsKey, k, listener, netip.AddrPortFrom(config.at.advertised, listening.Port()))
	}
	if cause := context.Cause(ctx); errors.Is(cause, links.ErrMoved) {
		return cause
	} else if cause != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func listen(ctx context.Context, at string) (net.Listener, netip.AddrPort, error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", at)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("%w; stop the program on that port (ss -ltnp shows it) or change --listen", err)
	}
	if err != nil {
		return nil, netip.AddrPort{}, fmt.Errorf("start API server: %w", err)
	}
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	return listener, address, nil
}

func serve(ctx context.Context, config *Config, member *etcd.Member, secretsKey []byte, k *keys, listener net.Listener, advertised netip.AddrPort) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	view, err := store.Open(ctx, member, secretsKey)
	if err != nil {
		return err
	}
	// The view outlives every writer, since a write waits for it.
	viewing, stopViewing := context.WithCancel(context.WithoutCancel(ctx))
	viewed := make(chan struct{})
	go func() {
		defer close(viewed)
		fail(view.Run(viewing))
	}()
	defer func() {
		stopViewing()
		<-viewed
	}()
	api, controllers, err := assemble(ctx, config, view, member, k, advertised)
	if err != nil {
		return err
	}
	gate := &join.Gate{API: api, Registry: api.Registry, Authority: k.authority, PodRange: config.PodRange, ServiceRange: config.ServiceRange}
	server := newHTTPServer(ctx, gate, k)
	go func() { fail(server.ServeTLS(listener, "", "")) }()
	slog.Info("serving", "address", advertised)
	if config.Ready != nil {
		config.Ready()
	}
	select {
	case <-ctx.Done():
	case <-member.Stopped():
		fail(errors.New("etcd stopped"))
	}
	draining, stopDraining := context.WithTimeout(viewing, drainTime)
	defer stopDraining()
	if server.Shutdown(draining) != nil {
		err = server.Close()
	}
	controllers.Wait()
	return errors.Join(context.Cause(ctx), err)
}

func newHTTPServer(ctx context.Context, api http.Handler, k *keys) *http.Server {
	return &http.Server{
		Handler:     api,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: auth.ConnContext,
		// A certificate is checked with the request, so that a bad one gets a Status.
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{k.serving}, ClientAuth: tls.RequestClientCert, ClientCAs: k.authority.Pool(), MinVersion: tls.VersionTLS12},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, MaxReadFrameSize: 256 << 10},
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
}
