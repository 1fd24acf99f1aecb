package containers

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/machine"
)

const appArmorName = "skiff-default"

// appArmorPolicy lets a container do as it likes with its own files and
// processes, but not mount, trace others, or write to the kernel's settings.
// Where the OCI runtime has a profile, a container's processes may carry that too.
const appArmorPolicy = `profile ` + appArmorName + ` flags=(attach_disconnected,mediate_deleted) {
  file, network, unix, capability, umount,
  deny mount,
  signal receive,
  signal send peer={` + appArmorName + `,crun,runc},
  ptrace (readby, tracedby),
  ptrace (read, trace) peer={` + appArmorName + `,crun,runc},
  deny /proc/* w,
  deny /proc/{acpi,bus,driver,fs,irq,scsi,sys}/** w,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /sys/{block,bus,class,dev,devices,kernel,module,power}/** wklx,
  deny /sys/{firmware,kernel/security}/** rwklx,
}
`

var appArmorLoaded atomic.Bool

// LocalAppArmorProfile returns the name of a profile of the node's own, if that is
// what is wanted. It must be loaded: without AppArmor, crun would go on unconfined.
func LocalAppArmorProfile(wanted *runtimeapi.SecurityProfile) (string, error) {
	if wanted.GetProfileType() != runtimeapi.SecurityProfile_Localhost {
		return "", nil
	}
	name := strings.TrimPrefix(wanted.LocalhostRef, "localhost/")
	loaded, _ := os.ReadFile("/sys/kernel/security/apparmor/profiles") // without AppArmor, none is
	if !strings.Contains("\n"+string(loaded), "\n"+name+" (") {
		return "", fmt.Errorf("the AppArmor profile %q is not loaded", name)
	}
	return name, nil
}

// appArmorProfile names the profile of a container, or is empty for none.
func appArmorProfile(security *runtimeapi.LinuxContainerSecurityContext) (string, error) {
	wanted := security.Apparmor
	if wanted.GetProfileType() != runtimeapi.SecurityProfile_RuntimeDefault || security.Privileged || !machine.HasAppArmor() {
		return LocalAppArmorProfile(wanted)
	}
	if !appArmorLoaded.Load() {
		parser := command("apparmor_parser", "--replace", "--skip-cache")
		parser.Stdin = strings.NewReader(appArmorPolicy)
		if output, err := parser.CombinedOutput(); err != nil {
			return "", fmt.Errorf("load the default AppArmor profile: %w: %s", err, strings.TrimSpace(string(output)))
		}
		appArmorLoaded.Store(true)
	}
	return appArmorName, nil
}
