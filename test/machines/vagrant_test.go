//go:build e2e && vagrant

package machines

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

// qemuSettings do without what a throwaway host lacks.
const qemuSettings = `
user = "root"
group = "root"
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
remember_owner = 0
`

// host runs scripts in one folder, with a Vagrant that knows the box "test".
type host struct {
	t   *testing.T
	dir string
}

func (h host) try(script string) (string, error) {
	command := exec.CommandContext(h.t.Context(), "sh", "-ec", script)
	command.Dir = h.dir
	command.Env = append(os.Environ(), "HOME="+h.dir, "SKIFF_HOME="+h.dir+"/skiff", "KUBECONFIG="+h.dir+"/kubeconfig",
		"PATH="+filepath.Dir(harness.Program("skiff"))+":"+os.Getenv("PATH"), "VAGRANT_CHECKPOINT_DISABLE=1", "VAGRANT_DEFAULT_PROVIDER=libvirt")
	return harness.Run(command)
}

func (h host) run(script string) string {
	h.t.Helper()
	output, err := h.try(script)
	harness.Check(h.t, err)
	return strings.TrimSpace(output)
}

// startLibvirt gives the throwaway host a libvirt of its own, which never uses KVM.
func startLibvirt(t *testing.T) host {
	dir, err := os.MkdirTemp(os.Getenv("SKIFF_TEST_WORK"), "vagrant")
	harness.Check(t, err)
	h := host{t, dir}
	for i, path := range []string{"/etc/libvirt", "/var/lib/libvirt", "/var/log/libvirt", "/var/cache/libvirt"} {
		own := fmt.Sprintf("%s/libvirt%d", dir, i)
		harness.Check(t, errors.Join(os.Mkdir(own, 0o755), unix.Mount(own, path, "", unix.MS_BIND, "")))
	}
	harness.Check(t, os.WriteFile("/etc/libvirt/qemu.conf", []byte(qemuSettings), 0o644))
	h.run("[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; mkdir /var/lib/libvirt/images")
	daemon := exec.Command("libvirtd")
	harness.Check(t, daemon.Start())
	t.Cleanup(func() { _, _ = daemon.Process.Signal(unix.SIGTERM), daemon.Wait() })
	harness.Eventually(t, func() error {
		_, err := h.try("virsh --connect qemu:///system list")
		return err
	})
	h.run("vagrant box add --name test " + harness.RootsDir + "/test.box")
	return h
}

func usesPrivateAddresses(t *testing.T, c *cluster, addresses map[string]string) {
	for name, wanted := range addresses {
		if got := c.node(name).Status.Addresses[0]; got != (corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: wanted}) {
			t.Errorf("%s has %v, and should have %s", name, got, wanted)
		}
	}
}

func TestVagrantBehindSkiff(t *testing.T) {
	h := startLibvirt(t)
	h.run("echo 'vagrant: {provider: libvirt, box: test, cpus: 1, memory: 1024}' >cluster.yaml")
	t.Log(h.run("skiff up -f cluster.yaml --provider vagrant --nodes 2 2>&1"))
	c := connect(t, h.run("skiff kubeconfig"))
	usesPrivateAddresses(t, c, map[string]string{"skiff-1": "192.168.56.2", "skiff-2": "192.168.56.3"})
	c.deploy()
	c.works(2)

	t.Log(h.run("skiff down 2>&1"))
	same(t, "after down, the running machines", "", h.run("virsh --connect qemu:///system list --name"))
	t.Log(h.run("skiff up 2>&1"))
	c.works(2)

	h.run("skiff down --purge --yes")
	same(t, "after down --purge, the machines", "", h.run("virsh --connect qemu:///system list --all --name"))
}

func TestVagrantAlone(t *testing.T) {
	h := startLibvirt(t)
	source, err := filepath.Abs(checkout)
	harness.Check(t, err)
	h.run(fmt.Sprintf("mkdir bin vagrant; cp -r '%s/salt' .; cp '%[1]s/vagrant/Vagrantfile' vagrant; cp '%s' bin", source, harness.Program("skiff")))
	const vagrant = "cd vagrant; SKIFF_BOX=test SKIFF_CPUS=1 SKIFF_MEMORY=1024 vagrant "
	output := h.run(vagrant + "up")
	t.Log(output)
	if secret := strings.Split(h.run("cat vagrant/.vagrant/skiff/token"), ".")[1]; strings.Contains(output, secret) {
		t.Error("Vagrant printed the token")
	}
	c := connect(t, h.run(vagrant+"ssh skiff-1 --no-tty -c 'sudo skiff kubeconfig'"))
	usesPrivateAddresses(t, c, map[string]string{"skiff-1": "192.168.56.2", "skiff-2": "192.168.56.3"})
	c.deploy()
	c.works(2)
	h.run(vagrant + "destroy --force")
}
