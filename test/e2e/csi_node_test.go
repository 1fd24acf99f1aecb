//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"skiff/internal/csinames"
	"skiff/test/harness"
)

// csiSpace is a namespace with a driver of its own. The test plays the driver's controller.
type csiSpace struct {
	podSpace
	driver, data string
}

// newCSISpace takes the driver's CSIDriver spec in YAML. It does not start the driver.
func newCSISpace(s podSpace, settings string) csiSpace {
	s.Helper()
	object := &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: s.namespace + ".example.com"}}
	s.check(yaml.UnmarshalStrict([]byte(settings), &object.Spec))
	_, err := s.client.StorageV1().CSIDrivers().Create(s.Context(), object, metav1.CreateOptions{})
	s.check(err)
	return csiSpace{s, object.Name, s.hostDir()}
}

func (s csiSpace) startDriver(mountGroup string) {
	s.Helper()
	self, err := os.Executable()
	s.check(err)
	s.start("driver", fmt.Sprintf(`
volumes:
- {name: program, hostPath: {path: %q}}
- {name: data, hostPath: {path: %q}}
- {name: dev, hostPath: {path: /dev}}
- {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
- {name: plugins, hostPath: {path: /var/lib/kubelet/plugins, type: Directory}}
- {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
containers:
- command: [/driver]
  env: [{name: %s, value: %s}, {name: MOUNT_GROUP, value: %q}]
  securityContext: {privileged: true}
  volumeMounts:
  - {name: program, mountPath: /driver}
  - {name: data, mountPath: /data}
  - {name: dev, mountPath: /dev}
  - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
  - {name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional}
  - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}`, self, s.data, csiDriverVariable, s.driver, mountGroup))
	s.awaitText("the calls", func() string { return s.readFile(s.data + "/calls") }, "NotifyRegistrationStatus")
}

// calls lists the driver's calls that change something.
func (s csiSpace) calls() string {
	var methods []string
	for line := range strings.Lines(s.readFile(s.data + "/calls")) {
		if method, _, _ := strings.Cut(line, " "); strings.HasSuffix(method, "Volume") {
			methods = append(methods, strings.TrimSuffix(strings.TrimPrefix(method, "Node"), "Volume"))
		}
	}
	return strings.Join(methods, " ")
}

// last fills in the latest request of a method.
func (s csiSpace) last(method string, request proto.Message) {
	s.Helper()
	calls := s.readFile(s.data + "/calls")
	line, _, _ := strings.Cut(calls[strings.LastIndex(calls, "\n"+method+" ")+1:], "\n")
	s.check(protojson.Unmarshal([]byte(strings.TrimPrefix(line, method)), request))
}

func (s csiSpace) fault(name string) (end func()) {
	s.check(os.WriteFile(s.data+"/"+name, nil, 0o644))
	return func() { s.check(os.Remove(s.data + "/" + name)) }
}

func (s csiSpace) attach(handle, metadata string) {
	s.Helper()
	s.eventually(func() error {
		_, err := s.client.StorageV1().VolumeAttachments().Patch(s.Context(), csinames.Attachment(s.driver, handle, podNode), "application/merge-patch+json",
			[]byte(`{"status": {"attached": true, "attachmentMetadata": `+metadata+`}}`), metav1.PatchOptions{}, "status")
		return err
	})
}

func (s csiSpace) attached(handle string) bool {
	_, err := s.client.StorageV1().VolumeAttachments().Get(s.Context(), csinames.Attachment(s.driver, handle, podNode), metav1.GetOptions{})
	return !apierrors.IsNotFound(err)
}

func (s csiSpace) awaitDetached(handle string) {
	s.Helper()
	s.awaitText("whether it is attached", func() string { return strconv.FormatBool(s.attached(handle)) }, "false")
}

func (s csiSpace) inUse() string { return fmt.Sprint(s.node(podNode).Status.VolumesInUse) }

// listing is the driver's entry in the CSINode.
func (s csiSpace) listing() string {
	object, err := s.client.StorageV1().CSINodes().Get(s.Context(), podNode, metav1.GetOptions{})
	s.check(err)
	for _, entry := range object.Spec.Drivers {
		if entry.Name == s.driver {
			return fmt.Sprint(entry.NodeID, entry.TopologyKeys, *entry.Allocatable.Count)
		}
	}
	return "absent"
}

