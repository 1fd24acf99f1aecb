package podspec

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

func forbidProbesAndHooks(at check.At, c *corev1.Container, detail string) {
	hooks := c.Lifecycle
	at.Field("lifecycle").ForbidIf(hooks != nil && (hooks.StopSignal == nil || hooks.PostStart != nil || hooks.PreStop != nil), detail)
	stopSignal(at, c)
	at.Field("livenessProbe").ForbidIf(c.LivenessProbe != nil, detail)
	at.Field("readinessProbe").ForbidIf(c.ReadinessProbe != nil, detail)
	at.Field("startupProbe").ForbidIf(c.StartupProbe != nil, detail)
}

func (s *subject) probesAndHooks(at check.At, c *corev1.Container) {
	if stopSignal(at, c); c.Lifecycle != nil {
		s.hook(at.Field("lifecycle", "postStart"), c.Lifecycle.PostStart)
		s.hook(at.Field("lifecycle", "preStop"), c.Lifecycle.PreStop)
	}
	if c.LivenessProbe != nil {
		probe(at.Field("livenessProbe"), c.LivenessProbe, true)
	}
	if c.ReadinessProbe != nil {
		probe(at.Field("readinessProbe"), c.ReadinessProbe, false)
	}
	if c.StartupProbe != nil {
		probe(at.Field("startupProbe"), c.StartupProbe, true)
	}
}

var signalName = regexp.MustCompile(`^SIG(ABRT|ALRM|BUS|CHLD|CLD|CONT|FPE|HUP|ILL|INT|IO|IOT|KILL|PIPE|POLL|PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS|TERM|TRAP|TSTP|` +
	`TTIN|TTOU|URG|USR1|USR2|VTALRM|WINCH|XCPU|XFSZ|RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`)

func stopSignal(at check.At, c *corev1.Container) {
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil && !signalName.MatchString(string(*c.Lifecycle.StopSignal)) {
		at.Field("lifecycle", "stopSignal").Invalid(*c.Lifecycle.StopSignal, "must be the name of a Linux signal, such as SIGTERM")
	}
}

// probe checks a probe, whose failure either kills the container or only makes it unready.
func probe(at check.At, p *corev1.Probe, kills bool) {
	u := handler(at, p.Exec, p.HTTPGet, p.TCPSocket)
	check.Member(u, "grpc", p.GRPC, func(at check.At, action *corev1.GRPCAction) {
		at.Field("port").Port(action.Port)
		check.OptionalOneOf(at.Field("mode"), action.Mode, corev1.GRPCProbeModePlaintext, corev1.GRPCProbeModeTLS)
	})
	at.RequireIf(u.Empty(), "must specify a handler type")
	check.AtLeast(at.Field("initialDelaySeconds"), p.InitialDelaySeconds, 0)
	check.AtLeast(at.Field("timeoutSeconds"), p.TimeoutSeconds, 0)
	check.AtLeast(at.Field("periodSeconds"), p.PeriodSeconds, 0)
	check.AtLeast(at.Field("failureThreshold"), p.FailureThreshold, 0)
	successes, grace := at.Field("successThreshold"), at.Field("terminationGracePeriodSeconds")
	check.AtLeast(successes, p.SuccessThreshold, 0)
	check.OptionalAtLeast(grace, p.TerminationGracePeriodSeconds, 1)
	if kills && p.SuccessThreshold != 1 {
		successes.Invalid(p.SuccessThreshold, "must be 1")
	}
	if !kills && p.TerminationGracePeriodSeconds != nil {
		grace.Invalid(*p.TerminationGracePeriodSeconds, "must not be set for readinessProbes")
	}
}

func (s *subject) hook(at check.At, h *corev1.LifecycleHandler) {
	if h == nil {
		return
	}
	u := handler(at, h.Exec, h.HTTPGet, h.TCPSocket)
	check.Member(u, "sleep", h.Sleep, func(at check.At, sleep *corev1.SleepAction) {
		if grace := ptr.Deref(s.TerminationGracePeriodSeconds, 0); sleep.Seconds < 0 || sleep.Seconds > grace {
			at.Invalidf(sleep.Seconds, "must be between 0 and terminationGracePeriodSeconds (%d)", grace)
		}
	})
	at.RequireIf(u.Empty(), "must specify a handler type")
}

// handler checks the actions that probes and hooks have in common.
func handler(at check.At, exec *corev1.ExecAction, get *corev1.HTTPGetAction, socket *corev1.TCPSocketAction) *check.Union {
	u := &check.Union{At: at, What: "handler type"}
	check.Member(u, "exec", exec, func(at check.At, action *corev1.ExecAction) {
		at.Field("command").RequireIf(len(action.Command) == 0, "")
	})
	check.Member(u, "httpGet", get, func(at check.At, action *corev1.HTTPGetAction) {
		at.Field("port").PortOrName(action.Port)
		check.OneOf(at.Field("scheme"), action.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
		check.OptionalOneOf(at.Field("protocol"), action.Protocol, corev1.HTTPProtocolHTTP1, corev1.HTTPProtocolHTTP2)
		for _, header := range action.HTTPHeaders {
			at.Field("httpHeaders").Problems(header.Name, validation.IsHTTPHeaderName(header.Name))
		}
	})
	check.Member(u, "tcpSocket", socket, func(at check.At, action *corev1.TCPSocketAction) {
		at.Field("port").PortOrName(action.Port)
	})
	return u
}
