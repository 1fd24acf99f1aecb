// Package podspec holds the rules for a pod's spec, wherever one appears.
//
// Start at [Default], [ValidatePod] and [ValidateTemplate].
package podspec

import (
	_ "crypto/sha256" // the reference parser knows only digests that are linked in
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/volumes"
)

// Default fills in the spec of a template, and drops the fields that
// name objects of alpha APIs, as upstream does while their gates are off.
func Default(spec *corev1.PodSpec) {
	fill.Zero(&spec.DNSPolicy, corev1.DNSClusterFirst)
	fill.Zero(&spec.RestartPolicy, corev1.RestartPolicyAlways)
	fill.Zero(&spec.SchedulerName, corev1.DefaultSchedulerName)
	fill.Nil(&spec.SecurityContext, corev1.PodSecurityContext{})
	fill.Nil(&spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	fill.Zero(&spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	fill.Set(&spec.DeprecatedServiceAccount, spec.ServiceAccountName)
	fill.Resources(spec.Overhead)
	if spec.Resources != nil {
		fill.Resources(spec.Resources.Limits, spec.Resources.Requests)
	}
	fill.Clear(&spec.SchedulingGroup)
	fill.Empty(&spec.EvictionResponders)
	for i := range spec.Volumes {
		volumes.Default(&spec.Volumes[i].VolumeSource)
		if image := spec.Volumes[i].Image; image != nil {
			fill.Zero(&image.PullPolicy, pullPolicy(image.Reference))
		}
	}
	for c := range allContainers(spec) {
		defaultContainer(c.Container)
	}
}

// DefaultPod adds the defaults that a pod gets and a template does not.
func DefaultPod(pod *corev1.Pod) {
	spec := &pod.Spec
	Default(spec)
	fill.Nil(&spec.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	if *spec.TerminationGracePeriodSeconds < 0 {
		spec.TerminationGracePeriodSeconds = new(int64(1))
	}
	for c := range allContainers(spec) {
		if c.list == ephemeralContainers {
			break
		}
		for name, limit := range c.Resources.Limits {
			fill.Key(&c.Resources.Requests, name, limit.DeepCopy())
		}
		for i := 0; spec.HostNetwork && i < len(c.Ports); i++ {
			fill.Zero(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
		}
	}
	if spec.Resources != nil && len(spec.Resources.Limits)+len(spec.Resources.Requests) > 0 {
		defaultPodResources(pod)
	}
}

// defaultPodResources completes the pod's own resources from its containers'.
func defaultPodResources(pod *corev1.Pod) {
	own := pod.Spec.Resources
	for name, limit := range resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{}) {
		if _, requested := own.Requests[name]; check.IsHugePages(name) && !requested {
			fill.Key(&own.Limits, name, limit)
		}
	}
	if len(own.Limits) == 0 {
		return
	}
	for name, request := range resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if name == corev1.ResourceCPU || name == corev1.ResourceMemory {
			fill.Key(&own.Requests, name, request)
		}
	}
	for name, limit := range own.Limits {
		if resourcehelper.IsSupportedPodLevelResource(name) {
			fill.Key(&own.Requests, name, limit.DeepCopy())
		}
	}
}

func defaultContainer(c *corev1.Container) {
	if c.ImagePullPolicy == "" {
		c.ImagePullPolicy = pullPolicy(c.Image)
	}
	fill.Zero(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	fill.Zero(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	fill.Resources(c.Resources.Limits, c.Resources.Requests)
	for i := range c.Ports {
		fill.Zero(&c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for i := range c.Env {
		if from := c.Env[i].ValueFrom; from != nil && from.FieldRef != nil {
			fill.Zero(&from.FieldRef.APIVersion, "v1")
		}
		if from := c.Env[i].ValueFrom; from != nil && from.FileKeyRef != nil {
			fill.Nil(&from.FileKeyRef.Optional, false)
		}
	}
	defaultProbe(c.LivenessProbe)
	defaultProbe(c.ReadinessProbe)
	defaultProbe(c.StartupProbe)
	if hooks := c.Lifecycle; hooks != nil {
		for _, hook := range []*corev1.LifecycleHandler{hooks.PostStart, hooks.PreStop} {
			if hook != nil {
				defaultHTTPGet(hook.HTTPGet)
			}
		}
	}
}

func defaultProbe(probe *corev1.Probe) {
	if probe == nil {
		return
	}
	fill.Zero(&probe.TimeoutSeconds, 1)
	fill.Zero(&probe.PeriodSeconds, 10)
	fill.Zero(&probe.SuccessThreshold, 1)
	fill.Zero(&probe.FailureThreshold, 3)
	defaultHTTPGet(probe.HTTPGet)
	if probe.GRPC != nil {
		fill.Nil(&probe.GRPC.Service, "")
	}
}

func defaultHTTPGet(get *corev1.HTTPGetAction) {
	if get != nil {
		fill.Zero(&get.Path, "/")
		fill.Zero(&get.Scheme, corev1.URISchemeHTTP)
	}
}

// pullPolicy is Always for a well-formed reference that means the tag latest.
func pullPolicy(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || !hasTag && !hasDigest {
		if _, err := reference.ParseNormalizedNamed(image); err == nil {
			return corev1.PullAlways
		}
	}
	return corev1.PullIfNotPresent
}
