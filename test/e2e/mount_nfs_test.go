//go:build e2e && guest

package e2e

import (
	"os"
	"testing"

	"skiff/test/harness"
)

// TestNFS needs a kernel with the NFS client and server, which the guest has.
func TestNFS(t *testing.T) {
	c := harness.New(t)
	export := c.Dir + "/export"
	harness.Check(t, os.MkdirAll(export+"/a b", 0o755))
	//nolint:misspell // exportfs is a program
	mountServer(t, `
		mount -t nfsd nfsd /proc/fs/nfsd
		exportfs -o rw,fsid=0,no_root_squash,no_subtree_check "*:$1"
		rpc.mountd --foreground -N 2 -N 3 &
		rpc.nfsd -N 3 --grace-time 10 --lease-time 10 2
		wait`, export)
	c.Up("--nodes", "2")
	c.LoadImages()
	s := newPodSpace(t, c.Config)
	source := `nfs: {server: ` + c.HostAddress() + `, path: "/a b"`
	mountServesTwoPods(s, `{accessModes: [ReadWriteMany], mountOptions: [nfsvers=4.1, hard], `+source+`}}`, source+`, readOnly: true}`, "nfs4", "vers=4.1")

	s.create("astray", `{nodeName: skiff-2, volumes: [{name: v, nfs: {server: `+c.HostAddress()+`, path: /absent}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
	s.awaitEvent(`MountVolume.SetUp failed for volume "v" : mount: exit status 32: `)
	s.remove("astray")
	s.remove("reader")
	s.equal("mounts", c.OnNode("skiff-2", "sh", "-c", "grep kubernetes.io~nfs /proc/mounts; true"), "")

	// The server falls silent.
	s.mountRun("iptables", "-I", "INPUT", "-p", "tcp", "--dport", "2049", "-j", "DROP")
	s.create("late", `{nodeName: skiff-1, volumes: [{name: v, `+source+`}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
	s.awaitEvent("its server, device or driver has not finished")
	if s.mountCapacities("skiff-1")["shared"] == 0 {
		t.Error("the summary lacks the last figures of the hung volume")
	}
	s.remove("late")
	c.Crash("skiff-1", "agent")
	s.output("other", `{nodeName: skiff-1, containers: [{args: ["true"]}]}`)
	c.Skiff("down")
	c.Skiff("down", "--purge", "--yes")
	s.equal("the export after a purge", s.readFile(export+"/a b/f"), "shared\n")
}