// csiCases are among the cases of TestPods, so they run on other runtimes too.
var csiCases = podCases{
	"csi-inline-volume": func(space podSpace) {
		s := newCSISpace(space, `{volumeLifecycleModes: [Ephemeral], podInfoOnMount: true, fsGroupPolicy: File, tokenRequests: [{audience: vault}]}`)
		s.putSecret("login", "", map[string]string{"password": "inline"})
		pod := s.create("p", `
securityContext: {fsGroup: 3000}
volumes: [{name: v, csi: {driver: `+s.driver+`, fsType: ext4, readOnly: false, volumeAttributes: {size: small}, nodePublishSecretRef: {name: login}}}]
containers: [{volumeMounts: [{name: v, mountPath: /v}]}]`)
		s.awaitEvent("driver name " + s.driver + " not found in the list of registered CSI drivers")
		s.startDriver("")
		s.await("p", harness.PodReady)
		s.equal("the group", s.shell("p", "echo kept >/v/f; stat -c %g /v/f"), "3000\n")

		var got csi.NodePublishVolumeRequest
		s.last("NodePublishVolume", &got)
		told := func(key string) string { return got.VolumeContext["csi.storage.k8s.io/"+key] }
		s.equal("the request",
			fmt.Sprintln(got.VolumeId, got.TargetPath, got.Secrets, got.VolumeContext["size"], told("ephemeral"), told("pod.name"), told("pod.uid"), told("serviceAccount.name")),
			fmt.Sprintf("csi-%x /var/lib/kubelet/pods/%s/volumes/kubernetes.io~csi/v/mount map[password:inline] small true p %[2]s default\n", sha256.Sum256([]byte(pod.UID+"v")), pod.UID))
		var tokens map[string]authenticationv1.TokenRequestStatus
		s.check(json.Unmarshal([]byte(told("serviceAccount.tokens")), &tokens))
		review, err := s.client.AuthenticationV1().TokenReviews().Create(s.Context(),
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: tokens["vault"].Token, Audiences: []string{"vault"}}}, metav1.CreateOptions{})
		s.check(err)
		s.equal("the token's user", review.Status.User.Username, "system:serviceaccount:"+s.namespace+":default")
		s.remove("p")
		s.equal("calls", s.calls(), "Publish Unpublish")
		s.equal("the file", s.readFile(s.data+"/"+got.VolumeId+"/f"), "kept\n")
	},
}

