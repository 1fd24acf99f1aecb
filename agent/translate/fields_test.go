package translate

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// A field with no mark is honoured or reported by the agent, and a pod test must
// use it. The fields inside it must be listed too. Marks say otherwise:
const (
	refused  = '!' // the pod does not run, and is told why
	warned   = '?' // it can mean nothing here, which an event says
	others   = '^' // the scheduler, admission or a controller acts on it or writes it
	moot     = '~' // by its own definition it applies only to something that is refused or warned of
	alpha    = '-' // the master drops it, as Kubernetes does by default
	allMarks = "!?^~-"
)

const containerFields = `name image command args workingDir ports envFrom env resources resizePolicy restartPolicy restartPolicyRules
	volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy
	imagePullPolicy securityContext stdin stdinOnce tty`

var specFields = map[string]string{
	"PodSpec": `volumes initContainers containers ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds
		dnsPolicy nodeSelector serviceAccountName ^serviceAccount ^automountServiceAccountToken nodeName hostNetwork hostPID hostIPC
		shareProcessNamespace securityContext imagePullSecrets hostname subdomain ^affinity ^schedulerName ^tolerations hostAliases
		priorityClassName ^priority dnsConfig readinessGates runtimeClassName enableServiceLinks ^preemptionPolicy overhead
		^topologySpreadConstraints setHostnameAsFQDN os hostUsers ^schedulingGates !resourceClaims resources hostnameOverride
		-schedulingGroup -evictionResponders`,
	"PodSecurityContext": `?seLinuxOptions ?windowsOptions runAsUser runAsGroup runAsNonRoot supplementalGroups supplementalGroupsPolicy
		fsGroup sysctls fsGroupChangePolicy seccompProfile appArmorProfile ~seLinuxChangePolicy`,
	"Sysctl": "name value", "HostAlias": "ip hostnames", "PodDNSConfig": "nameservers searches options", "PodDNSConfigOption": "name value",
	"PodReadinessGate": "conditionType", "PodOS": "name", "LocalObjectReference": "name",

	"Container": containerFields, "EphemeralContainerCommon": containerFields, "EphemeralContainer": "targetContainerName",
	"ContainerPort":        "name hostPort containerPort protocol hostIP",
	"ResourceRequirements": "limits requests !claims", "ContainerResizePolicy": "resourceName restartPolicy",
	"ContainerRestartRule": "action exitCodes", "ContainerRestartRuleOnExitCodes": "operator values",
	"VolumeMount": "name readOnly recursiveReadOnly mountPath subPath mountPropagation subPathExpr bindMountOptions",
	"SecurityContext": `capabilities privileged ?seLinuxOptions ?windowsOptions runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem
		allowPrivilegeEscalation procMount seccompProfile appArmorProfile`,
	"Capabilities": "add drop", "SeccompProfile": "type localhostProfile", "AppArmorProfile": "type localhostProfile",

	"EnvFromSource": "prefix configMapRef secretRef", "ConfigMapEnvSource": "optional", "SecretEnvSource": "optional",
	"EnvVar": "name value valueFrom", "EnvVarSource": "fieldRef resourceFieldRef configMapKeyRef secretKeyRef fileKeyRef",
	"ObjectFieldSelector": "apiVersion fieldPath", "ResourceFieldSelector": "containerName resource divisor",
	"ConfigMapKeySelector": "key optional", "SecretKeySelector": "key optional", "FileKeySelector": "volumeName path key optional",

	"Probe":        "initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold terminationGracePeriodSeconds",
	"ProbeHandler": "exec httpGet tcpSocket grpc", "ExecAction": "command", "TCPSocketAction": "port host", "GRPCAction": "port service mode",
	"HTTPGetAction": "path port host scheme httpHeaders protocol", "HTTPHeader": "name value",
	"Lifecycle": "postStart preStop stopSignal", "LifecycleHandler": "exec httpGet tcpSocket sleep", "SleepAction": "seconds",

	"Volume": "name",
	"VolumeSource": `hostPath emptyDir secret configMap downwardAPI projected image persistentVolumeClaim ephemeral csi nfs !iscsi !fc
		!flexVolume !gitRepo !gcePersistentDisk !awsElasticBlockStore glusterfs !rbd !cinder !cephfs !flocker !azureFile !azureDisk
		!vsphereVolume !quobyte !photonPersistentDisk !portworxVolume !scaleIO !storageos`,
	"PersistentVolumeClaimVolumeSource": "claimName readOnly", "EphemeralVolumeSource": "^volumeClaimTemplate", "VolumeDevice": "name devicePath",
	"CSIVolumeSource": "driver readOnly fsType volumeAttributes nodePublishSecretRef",
	"NFSVolumeSource": "server path readOnly", "GlusterfsVolumeSource": "endpoints path readOnly",
	"HostPathVolumeSource": "path type", "EmptyDirVolumeSource": "medium sizeLimit mode", "ImageVolumeSource": "reference pullPolicy",
	"SecretVolumeSource": "secretName items defaultMode optional defaultUser", "ConfigMapVolumeSource": "items defaultMode optional defaultUser",
	"DownwardAPIVolumeSource": "items defaultMode defaultUser", "ProjectedVolumeSource": "sources defaultMode defaultUser",
	"KeyToPath": "key path mode user", "DownwardAPIVolumeFile": "path fieldRef resourceFieldRef mode user",
	"VolumeProjection": "secret downwardAPI configMap serviceAccountToken !clusterTrustBundle !podCertificate",
	"SecretProjection": "items optional", "ConfigMapProjection": "items optional", "DownwardAPIProjection": "items",
	"ServiceAccountTokenProjection": "audience expirationSeconds path user",
}

