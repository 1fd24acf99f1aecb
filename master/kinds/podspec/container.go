package podspec

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"skiff/master/kinds/check"
	"skiff/master/kinds/volumes"
)

func (s *subject) containers() {
	s.at.Field(regularContainers).RequireIf(len(s.Containers) == 0, "")
	names, hostPorts := check.Seen[string]{}, check.Seen[string]{}
	for c := range allContainers(s.PodSpec) {
		at := c.in(s.at)
		at.Field("name").RequiredDNSLabel(c.Name)
		if c.Name != "" || c.list == regularContainers {
			names.Once(at.Field("name"), c.Name)
		}
		at.Field("image").NotEmpty(c.Image)
		check.RequiredOneOf(at.Field("terminationMessagePolicy"), c.TerminationMessagePolicy,
			corev1.TerminationMessageFallbackToLogsOnError, corev1.TerminationMessageReadFile)
		check.RequiredOneOf(at.Field("imagePullPolicy"), c.ImagePullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
		if c.list != regularContainers {
			clear(hostPorts) // these do not run side by side
		}
		s.ports(at, c, hostPorts)
		s.environment(at, c.Container)
		s.mounts(at, c.Container)
		s.requirements(at.Field("resources"), &c.Resources, check.At.ContainerResourceName)
		s.resizePolicy(at.Field("resizePolicy"), c.ResizePolicy)
		s.containerSecurity(at.Field("securityContext"), c.SecurityContext)
		if c.list == ephemeralContainers {
			s.ephemeral(at, c)
			continue
		}
		restartsItself := func(rule corev1.ContainerRestartRule) bool {
			return rule.Action != corev1.ContainerRestartRuleActionRestartAllContainers
		}
		if c.isSidecar() && slices.ContainsFunc(c.RestartPolicyRules, restartsItself) {
			at.Field("restartPolicyRules").Forbidden("a sidecar always restarts, so its rules may only restart all containers")
		} else if c.list == regularContainers || c.RestartPolicy != nil {
			restartRules(at, c.Container)
		}
		if c.list == regularContainers || c.isSidecar() {
			s.probesAndHooks(at, c.Container)
			continue
		}
		const detail = "may not be set for init containers without restartPolicy=Always"
		forbidProbesAndHooks(at, c.Container, detail)
		if slices.ContainsFunc(c.ResizePolicy, func(p corev1.ContainerResizePolicy) bool { return p.RestartPolicy == corev1.RestartContainer }) {
			at.Field("resizePolicy").Invalid(c.ResizePolicy, "RestartContainer "+detail)
		}
	}
}

func (s *subject) ephemeral(at check.At, c container) {
	const detail = "cannot be set for an Ephemeral Container"
	target := s.EphemeralContainers[c.index].TargetContainerName
	isTarget := func(other corev1.Container) bool { return other.Name == target }
	if target != "" && !slices.ContainsFunc(s.Containers, isTarget) && !slices.ContainsFunc(s.InitContainers, isTarget) {
		at.Field("targetContainerName").NotFound(target)
	}
	forbidProbesAndHooks(at, c.Container, detail)
	at.Field("ports").ForbidIf(c.Ports != nil, detail)
	at.Field("resources").ForbidIf(c.Resources.Limits != nil || c.Resources.Requests != nil || c.Resources.Claims != nil, detail)
	at.Field("resizePolicy").ForbidIf(c.ResizePolicy != nil, detail)
	at.Field("restartPolicy").ForbidIf(c.RestartPolicy != nil, detail)
	at.Field("restartPolicyRules").ForbidIf(c.RestartPolicyRules != nil, detail)
	for i, mount := range c.VolumeMounts {
		at.Field("volumeMounts").Index(i).Field("subPath").ForbidIf(mount.SubPath != "", detail)
		at.Field("volumeMounts").Index(i).Field("subPathExpr").ForbidIf(mount.SubPathExpr != "", detail)
	}
}

func (s *subject) ports(container check.At, c container, hostPorts check.Seen[string]) {
	names := check.Seen[string]{}
	for i, port := range c.Ports {
		at := container.Field("ports").Index(i)
		if port.Name != "" && at.Field("name").PortName(port.Name) {
			names.Once(at.Field("name"), port.Name)
		}
		if number := at.Field("containerPort"); !number.RequireIf(port.ContainerPort == 0, "") {
			number.Port(port.ContainerPort)
		}
		at.Field("protocol").Protocol(port.Protocol)
		if port.HostPort != 0 {
			at.Field("hostPort").Port(port.HostPort)
			hostPorts.Once(at.Field("hostPort"), fmt.Sprintf("%s/%s/%d", port.HostIP, port.Protocol, port.HostPort))
		}
		if s.HostNetwork && c.list == regularContainers && port.HostPort != port.ContainerPort && (s.isPod || port.HostPort != 0) {
			at.Field("hostPort").Invalid(port.HostPort, "must match `containerPort` when `hostNetwork` is true")
		}
	}
}

func (s *subject) environment(container check.At, c *corev1.Container) {
	for i := range c.Env {
		variable, at := &c.Env[i], container.Field("env").Index(i)
		if name := at.Field("name"); name.NotEmpty(variable.Name) {
			name.Problems(variable.Name, validation.IsRelaxedEnvVarName(variable.Name))
		}
		if variable.ValueFrom != nil {
			s.valueFrom(at.Field("valueFrom"), variable)
		}
	}
	for i, from := range c.EnvFrom {
		at := container.Field("envFrom").Index(i)
		if from.Prefix != "" {
			at.Field("prefix").Problems(from.Prefix, validation.IsRelaxedEnvVarName(from.Prefix))
		}
		// Upstream lets these names end in a dash.
		source := func(field, name string) {
			if at := at.Field(field, "name"); at.NotEmpty(name) {
				at.Problems(name, apivalidation.NameIsDNSSubdomain(name, true))
			}
		}
		if from.ConfigMapRef != nil {
			source("configMapRef", from.ConfigMapRef.Name)
		}
		if from.SecretRef != nil {
			source("secretRef", from.SecretRef.Name)
		}
		if (from.ConfigMapRef == nil) == (from.SecretRef == nil) {
			container.Field("envFrom").Invalid("", "must specify exactly one of `configMapRef` and `secretRef`")
		}
	}
}

func (s *subject) valueFrom(at check.At, variable *corev1.EnvVar) {
	from := variable.ValueFrom
	keyRef := func(at check.At, name, key string) {
		at.Field("name").DNSSubdomain(name)
		if at.Field("key").NotEmpty(key) {
			at.Field("key").DataKey(key)
		}
	}
	if from.FieldRef != nil {
		volumes.ValidateEnvFieldRef(at.Field("fieldRef"), from.FieldRef)
	}
	if from.ResourceFieldRef != nil {
		volumes.ValidateResourceRef(at.Field("resourceFieldRef"), from.ResourceFieldRef)
	}
	if ref := from.ConfigMapKeyRef; ref != nil {
		keyRef(at.Field("configMapKeyRef"), ref.Name, ref.Key)
	}
	if ref := from.SecretKeyRef; ref != nil {
		keyRef(at.Field("secretKeyRef"), ref.Name, ref.Key)
	}
	if ref := from.FileKeyRef; ref != nil {
		s.fileKeyRef(at.Field("fileKeyRef"), ref)
	}
	switch sources := check.Count(from.FieldRef != nil, from.ResourceFieldRef != nil, from.ConfigMapKeyRef != nil, from.SecretKeyRef != nil, from.FileKeyRef != nil); {
	case sources != 1:
		at.Invalid("", "must specify exactly one of `fieldRef`, `resourceFieldRef`, `configMapKeyRef`, `secretKeyRef` and `fileKeyRef`")
	case variable.Value != "":
		at.Invalid("", "may not be specified when `value` is not empty")
	}
}

func (s *subject) fileKeyRef(at check.At, ref *corev1.FileKeySelector) {
	if key := at.Field("key"); key.NotEmpty(ref.Key) {
		key.Problems(ref.Key, validation.IsRelaxedEnvVarName(ref.Key))
	}
	if path := at.Field("path"); path.NotEmpty(ref.Path) {
		path.NoBacksteps(ref.Path)
	}
	name := at.Field("volumeName")
	name.RequiredDNSLabel(ref.VolumeName)
	switch i := slices.IndexFunc(s.Volumes, func(v corev1.Volume) bool { return v.Name == ref.VolumeName }); {
	case i < 0:
		name.NotFound(ref.VolumeName)
	case s.Volumes[i].EmptyDir == nil:
		name.Invalid(ref.VolumeName, "must be an emptyDir volume")
	}
}

func (s *subject) resizePolicy(at check.At, policies []corev1.ContainerResizePolicy) {
	seen := check.Seen[corev1.ResourceName]{}
	for i, policy := range policies {
		seen.Once(at.Index(i), policy.ResourceName)
		check.RequiredOneOf(at, policy.ResourceName, corev1.ResourceCPU, corev1.ResourceMemory)
		check.RequiredOneOf(at, policy.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
		if s.RestartPolicy == corev1.RestartPolicyNever && policy.RestartPolicy != corev1.NotRequired {
			at.Invalid(policy.RestartPolicy, "must be 'NotRequired' when `restartPolicy` is 'Never'")
		}
	}
}

func restartRules(container check.At, c *corev1.Container) {
	if c.RestartPolicy == nil && len(c.RestartPolicyRules) == 0 {
		return
	}
	policy, rules := container.Field("restartPolicy"), container.Field("restartPolicyRules")
	policy.RequireIf(c.RestartPolicy == nil, "must be specified with restartPolicyRules")
	check.OptionalOneOf(policy, c.RestartPolicy, corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	rules.MaxLength(len(c.RestartPolicyRules), 20)
	for i, rule := range c.RestartPolicyRules {
		check.OneOf(rules.Index(i).Field("action"), rule.Action, corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers)
		if codes := rules.Index(i).Field("exitCodes"); !codes.RequireIf(rule.ExitCodes == nil, "") {
			check.OneOf(codes.Field("operator"), rule.ExitCodes.Operator, corev1.ContainerRestartRuleOnExitCodesOpIn, corev1.ContainerRestartRuleOnExitCodesOpNotIn)
			codes.Field("values").MaxLength(len(rule.ExitCodes.Values), 255)
		}
	}
}
