// Package devices hands out GPUs and the like, through the kubelet's
// device-plugin API.
//
// Plugins register on a socket that [Manager.Run] serves, and report their
// devices. [Manager.Claim] gives a container its own, which it keeps through
// restarts of itself, the plugin and the agent.
package devices

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// Manager is safe for concurrent use.
type Manager struct {
	socketDir, ledgerPath string
	onChange              func(capacity, allocatable corev1.ResourceList)

	// claiming orders changes to the ledger, and is held while a plugin is asked.
	claiming sync.Mutex

	mu      sync.Mutex
	plugins map[corev1.ResourceName]*plugin
	ledger  ledger
}

type plugin struct {
	pluginapi.DevicePluginClient
	options *pluginapi.DevicePluginOptions
	stop    context.CancelFunc
	devices []*pluginapi.Device
}

// Open returns a manager that knows what earlier runs handed out. It calls
// onChange with all that plugins offer, whenever that changes.
func Open(socketDir, ledgerPath string, onChange func(capacity, allocatable corev1.ResourceList)) (*Manager, error) {
	m := &Manager{socketDir: socketDir, ledgerPath: ledgerPath, onChange: onChange, plugins: map[corev1.ResourceName]*plugin{}}
	if err := m.load(); err != nil {
		return nil, fmt.Errorf("read %s: %w", ledgerPath, err)
	}
	m.announce()
	return m, nil
}

// Run takes registrations until ctx ends. It calls onNews when a claim that failed may now succeed.
func (m *Manager) Run(ctx context.Context, onNews func()) error {
	err := os.MkdirAll(m.socketDir, 0o750)
	// A plugin registers again when it sees that its socket is gone.
	entries, listErr := os.ReadDir(m.socketDir)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket {
			err = errors.Join(err, os.Remove(filepath.Join(m.socketDir, entry.Name())))
		}
	}
	listener, listenErr := net.Listen("unix", filepath.Join(m.socketDir, filepath.Base(pluginapi.KubeletSocket)))
	if err := errors.Join(err, listErr, listenErr); err != nil {
		return fmt.Errorf("serve device plugins: %w", err)
	}
	server := grpc.NewServer()
	pluginapi.RegisterRegistrationServer(server, registrar{manager: m, lifetime: ctx, onNews: onNews})
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

type registrar struct {
	pluginapi.UnimplementedRegistrationServer
	manager  *Manager
	lifetime context.Context
	onNews   func()
}

// Register implements [pluginapi.RegistrationServer].
func (r registrar) Register(ctx context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	name := request.ResourceName
	switch {
	case request.Version != pluginapi.Version:
		return nil, fmt.Errorf("version %q is not served; use %s", request.Version, pluginapi.Version)
	case !strings.Contains(name, "/") || strings.Contains(name, corev1.ResourceDefaultNamespacePrefix) || len(validation.IsQualifiedName(name)) > 0:
		return nil, fmt.Errorf("%q is not the name of an extended resource, such as example.com/gpu", name)
	case !filepath.IsLocal(request.Endpoint):
		return nil, fmt.Errorf("endpoint %q is not in %s", request.Endpoint, r.manager.socketDir)
	}
	conn, err := grpc.NewClient("unix://"+filepath.Join(r.manager.socketDir, request.Endpoint), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	p := &plugin{DevicePluginClient: pluginapi.NewDevicePluginClient(conn)}
	if p.options, err = p.GetDevicePluginOptions(ctx, &pluginapi.Empty{}, grpc.WaitForReady(true)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	ctx, p.stop = context.WithCancel(r.lifetime)
	if err := r.manager.add(corev1.ResourceName(name), p); err != nil {
		p.stop()
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		if err := errors.Join(r.manager.follow(ctx, p, r.onNews), conn.Close()); ctx.Err() == nil {
			slog.Warn("lost a device plugin", "resource", name, "error", err)
		}
		p.stop()
	}()
	return &pluginapi.Empty{}, nil
}

// follow keeps a plugin's devices current. Once it is gone, it offers none.
func (m *Manager) follow(ctx context.Context, p *plugin, onNews func()) error {
	stream, err := p.ListAndWatch(ctx, &pluginapi.Empty{})
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		list, err = stream.Recv()
		m.mu.Lock()
		p.devices = list.GetDevices()
		m.mu.Unlock()
		m.announce()
		onNews()
	}
	return err
}

func (m *Manager) announce() {
	m.mu.Lock()
	defer m.mu.Unlock()
	capacity, allocatable := corev1.ResourceList{}, corev1.ResourceList{}
	for _, name := range m.ledger.Resources {
		var all int
		if p := m.plugins[name]; p != nil {
			all = len(p.devices)
		}
		capacity[name] = *resource.NewQuantity(int64(all), resource.DecimalSI)
		allocatable[name] = *resource.NewQuantity(int64(len(m.healthy(name))), resource.DecimalSI)
	}
	m.onChange(capacity, allocatable)
}

// healthy lists a resource's usable devices. The caller holds mu.
func (m *Manager) healthy(name corev1.ResourceName) (ids []string) {
	if p := m.plugins[name]; p != nil {
		for _, device := range p.devices {
			if device.Health == pluginapi.Healthy {
				ids = append(ids, device.ID)
			}
		}
	}
	return ids
}