// Kubernetes leaves lastProbeTime, signal and resize empty too, and they count as moot.
var statusFields = map[string]string{
	"PodStatus": `observedGeneration phase conditions message reason ^nominatedNodeName hostIP hostIPs podIP podIPs startTime
		initContainerStatuses containerStatuses qosClass ephemeralContainerStatuses ~resize allocatedResources resources
		~resourceClaimStatuses ~extendedResourceClaimStatus ~nodeAllocatableResourceClaimStatuses ~volumeHealth`,
	"PodCondition": "type observedGeneration status ~lastProbeTime lastTransitionTime reason message", "HostIP": "ip", "PodIP": "ip",
	"ContainerStatus": `name state lastState ready restartCount image imageID containerID started allocatedResources resources
		volumeMounts user allocatedResourcesStatus stopSignal`,
	"ContainerState": "waiting running terminated", "ContainerStateWaiting": "reason message", "ContainerStateRunning": "startedAt",
	"ContainerStateTerminated": "exitCode ~signal reason message startedAt finishedAt containerID",
	"ResourceRequirements":     "limits requests ~claims",
	"VolumeMountStatus":        "name mountPath readOnly recursiveReadOnly volumeStatus", "VolumeStatus": "image", "ImageVolumeStatus": "imageRef",
	"ContainerUser": "linux", "LinuxContainerUser": "uid gid supplementalGroups",
	"ResourceStatus": "name resources", "ResourceHealth": "resourceID health ~message",
}

// apiField is a field with the indexes that lead to it from the root.
type apiField struct {
	reflect.StructField
	owner, json string
	mark        byte
	route       []int
}

// listed walks the API's types from root, and fails on a field that the table lacks or has to spare.
func listed(t *testing.T, root reflect.Type, table map[string]string) (all []apiField) {
	seen := map[string]bool{}
	var walk func(kind reflect.Type, route []int)
	walk = func(kind reflect.Type, route []int) {
		for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
			kind = kind.Elem()
		}
		if kind.Kind() != reflect.Struct || kind.PkgPath() != root.PkgPath() || seen[kind.Name()] {
			return
		}
		seen[kind.Name()] = true
		words := strings.Fields(table[kind.Name()])
		for field := range kind.Fields() {
			f := apiField{StructField: field, owner: kind.Name(), route: slices.Concat(route, field.Index)}
			f.json, _, _ = strings.Cut(field.Tag.Get("json"), ",")
			if i := slices.IndexFunc(words, func(word string) bool { return strings.TrimLeft(word, allMarks) == f.json }); i >= 0 {
				if words[i] != f.json {
					f.mark = words[i][0]
				}
				all, words = append(all, f), slices.Delete(words, i, i+1)
			} else if !field.Anonymous {
				t.Errorf("%s.%s is new: honour or refuse it, and list it here", f.owner, f.json)
				continue
			}
			if f.mark == 0 {
				walk(field.Type, f.route)
			}
		}
		if len(words) > 0 {
			t.Errorf("%s has no %v", kind.Name(), words)
		}
	}
	walk(root, nil)
	return all
}

// fill sets the field at the end of the route, and all inside it, to something.
func fill(value reflect.Value, route []int) {
	switch value.Kind() {
	case reflect.Pointer:
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		fill(value.Elem(), route)
	case reflect.Slice:
		if value.Len() == 0 {
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		}
		fill(value.Index(0), route)
	case reflect.Struct:
		if len(route) > 0 {
			fill(value.Field(route[0]), route[1:])
			return
		}
		for field, inner := range value.Fields() {
			if field.IsExported() {
				fill(inner, nil)
			}
		}
	case reflect.String:
		value.SetString("set")
	}
}

func podTests(t *testing.T) (text []byte) {
	var paths []string
	for _, subject := range []string{"pod", "mount", "csi"} {
		found, _ := filepath.Glob("../../test/e2e/" + subject + "_*_test.go") // with none, every field is reported
		paths = append(paths, found...)
	}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		text = append(text, source...)
	}
	return text
}

func TestEveryFieldOfASpecIsHonouredOrNamed(t *testing.T) {
	tests := podTests(t)
	for _, field := range listed(t, reflect.TypeFor[corev1.PodSpec](), specFields) {
		pod := podFrom(t, `{volumes: [{name: v}], containers: [{name: main, volumeMounts: [{name: v}]}]}`)
		fill(reflect.ValueOf(&pod.Spec), field.route)
		said := Unsupported(pod)
		for _, late := range pod.Spec.EphemeralContainers {
			said = append(said, UnsupportedIn(pod, (*corev1.Container)(&late.EphemeralContainerCommon))...)
		}
		switch field.mark {
		case 0:
			if !regexp.MustCompile(`\b(` + field.json + `"?|` + field.Name + `): ?`).Match(tests) {
				t.Errorf("no pod test sets %s.%s", field.owner, field.json)
			}
		case warned:
			said = append(said, WithoutEffect(pod)...)
			fallthrough
		case refused:
			if !strings.Contains(strings.Join(said, "; "), field.json) {
				t.Errorf("a pod with %s.%s is told: %s", field.owner, field.json, cmp.Or(strings.Join(said, "; "), "nothing"))
			}
		case others, moot, alpha:
		}
	}
}

func TestEveryFieldOfAStatusIsReported(t *testing.T) {
	tests := podTests(t)
	for _, field := range listed(t, reflect.TypeFor[corev1.PodStatus](), statusFields) {
		if field.mark == 0 && !regexp.MustCompile(`\.`+field.Name+`\b`).Match(tests) {
			t.Errorf("no pod test reads %s.%s", field.owner, field.json)
		}
	}
}
