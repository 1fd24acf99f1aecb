package translate

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func podFrom(t *testing.T, spec string) *corev1.Pod {
	pod := &corev1.Pod{}
	pod.Namespace = "ns"
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestExpand(t *testing.T) {
	for text, want := range map[string]string{
		"$(A)$(A)": "11", "$(B)": "$(A)", "$(C)": "$(C)", "$$(A)": "$(A)", "$$$(A)": "$1", "$A $": "$A $",
		"$(A": "$(A", "$()": "$()", "$($(A))": "$($(A))", "a$$b": "a$b",
	} {
		if got := (Env{"A": "1", "B": "$(A)"}).expand(text); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestVariablesFromAFile(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff# it's a note\r\nA='1'\r\n\r\nB='two\nlines' # more\n": "map[A:1 B:two\nlines] <nil>",
		"A=1\nB='2'\n": "map[] file f of volume v: each line must read NAME='value'",
	} {
		values, err := Sources{ReadFile: func(_, _ string) ([]byte, error) { return []byte(text), nil }}.file("v", "f")
		if got := fmt.Sprint(values, " ", err); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestResolvConf(t *testing.T) {
	const (
		node    = "# generated\r\nnameserver 192.0.2.53 ; first\r\nsearch old\nsearch corp. .\noptions ndots:1 edns0\n"
		own     = "search corp\nnameserver 192.0.2.53\noptions ndots:1 edns0\n"
		cluster = "search ns.svc.cluster.local svc.cluster.local cluster.local corp\nnameserver 10.96.0.10\noptions ndots:5\n"
	)
	for spec, want := range map[string]string{
		`{dnsPolicy: ClusterFirst}`:                               cluster,
		`{dnsPolicy: ClusterFirst, hostNetwork: true}`:            own,
		`{dnsPolicy: ClusterFirstWithHostNet, hostNetwork: true}`: cluster,
		`{dnsPolicy: Default}`:                                    own,
	} {
		if got := ResolvConf(podFrom(t, spec), netip.MustParseAddr("10.96.0.10"), "cluster.local", node); got != want {
			t.Errorf("%s:\n got %q\nwant %q", spec, got, want)
		}
	}
}

func TestAPrivilegedContainerIsToldThatAppArmorDoesNotHoldIt(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		SecurityContext: &corev1.PodSecurityContext{AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}},
		Containers:      []corev1.Container{{Name: "held"}, {Name: "free", SecurityContext: &corev1.SecurityContext{Privileged: new(true)}}},
	}}
	if said := WithoutEffect(pod); len(said) != 1 || said[0] != "securityContext.appArmorProfile of container free (it is privileged)" {
		t.Errorf("it is told %q", said)
	}
}

func TestPodLimits(t *testing.T) {
	const limited = `{resources: {limits: {cpu: 1, memory: 100}, requests: {cpu: 100m}}}`
	for spec, want := range map[string]string{
		`containers: [` + limited + `, ` + limited + `]`:                   "{200 2000 200}",
		`containers: [` + limited + `, {}]`:                                "{100 0 0}",
		`{initContainers: [{}], containers: [` + limited + `]}`:            "{100 0 0}",
		`{resources: {limits: {memory: 500}}, containers: [{}, {}]}`:       "{0 0 500}",
		`{overhead: {cpu: 10m, memory: 5}, containers: [` + limited + `]}`: "{110 1010 105}",
	} {
		limits := PodLimits(podFrom(t, spec), nil)
		if got := fmt.Sprintf("{%d %d %d}", limits.RequestedMilliCPU, limits.MilliCPU, limits.MemoryBytes); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}
