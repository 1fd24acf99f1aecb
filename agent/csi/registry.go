// Package csi knows the CSI drivers of a node.
//
// Start at [Registry.Run]. A driver, or its registrar, listens on a socket in the kubelet's
// plugins_registry. The registry asks it what it is, and tells the cluster through the Node
// and the CSINode. The driver counts as gone when that socket is.
package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"skiff/agent/inotify"
)

const (
	// settling is how long the drivers of an earlier agent have to answer before they are withdrawn.
	settling = 2 * time.Second
	// deadAfter is when a socket that nobody listens on is taken for a leftover.
	deadAfter                = 30 * time.Second
	firstRetry, longestRetry = 100 * time.Millisecond, 30 * time.Second
)

// Registry is safe for concurrent use.
type Registry struct {
	// Dir is the kubelet's plugins_registry.
	Dir      string
	Client   kubernetes.Interface
	NodeName string

	// advertising orders the writes to the API.
	advertising sync.Mutex

	mu sync.Mutex
	// plugins are oldest first. While a driver is being upgraded it may have two.
	plugins []*plugin
	settled bool
}

type plugin struct {
	name, endpoint string
	info           *spec.NodeGetInfoResponse
}

// socket tells one file from a later one of the same name.
type socket struct {
	path  string
	inode uint64
	made  unix.Timespec
}

// Endpoint is the socket of a registered driver.
func (r *Registry) Endpoint(driver string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range slices.Backward(r.plugins) {
		if p.name == driver {
			return p.endpoint, nil
		}
	}
	return "", fmt.Errorf("driver name %s not found in the list of registered CSI drivers", driver)
}

