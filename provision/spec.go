package provision

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"skiff/internal/yamlfile"
)

// Defaults and limits of a Spec.
const (
	DefaultName   = "skiff"
	LocalProvider = "local"
	// longestName leaves room in a node's name for its number.
	longestName                 = 50
	widestRange, narrowestRange = 8, 28
)

// Spec is a cluster.yaml. A zero field means "as it is", or for a new cluster the default.
type Spec struct {
	Name         string       `yaml:"name"`
	Provider     string       `yaml:"provider"`
	Nodes        int          `yaml:"nodes"`
	Masters      int          `yaml:"masters"`
	NodeRange    netip.Prefix `yaml:"node-range"`
	PodRange     netip.Prefix `yaml:"pod-range"`
	ServiceRange netip.Prefix `yaml:"service-range"`
}

// ReadSpec reads a cluster.yaml.
func ReadSpec(path string) (Spec, error) {
	var spec Spec
	err := yamlfile.Read(path, yamlfile.Setters{
		"name":          yamlfile.Text(func(text string) error { spec.Name = text; return checkName(text) }),
		"provider":      yamlfile.Text(func(text string) error { spec.Provider = text; return nil }),
		"nodes":         yamlfile.Text(func(text string) (err error) { spec.Nodes, err = ParseCount(text); return err }),
		"masters":       yamlfile.Text(func(text string) (err error) { spec.Masters, err = ParseCount(text); return err }),
		"node-range":    yamlfile.Text(func(text string) (err error) { spec.NodeRange, err = ParseRange(text); return err }),
		"pod-range":     yamlfile.Text(func(text string) (err error) { spec.PodRange, err = ParseRange(text); return err }),
		"service-range": yamlfile.Text(func(text string) (err error) { spec.ServiceRange, err = ParseRange(text); return err }),
	})
	// A failed export must not stand for the default cluster, least of all to down --purge.
	if err == nil && spec == (Spec{}) {
		err = fmt.Errorf("%s has no settings in it", path)
	}
	return spec, err
}

// ParseCount reads a number of things, of which there must be one at least.
func ParseCount(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		return 0, fmt.Errorf("%q is not a whole number of at least 1", text)
	}
	return count, nil
}

// ParseRange reads an IPv4 range.
func ParseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || !prefix.Addr().Is4() || !prefix.Addr().IsGlobalUnicast() {
		return netip.Prefix{}, fmt.Errorf("%q is not an IPv4 range such as 10.244.0.0/16", text)
	}
	if prefix.Bits() < widestRange || prefix.Bits() > narrowestRange {
		return netip.Prefix{}, fmt.Errorf("%s must be from /%d to /%d", text, widestRange, narrowestRange)
	}
	if prefix != prefix.Masked() {
		return netip.Prefix{}, fmt.Errorf("%s is not the start of its range; write %s", text, prefix.Masked())
	}
	return prefix, nil
}

func checkName(name string) error {
	if len(name) > longestName || len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%q cannot name a cluster; use up to %d lower-case letters, digits and inner hyphens", name, longestName)
	}
	return nil
}

// Over fills the fields that s leaves open from base.
func (s Spec) Over(base Spec) Spec {
	return Spec{
		Name:         cmp.Or(s.Name, base.Name),
		Provider:     cmp.Or(s.Provider, base.Provider),
		Nodes:        cmp.Or(s.Nodes, base.Nodes),
		Masters:      cmp.Or(s.Masters, base.Masters),
		NodeRange:    cmp.Or(s.NodeRange, base.NodeRange),
		PodRange:     cmp.Or(s.PodRange, base.PodRange),
		ServiceRange: cmp.Or(s.ServiceRange, base.ServiceRange),
	}
}

// settle returns the whole spec of a cluster that is stored (zero if it is new)
// and asked to become s. used are the ranges that others have.
func (s Spec) settle(stored Spec, used map[netip.Prefix]string) (Spec, error) {
	s = s.Over(stored).Over(Spec{Provider: LocalProvider, Nodes: 1, Masters: 1})
	if s.Provider != LocalProvider {
		return s, fmt.Errorf("unknown provider %q; this release has only %s", s.Provider, LocalProvider)
	}
	if s.Masters != 1 {
		return s, errors.New("this release runs one master in a cluster; leave masters at 1")
	}
	if err := s.settleRanges(stored, used); err != nil {
		return s, err
	}
	var problems []string
	// The node range also holds its own two ends and the gateway.
	if room := 1<<(32-s.NodeRange.Bits()) - 3; s.Nodes > room {
		problems = append(problems, fmt.Sprintf("node-range %s has room for %d", s.NodeRange, max(room, 0)))
	}
	if room := 1 << (32 - s.PodRange.Bits()) >> 8; s.Nodes > room {
		problems = append(problems, fmt.Sprintf("pod-range %s has room for %d, at a /24 each", s.PodRange, room))
	}
	if len(problems) > 0 {
		return s, fmt.Errorf("too many nodes (%d): %s", s.Nodes, strings.Join(problems, ", and "))
	}
	return s, nil
}
