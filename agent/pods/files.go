package pods

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/logs"
	"skiff/agent/network"
	"skiff/agent/translate"
	"skiff/agent/volumes"
)

const (
	maxMessageBytes, maxPodMessageBytes = 4 << 10, 12 << 10
	maxFallbackBytes, maxFallbackLines  = 2 << 10, 80
)

// etcDir holds the files that a pod's containers share in /etc. They can write
// to them, so these are on disk.
func (w *worker) etcDir() string { return filepath.Join(w.Dirs.disk(w.uid), "etc") }

// endingNote tells a later agent that the pod's containers were stopped for good.
func (w *worker) endingNote() string { return filepath.Join(w.Dirs.disk(w.uid), "ending") }

func (w *worker) messagePath(container string, attempt int32) string {
	return filepath.Join(w.Dirs.disk(w.uid), "termination."+container+"."+strconv.Itoa(int(attempt)))
}

func (w *worker) writeEtc(pod *corev1.Pod) error {
	if _, err := os.Stat(w.etcDir()); err == nil {
		return nil
	}
	resolvConf, err := w.Network.ResolvConf()
	if err != nil {
		return err
	}
	nodeHosts, err := os.ReadFile("/etc/hosts")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	hostname, err := translate.KernelHostname(pod, network.ClusterDomain)
	if err != nil {
		return err
	}
	draft := w.etcDir() + ".new"
	err = os.MkdirAll(draft, 0o750)
	for name, text := range map[string]string{
		"hosts":       translate.Hosts(pod, network.ClusterDomain, string(nodeHosts)),
		"resolv.conf": translate.ResolvConf(pod, w.Network.ClusterDNS(), network.ClusterDomain, resolvConf),
		"hostname":    hostname + "\n",
	} {
		err = errors.Join(err, writeWithMode(filepath.Join(draft, name), text, 0o644))
	}
	if err != nil {
		return err
	}
	return os.Rename(draft, w.etcDir())
}

// writeWithMode does not let the agent's umask narrow the mode.
func writeWithMode(path, text string, mode fs.FileMode) error {
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

func findVolume(pod *corev1.Pod, name string) *corev1.Volume {
	// The master has checked that it is there.
	return &pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == name })]
}

// mounts notes in annotations which image each image volume shows.
func (w *worker) mounts(ctx context.Context, pod *corev1.Pod, next start, env translate.Env, annotations map[string]string) ([]*runtimeapi.Mount, error) {
	var all, projected []*runtimeapi.Mount
	for i, wanted := range next.VolumeMounts {
		volume := findVolume(pod, wanted.Name)
		subPath, err := subPathOf(wanted, env)
		readOnly := volumes.Projected(volume) || volume.Image != nil || w.volumes.Persistent.Find(volume).ReadOnly
		mount := translate.Mount(wanted, w.volumes.Path(volume), readOnly, w.runtime.Info())
		if err == nil && volume.Image != nil {
			image, err := w.ensureImage(ctx, pod, next.fieldPath(), volume.Image.Reference, volume.Image.PullPolicy)
			if err != nil {
				return nil, err
			}
			annotations[imageAnnotation+volume.Name] = image.Ref()
			mount.HostPath, mount.Image, mount.ImageSubPath = "", &runtimeapi.ImageSpec{Image: image.ID}, subPath
		} else if err == nil && subPath != "" {
			mount.HostPath, err = w.volumes.SubPath(volume, subPath, next.Name+"."+strconv.Itoa(i))
		} else if volumes.Projected(volume) {
			projected = append(projected, mount)
		}
		if err != nil {
			return nil, refuse(err, "Failed", reasonConfig)
		}
		all = append(all, mount)
	}
	add := func(hostPath, containerPath string, readOnly bool) {
		if !slices.ContainsFunc(all, func(own *runtimeapi.Mount) bool { return filepath.Join("/", own.ContainerPath) == containerPath }) {
			all = append(all, &runtimeapi.Mount{HostPath: hostPath, ContainerPath: containerPath, Readonly: readOnly})
		}
	}
	readOnly := next.SecurityContext != nil && next.SecurityContext.ReadOnlyRootFilesystem != nil && *next.SecurityContext.ReadOnlyRootFilesystem
	for _, name := range []string{"hosts", "hostname", "resolv.conf"} {
		add(filepath.Join(w.etcDir(), name), "/etc/"+name, readOnly)
	}
	var err error
	if next.TerminationMessagePath != "" {
		message := w.messagePath(next.Name, next.attempt)
		add(message, filepath.Join("/", next.TerminationMessagePath), false)
		err = writeWithMode(message, "", 0o666)
	}
	for _, volume := range projected {
		err = errors.Join(err, volumes.MakeMountPoints(volume, all))
	}
	return all, err
}

func subPathOf(mount corev1.VolumeMount, env translate.Env) (string, error) {
	if mount.SubPathExpr == "" {
		return mount.SubPath, nil
	}
	// A variable with no value would hand the container a wider directory than was meant.
	var missing []string
	path := translate.Expand(mount.SubPathExpr, func(name string) (string, bool) {
		if env[name] == "" {
			missing = append(missing, name)
		}
		return env[name], true
	})
	if len(missing) > 0 {
		return "", fmt.Errorf("subPathExpr of volume %q: missing value for %s", mount.Name, strings.Join(missing, ", "))
	}
	return path, nil
}

// readMessages reads, once, what each run that has ended had to say.
func (w *worker) readMessages(s *state) {
	all := members(s.pod)
	for _, m := range all {
		for _, run := range s.runs[m.Name] {
			if _, read := s.messages[run.ID]; !read && run.Exit != nil && run.SandboxID != "" {
				message := w.readMessage(m, run)
				s.messages[run.ID] = strings.ToValidUTF8(lastBytes(message, maxPodMessageBytes/len(all)), "")
			}
		}
	}
}

func (w *worker) readMessage(m member, run cri.Container) string {
	var text strings.Builder
	// What cannot be read is left out: the message is only an aid.
	if file, err := os.Open(w.messagePath(m.Name, run.Attempt)); err == nil {
		_, _ = file.Seek(-maxMessageBytes, io.SeekEnd) // fails for a shorter file
		_, _ = io.CopyN(&text, file, maxMessageBytes)
		_ = file.Close()
	}
	if text.Len() > 0 || run.Exit.Code == 0 || m.TerminationMessagePolicy != corev1.TerminationMessageFallbackToLogsOnError {
		return text.String()
	}
	var end tail
	_ = logs.Read(w.alive, run.LogPath, logs.Options{TailLines: new(int64(maxFallbackLines))}, &end, nil)
	return string(end)
}

// tail keeps the end of what is written to it.
type tail string

func (t *tail) Write(p []byte) (int, error) {
	*t = tail(lastBytes(string(*t)+string(p), maxFallbackBytes))
	return len(p), nil
}

func lastBytes(text string, count int) string { return text[max(len(text)-count, 0):] }