func TestCSI(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	runPodCases(t, c.Config, podCases{
		"registration": func(space podSpace) {
			s := newCSISpace(space, `{nodeAllocatableUpdatePeriodSeconds: 10}`)
			s.startDriver("")
			s.equal("the CSINode's entry", s.listing(), "machine-7["+s.driver+"/rack] 5")
			node := s.node(podNode)
			s.equal("the label and the annotation", node.Labels[s.driver+"/rack"]+" "+node.Annotations["volumes.kubernetes.io/controller-managed-attach-detach"], "r1 true")
			s.contains("the IDs", node.Annotations["csi.volume.kubernetes.io/nodeid"], `"`+s.driver+`":"machine-7"`)
			s.create("inline", `{volumes: [{name: v, csi: {driver: `+s.driver+`}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
			s.awaitEvent(`volume mode "Ephemeral" not supported by driver`)
			s.fault("crowded")
			s.awaitText("the CSINode's entry", s.listing, "] 4")
			s.remove("driver")
			s.awaitText("the CSINode's entry", s.listing, "absent")
		},
		"topology-that-collides": func(space podSpace) {
			s := newCSISpace(space, `{}`)
			c.Kubectl("label", "node", podNode, s.driver+"/rack=other")
			s.startDriver("")
			s.contains("the calls", s.readFile(s.data+"/calls"), "detected topology value collision")
		},
		"attach-stage-publish-expand": func(space podSpace) {
			s := newCSISpace(space, `{}`)
			s.startDriver("")
			s.putSecret("login", "", map[string]string{"password": "never-on-a-disk"})
			secret := `{name: login, namespace: ` + s.namespace + `}`
			volume := s.mountVolume("data", `{mountOptions: [noatime], csi: {driver: `+s.driver+`, volumeHandle: disk, fsType: ext4, volumeAttributes: {tier: fast},
  nodeStageSecretRef: `+secret+`, nodePublishSecretRef: `+secret+`, nodeExpandSecretRef: `+secret+`}}`)
			pod := s.create("one", mountUser("data", "securityContext: {fsGroup: 3000}"))
			s.awaitText("the volumes in use", s.inUse, "kubernetes.io/csi/"+s.driver+"^disk")
			s.equal("calls before the attachment", s.calls(), "")
			s.attach("disk", `{"lun": "4"}`)
			s.await("one", harness.PodReady)
			var stage csi.NodeStageVolumeRequest
			var publish csi.NodePublishVolumeRequest
			s.last("NodeStageVolume", &stage)
			s.last("NodePublishVolume", &publish)
			staging, mount := fmt.Sprintf("/var/lib/kubelet/plugins/kubernetes.io/csi/%s/%x/globalmount", s.driver, sha256.Sum256([]byte("disk"))), stage.VolumeCapability.GetMount()
			s.equal("staging", fmt.Sprintln(stage.StagingTargetPath, stage.PublishContext, stage.VolumeContext, stage.Secrets, mount.FsType, mount.MountFlags, stage.VolumeCapability.AccessMode.Mode),
				staging+" map[lun:4] map[tier:fast] map[password:never-on-a-disk] ext4 [noatime] SINGLE_NODE_WRITER\n")
			s.equal("publishing", fmt.Sprintln(publish.StagingTargetPath, publish.TargetPath, publish.VolumeContext, publish.Secrets),
				fmt.Sprintf("%s /var/lib/kubelet/pods/%s/volumes/kubernetes.io~csi/%s/mount map[tier:fast] map[password:never-on-a-disk]\n", staging, pod.UID, volume.Name))
			s.equal("the group", s.shell("one", "echo kept >/v/f; stat -c %g /v/f"), "3000\n")
			s.equal("files with the secret", c.OnNode(podNode, "sh", "-c", "grep -rlsD skip never-on-a-disk /var/lib/skiff/agent /var/lib/kubelet /var/log; true"), "")
			s.equal("the capacity", fmt.Sprint(s.mountCapacities(podNode)["data"]), "1000")

			mend := s.fault("fail.NodeExpandVolume")
			s.mountGrow("data", "2Gi")
			s.awaitText("the claim", func() string { return c.Kubectl("describe", "pvc", "-n", s.namespace, "data") }, "NodeResizeError")
			mend()
			s.mountAwaitSize("data", "2Gi")
			var expand csi.NodeExpandVolumeRequest
			s.last("NodeExpandVolume", &expand)
			s.equal("expanding", fmt.Sprintln(expand.VolumePath, expand.CapacityRange.RequiredBytes, len(expand.Secrets)), publish.TargetPath+" 2147483648 1\n")

			s.start("two", mountUser("data"))
			s.remove("one")
			s.equal("the other pod's view", s.shell("two", "cat /v/f"), "kept\n")
			// Neither a driver that fails nor one that only says it is done gets the volume detached.
			endSkip, endFailure := s.fault("skip.NodeUnpublishVolume"), s.fault("fail.NodeUnstageVolume")
			s.equal("calls", strings.ReplaceAll(s.calls(), "Expand ", ""), "Stage Publish Publish Unpublish")
			s.check(s.pods().Delete(s.Context(), "two", metav1.DeleteOptions{}))
			s.awaitEvent("the driver has left /var/lib/kubelet/pods/")
			endSkip()
			s.awaitEvent("told to fail")
			if !s.attached("disk") {
				s.Error("a staged volume was detached")
			}
			endFailure()
			s.awaitGone("two")
			s.awaitDetached("disk")
			s.equal("the file", s.readFile(s.data+"/disk/f"), "kept\n")
			s.equal("what is left", c.OnNode(podNode, "ls", "/var/lib/kubelet/plugins/kubernetes.io/csi/"+s.driver), "")
		},
		"raw-block": func(space podSpace) {
			s, loop := newCSISpace(space, `{}`), space.mountLoop(1)
			s.startDriver("")
			volume := s.mountVolume("raw", `{volumeMode: Block, csi: {driver: `+s.driver+`, volumeHandle: raw}}`)
			pod := s.create("p", `{volumes: [{name: v, persistentVolumeClaim: {claimName: raw}}], containers: [{volumeDevices: [{name: v, devicePath: /dev/mine}]}]}`)
			s.attach("raw", `{"device": "`+loop.path+`"}`)
			s.await("p", harness.PodReady)
			s.shell("p", "echo written | dd of=/dev/mine conv=fsync")
			s.equal("the device", s.readFile(loop.image)[:8], "written\n")
			var got csi.NodePublishVolumeRequest
			s.last("NodePublishVolume", &got)
			s.equal("the target", got.TargetPath, fmt.Sprintf("/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/%s/%s", volume.Name, pod.UID))
			s.remove("p")
			s.equal("calls", s.calls(), "Stage Publish Unpublish Unstage")
		},
		"driver-that-mounts-for-the-group": func(space podSpace) {
			s := newCSISpace(space, `{attachRequired: false, fsGroupPolicy: File}`)
			s.startDriver("yes")
			s.mountVolume("data", `{accessModes: [ReadWriteOncePod], csi: {driver: `+s.driver+`, volumeHandle: disk}}`)
			s.start("p", mountUser("data", "securityContext: {fsGroup: 3000}"))
			var got csi.NodePublishVolumeRequest
			s.last("NodePublishVolume", &got)
			s.equal("the capability", fmt.Sprint(got.VolumeCapability.GetMount().VolumeMountGroup, " ", got.VolumeCapability.AccessMode.Mode), "3000 SINGLE_NODE_SINGLE_WRITER")
			s.equal("the group, which is the driver's to set", s.shell("p", "stat -c %g /v"), "0\n")
			s.remove("p")
			s.equal("calls", s.calls(), "Publish Unpublish")
		},
		"hung-and-failing-driver": func(space podSpace) {
			s := newCSISpace(space, `{attachRequired: false, fsGroupPolicy: None}`)
			s.startDriver("")
			for _, name := range []string{"first", "second"} {
				s.mountVolume(name, `csi: {driver: `+s.driver+`, fsType: ext4, volumeHandle: `+name+`}`)
			}
			s.start("first", mountUser("first"))
			end := s.fault("hang.NodeStageVolume")
			s.create("second", mountUser("second"))
			s.awaitText("the calls", s.calls, "Stage Publish Stage")
			s.start("other", mountUser("first", "securityContext: {fsGroup: 3000}"))
			s.equal("the group under the policy None", s.shell("other", "stat -c %g /v"), "0\n")
			end()
			s.await("second", harness.PodReady)
			for _, name := range []string{"first", "second", "other"} {
				s.remove(name)
			}
			s.fault("fail.NodeStageVolume")
			s.create("refused", mountUser("first"))
			s.awaitEvent("MountVolume.MountDevice failed for volume")
			s.remove("driver")
			s.remove("refused")
		},
	})
}

func TestCSIOutlivesTheAgent(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newCSISpace(newPodSpace(t, c.Config), `{requiresRepublish: true, tokenRequests: [{audience: vault}], serviceAccountTokenInSecrets: true}`)
	s.startDriver("")
	for _, name := range []string{"stays", "goes"} {
		s.mountVolume(name, `csi: {driver: `+s.driver+`, volumeHandle: `+name+`}`)
		s.create(name, mountUser(name))
		s.attach(name, `{}`)
		s.await(name, harness.PodReady)
		s.shell(name, "echo kept >/v/f")
	}

	s.check(syscall.Kill(c.Daemon(podNode, "agent"), syscall.SIGSTOP))
	s.check(errors.Join(s.pods().Delete(t.Context(), "goes", *metav1.NewDeleteOptions(0)), os.Truncate(s.data+"/calls", 0)))
	c.Crash(podNode, "agent")
	s.awaitDetached("goes")
	s.contains("calls", s.calls(), "Unpublish", "Unstage")
	s.equal("the volumes in use", s.inUse(), "[kubernetes.io/csi/"+s.driver+"^stays]")
	s.awaitText("the calls", s.calls, "Publish")
	var again csi.NodePublishVolumeRequest
	s.last("NodePublishVolume", &again)
	s.contains("the secrets of a second publishing", again.VolumeId+" "+fmt.Sprint(again.Secrets), `stays map[csi.storage.k8s.io/serviceAccount.tokens:{"vault":{"token":"`)

	s.check(os.Truncate(s.data+"/calls", 0))
	c.Skiff("down")
	s.equal("calls during down", s.calls(), "Unpublish Unstage")
	c.Up()
	s.await("stays", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.equal("the file after down and up", s.shell("stays", "cat /v/f"), "kept\n")

	// The power fails while the driver has yet to let go of a pod that is gone.
	s.create("goes", mountUser("goes"))
	s.attach("goes", `{}`)
	s.await("goes", harness.PodReady)
	mend := s.fault("fail.NodeUnpublishVolume")
	s.check(s.pods().Delete(t.Context(), "goes", *metav1.NewDeleteOptions(0)))
	s.check(syscall.Kill(slices.Min(slices.Collect(maps.Keys(c.NodeProcesses(podNode)))), syscall.SIGKILL))
	c.Skiff("down")
	mend()
	s.check(os.Truncate(s.data+"/calls", 0))
	c.Up()
	s.awaitDetached("goes")
	s.contains("calls after the power cut", s.calls(), "Unpublish", "Unstage")
	s.await("stays", func(pod *corev1.Pod) bool { return podRestarted(2)(pod) && harness.PodReady(pod) })
	s.equal("the file after the power cut", s.shell("stays", "cat /v/f"), "kept\n")

	// A purge may not delete through a mount whose driver will not let go.
	s.fault("fail.NodeUnpublishVolume")
	c.Skiff("down", "--purge", "--yes")
	s.equal("the files after a purge", s.readFile(s.data+"/stays/f")+s.readFile(s.data+"/goes/f"), "kept\nkept\n")
}
