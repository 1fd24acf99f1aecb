package persistent

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/mounts"
)

// serverTimeout ends an attempt to mount from a server that does not answer.
const serverTimeout = 2 * time.Minute

// plain fails for text that a helper could take for more than one word, or for an option.
func plain(what, text, punctuation string) error {
	odd := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(punctuation, r)
	}
	if text == "" || text[0] == '-' || strings.ContainsFunc(text, odd) {
		return fmt.Errorf("%s %q may hold only letters, digits and %s, and may not begin with -", what, text, punctuation)
	}
	return nil
}

func (p Pod) mountRemote(ctx context.Context, e entry, from string, options []string) error {
	if e.ReadOnly {
		options = append(options, "ro")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, serverTimeout, fmt.Errorf("no answer from %s in %s", from, serverTimeout))
	defer cancel()
	return p.Helpers.Mount(ctx, string(e.Kind), from, e.Path, options)
}

func (p Pod) mountNFS(ctx context.Context, e entry, s source) error {
	server := s.Spec.NFS.Server
	if err := cmp.Or(plain("the server", server, ".-_:[]%"), mounts.Need("mount.nfs", "nfs-common")); err != nil {
		return err
	}
	if address, err := netip.ParseAddr(server); err == nil && address.Is6() {
		server = "[" + server + "]"
	}
	return p.mountRemote(ctx, e, server+":"+s.Spec.NFS.Path, s.options())
}

func (p Pod) mountGlusterFS(ctx context.Context, e entry, s source) error {
	from, options := s.Spec.Glusterfs, s.options()
	// mount.glusterfs is a shell script that splits and expands what it is given.
	err := plain("the path", from.Path, "._-/")
	for _, option := range options {
		err = cmp.Or(err, plain("the mount option", option, "._-/=:,"))
	}
	if err = cmp.Or(err, mounts.Need("mount.glusterfs", "glusterfs-client")); err != nil {
		return err
	}
	servers, err := p.glusterServers(ctx, ptr.Deref(from.EndpointsNamespace, s.pod.Namespace), from.EndpointsName)
	if err != nil {
		return err
	}
	log := filepath.Join(p.Dirs.Kubelet, "pods", e.PodUID, "glusterfs."+e.Label+".log")
	defaults := []string{"log-file=" + log, "log-level=ERROR"}
	if len(servers) > 1 {
		defaults = append(defaults, "backup-volfile-servers="+strings.Join(servers[1:], ":"))
	}
	given := "," + strings.Join(options, ",")
	defaults = slices.DeleteFunc(defaults, func(option string) bool { return strings.Contains(given, ","+option[:strings.Index(option, "=")+1]) })
	if err := mounts.Remove(log); err != nil {
		return err
	}
	if err = p.mountRemote(ctx, e, servers[0]+":"+from.Path, append(options, defaults...)); err != nil {
		text, _ := os.ReadFile(log) // the helper itself says only to look there
		return fmt.Errorf("%w; its log ends: %s", err, mounts.LastLines(string(text)))
	}
	// The helper takes these without a word, and drops them.
	return p.setFlags(ctx, e.Path, slices.DeleteFunc([]string{"noexec", "nosuid", "nodev", "noatime", "nodiratime"}, func(flag string) bool { return !s.hasOption(flag) }))
}

// glusterServers lists the addresses of an Endpoints object, in a new order each time.
func (m *Manager) glusterServers(ctx context.Context, namespace, name string) (servers []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	endpoints, err := m.Client.CoreV1().Endpoints(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("find the servers: %w", err)
	}
	for _, subset := range endpoints.Subsets {
		for _, address := range subset.Addresses {
			if !slices.Contains(servers, address.IP) {
				servers = append(servers, address.IP)
			}
		}
	}
	if len(servers) == 0 {
		return nil, fmt.Errorf("the Endpoints %s/%s have no address", namespace, name)
	}
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	return servers, nil
}
