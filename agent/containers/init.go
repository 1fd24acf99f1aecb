package containers

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/images"
)

const (
	// InitName is no valid name for one of a pod's own containers.
	InitName = "POD"
	initPath = "/pause"
	initUser = 65535
)

// A pod that shares its PID namespace needs a first process that stays, and
// reaps orphans. This program is that process when it is started as initPath.
func init() {
	if os.Args[0] != initPath || os.Getpid() != 1 {
		return
	}
	signal.Ignore() // with SIGCHLD ignored, the kernel does the reaping
	for {
		_ = unix.Pause() // it returns only to report a signal
	}
}

// runInit starts that process, with no files and no privileges: the pod's other
// processes can see it.
func (r *Runtime) runInit(ctx context.Context, box *sandbox) (id string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	c, err := r.run(ctx, NewID(), box, images.Image{}, &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: InitName},
		Command:  []string{initPath},
		Envs:     []*runtimeapi.KeyValue{{Key: "GOMAXPROCS", Value: []byte("1")}},
		Mounts:   []*runtimeapi.Mount{{HostPath: self, ContainerPath: initPath, Readonly: true}},
		Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
			NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
			Capabilities:     &runtimeapi.Capability{DropCapabilities: []string{"ALL"}},
			RunAsUser:        &runtimeapi.Int64Value{Value: initUser},
			RunAsGroup:       &runtimeapi.Int64Value{Value: initUser},
			ReadonlyRootfs:   true,
			NoNewPrivs:       true,
		}},
	})
	if err == nil && c.Exit != nil {
		err = fmt.Errorf("start the pod's first process: %s", c.Exit.Message)
	}
	return c.ID, err
}