// Run takes registrations until ctx ends, and calls onDriver after each.
func (r *Registry) Run(ctx context.Context, onDriver func()) error {
	// Drivers' manifests mount these two as hostPaths that must exist.
	if err := errors.Join(os.MkdirAll(r.Dir, 0o750), os.MkdirAll(filepath.Join(r.Dir, "../plugins"), 0o750), os.MkdirAll(filepath.Join(r.Dir, "../pods"), 0o750)); err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	stop, err := inotify.Watch(r.Dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE, func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	defer time.AfterFunc(settling, func() {
		r.mu.Lock()
		r.settled = true
		r.mu.Unlock()
		persist(ctx, "list the node's CSI drivers", r.advertise)
	}).Stop()
	known := map[socket]context.CancelFunc{}
	for {
		present := r.sockets()
		for s, end := range known {
			if !slices.Contains(present, s) {
				end()
				delete(known, s)
			}
		}
		for _, s := range present {
			if known[s] == nil {
				exists, end := context.WithCancel(ctx)
				known[s] = end
				go r.serve(ctx, exists, s.path, onDriver)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

func (r *Registry) sockets() (found []socket) {
	entries, err := os.ReadDir(r.Dir)
	if err != nil {
		slog.Warn("list plugins' sockets", "error", err)
	}
	for _, entry := range entries {
		var stat unix.Stat_t
		if path := filepath.Join(r.Dir, entry.Name()); entry.Type() == fs.ModeSocket && !strings.HasPrefix(entry.Name(), ".") && unix.Lstat(path, &stat) == nil {
			found = append(found, socket{path, stat.Ino, stat.Mtim})
		}
	}
	return found
}

// serve keeps a socket's plugin registered for as long as it exists.
func (r *Registry) serve(lifetime, exists context.Context, path string, onDriver func()) {
	p := &plugin{}
	registered := false
	persist(exists, "register the plugin at "+path, func(ctx context.Context) (err error) {
		if registered, err = r.register(ctx, path, p); !registered {
			r.forget(p)
		}
		return err
	})
	if registered {
		onDriver()
		r.followLimit(exists, p)
		<-exists.Done()
		r.forget(p)
	}
	if p.info != nil && lifetime.Err() == nil {
		persist(lifetime, "withdraw the CSI driver "+p.name, r.advertise)
	}
}

func (r *Registry) forget(p *plugin) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.plugins = slices.DeleteFunc(r.plugins, func(other *plugin) bool { return other == p })
}

// register fails only if it is worth another try.
func (r *Registry) register(ctx context.Context, path string, p *plugin) (registered bool, err error) {
	conn, err := dial(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	registrar := registration.NewRegistrationClient(conn)
	patience, cancel := context.WithTimeout(ctx, deadAfter)
	defer cancel()
	info, err := registrar.GetInfo(patience, &registration.InfoRequest{}, grpc.WaitForReady(true))
	if status.Code(err) == codes.Unimplemented || err != nil && abandoned(path) {
		slog.Warn("no plugin answers at this socket", "path", path, "error", err)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	refusal := acceptable(info)
	if refusal == nil {
		p.name, p.endpoint = info.Name, cmp.Or(info.Endpoint, path)
		if err := r.describe(ctx, p); err != nil {
			return false, err
		}
		// A registrar that is told of a failure exits, so it is not told that the master is away.
		if err := r.admit(ctx, p); err != nil && !errors.As(err, new(rejection)) {
			return false, err
		} else if refusal = err; err == nil {
			slog.Info("registered a CSI driver", "driver", p.name)
		}
	}
	verdict := &registration.RegistrationStatus{PluginRegistered: refusal == nil}
	if refusal != nil {
		verdict.Error = refusal.Error()
		slog.Warn("refused a plugin", "path", path, "name", info.Name, "error", refusal)
	}
	if _, err := registrar.NotifyRegistrationStatus(ctx, verdict); err != nil && refusal == nil {
		return false, err
	}
	return refusal == nil, nil
}

// abandoned reports whether the process that made a socket has gone.
func abandoned(path string) bool {
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED)
}

func acceptable(info *registration.PluginInfo) error {
	if info.Type != registration.CSIPlugin {
		return fmt.Errorf("this node takes plugins of type %s here, and not %s", registration.CSIPlugin, info.Type)
	}
	if !slices.ContainsFunc(info.SupportedVersions, func(version string) bool { return strings.HasPrefix(strings.TrimPrefix(version, "v"), "1.") }) {
		return fmt.Errorf("this node speaks CSI 1.x, and the driver %q", info.SupportedVersions)
	}
	// The name becomes part of paths.
	if problems := validation.IsDNS1123Subdomain(strings.ToLower(info.Name)); len(problems) > 0 {
		return fmt.Errorf("the driver's name %q is invalid: %s", info.Name, problems[0])
	}
	return nil
}

// describe asks a driver about this node.
func (r *Registry) describe(ctx context.Context, p *plugin) error {
	driver, err := Connect(ctx, p.endpoint)
	if err != nil {
		return err
	}
	defer driver.Close()
	info, err := driver.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	if err != nil {
		return fmt.Errorf("NodeGetInfo: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	p.info = info
	return nil
}

// followLimit keeps the number of volumes current, for a driver that asks for that.
func (r *Registry) followLimit(ctx context.Context, p *plugin) {
	for {
		object, err := r.Client.StorageV1().CSIDrivers().Get(ctx, p.name, metav1.GetOptions{})
		period := longestRetry
		if apierrors.IsNotFound(err) || err == nil && object.Spec.NodeAllocatableUpdatePeriodSeconds == nil {
			return
		} else if err == nil {
			period = time.Duration(min(*object.Spec.NodeAllocatableUpdatePeriodSeconds, 1<<32)) * time.Second
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
		}
		if err = r.describe(ctx, p); err == nil {
			err = r.advertise(ctx)
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot update a CSI driver's limit", "driver", p.name, "error", err)
		}
	}
}

// persist tries until it succeeds or ctx ends.
func persist(ctx context.Context, what string, try func(context.Context) error) {
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		err := try(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		if pause == 16*firstRetry {
			slog.Warn("cannot "+what+"; still trying", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
