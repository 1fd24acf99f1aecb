package provision

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"skiff/internal/marks"
	"skiff/internal/ranges"
	"skiff/internal/yamlfile"
	"skiff/provision/provider"
	"skiff/provision/ssh"
)

const (
	// longestName leaves room in a node's name for its number.
	longestName          = 50
	masterRole, nodeRole = "master", "node"
)

//go:embed templates
var templates embed.FS

// Init writes a commented cluster.yaml. It never replaces a file.
func Init(path, name, kind string) error {
	if err := errors.Join(checkName(name), CheckProvider(kind)); err != nil {
		return err
	}
	own, err := templates.ReadFile("templates/" + kind + ".yaml")
	common, commonErr := templates.ReadFile("templates/common.yaml")
	if err = errors.Join(err, commonErr); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already, and was left alone", path)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "# A Skiff cluster. skiff up -f FILE creates it, and follows later changes;\n# with --dry-run it only shows what it would do.\nname: %s\n%s\n%s", name, own, common)
	return errors.Join(err, file.Close())
}

// ReadSpec reads a cluster.yaml. Its paths count from its own folder.
func ReadSpec(path string) (Spec, error) {
	spec, extras, seen := Spec{}, &Extras{}, false
	file := func(text string) (string, error) { return resolve(path, text) }
	setters := yamlfile.Setters{
		"name":          yamlfile.Text(func(text string) error { spec.Name = text; return checkName(text) }),
		"provider":      yamlfile.Text(func(text string) error { spec.Provider = text; return CheckProvider(text) }),
		"nodes":         yamlfile.Parsed(&spec.Nodes, ParseCount),
		"masters":       yamlfile.Parsed(&spec.Masters, ParseCount),
		"machines":      spec.readMachines,
		"node-range":    yamlfile.Parsed(&spec.NodeRange, ranges.Parse),
		"pod-range":     yamlfile.Parsed(&spec.PodRange, ranges.ParsePrefixes),
		"service-range": yamlfile.Parsed(&spec.ServiceRange, ranges.ParsePrefixes),
		"network":       yamlfile.Text(func(text string) error { spec.Network = text; return provider.CheckNetwork(text) }),
		"api-host":      yamlfile.Parsed(&extras.APIHost, parseHostName),
		"add-ons":       yamlfile.Appended(&extras.AddOns, file),
		"disable":       yamlfile.Appended(&extras.Disable, parseBuiltIn),
		"registry-mirrors": yamlfile.Pairs(&extras.Mirrors, func(_ string, value *yaml.Node) (urls []string, err error) {
			err = yamlfile.Appended(&urls, parseMirror)(value)
			return urls, err
		}),
		"binaries": yamlfile.Pairs(&extras.Binaries, func(architecture string, value *yaml.Node) (path string, err error) {
			if err = ssh.CheckArchitecture(architecture); err == nil {
				err = yamlfile.Parsed(&path, file)(value)
			}
			return path, err
		}),
		"ssh":          yamlfile.Mapping(extras.SSH.Setters(file)),
		"vagrant":      yamlfile.Mapping(extras.Vagrant.Setters(ParseCount)),
		"gce":          yamlfile.Mapping(extras.GCE.Setters()),
		"pod-metadata": yamlfile.Text(func(text string) error { extras.PodMetadata = text; return provider.CheckPodMetadata(text) }),
		"cloud-provider": yamlfile.Text(func(text string) error {
			if spec.CloudProvider = text; text != provider.ExternalCloud {
				return fmt.Errorf("%q is not %s; for Compute Engine, write provider: gce", text, provider.ExternalCloud)
			}
			return nil
		}),
	}
	for key, set := range setters {
		setters[key] = func(value *yaml.Node) error { seen = seen || value.ShortTag() != "!!null"; return set(value) }
	}
	switch err := yamlfile.Read(path, setters); {
	case err != nil:
		return spec, err
	// A failed export must not stand for the default cluster, least of all to down --purge.
	case !seen:
		return spec, fmt.Errorf("%s has no settings in it", path)
	case spec.Machines != nil && spec.Nodes != 0 && spec.Nodes != len(spec.Machines):
		return spec, fmt.Errorf("%s says nodes: %d, but lists %d machines; leave nodes out", path, spec.Nodes, len(spec.Machines))
	}
	spec.Extras = extras
	return spec, nil
}

func (s *Spec) readMachines(list *yaml.Node) error {
	err := yamlfile.List(s.addMachine)(list)
	if err == nil && len(s.Machines) == 0 {
		return errors.New("the list is empty; skiff down removes all nodes")
	}
	return err
}

// addMachine takes a mapping, or just a host.
func (s *Spec) addMachine(entry *yaml.Node) error {
	var machine provider.Machine
	read := yamlfile.Parsed(&machine.Host, ssh.ParseHost)
	if entry.Kind != yaml.ScalarNode {
		read = yamlfile.Mapping(yamlfile.Setters{
			"host":    read,
			"name":    yamlfile.Parsed(&machine.Name, ParseNodeName),
			"role":    yamlfile.Parsed(&machine.Master, parseRole),
			"address": yamlfile.Parsed(&machine.Address, ranges.ParseAddress),
			"taints": yamlfile.Appended(&machine.Taints, func(text string) (string, error) {
				_, err := marks.ParseTaint(text)
				return text, err
			}),
			"labels": yamlfile.Pairs(&machine.Labels, func(key string, value *yaml.Node) (label string, err error) {
				err = yamlfile.Text(func(text string) error { label = text; return marks.CheckLabel(key, text) })(value)
				return label, err
			}),
		})
	}
	if err := read(entry); err != nil {
		return err
	}
	if machine.Master && s.master().Master {
		return errOneMaster
	}
	if slices.ContainsFunc(s.Machines, func(m provider.Machine) bool {
		return m.Host != "" && m.Host == machine.Host || m.Name != "" && m.Name == machine.Name
	}) {
		return errors.New("an earlier machine has the same host or name")
	}
	s.Machines = append(s.Machines, machine)
	return nil
}

func checkName(name string) error {
	if len(name) > longestName || len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%q cannot name a cluster; use up to %d lower-case letters, digits and inner hyphens", name, longestName)
	}
	return nil
}

// ParseNodeName also goes by the limit for a label, since a node has its name in one.
func ParseNodeName(text string) (string, error) {
	if len(validation.IsDNS1123Subdomain(text))+len(validation.IsValidLabelValue(text)) > 0 {
		return "", fmt.Errorf("%q cannot name a node; use up to 63 lower-case letters, digits, and inner hyphens and dots", text)
	}
	return text, nil
}

func parseHostName(text string) (string, error) {
	if _, err := ranges.ParseAddress(text); err != nil && len(validation.IsDNS1123Subdomain(strings.ToLower(text))) > 0 {
		return "", fmt.Errorf("%q is not a host name or an IP address", text)
	}
	return text, nil
}

func parseRole(text string) (master bool, err error) {
	if text != masterRole && text != nodeRole {
		return false, fmt.Errorf("%q is neither %s nor %s", text, masterRole, nodeRole)
	}
	return text == masterRole, nil
}

func parseBuiltIn(text string) (string, error) {
	if all := []string{"ingress", "loadbalancer", "localvolumes", "podranges"}; !slices.Contains(all, text) {
		return "", fmt.Errorf("%q is not one of the built-in add-ons that can be switched off: %s", text, strings.Join(all, ", "))
	}
	return text, nil
}

func parseMirror(text string) (string, error) {
	at, err := url.Parse(text)
	if err == nil && at.User != nil {
		return "", errors.New("a mirror's URL cannot hold a login")
	}
	if err != nil || at.Host == "" || at.Scheme != "http" && at.Scheme != "https" {
		return "", fmt.Errorf("%q is not an http:// or https:// URL", text)
	}
	return text, nil
}

func resolve(file, path string) (string, error) {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		return filepath.Join(invoker().home, rest), nil
	}
	if path == "" {
		return "", errors.New("expected a path")
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(file), path)
	}
	return filepath.Abs(path)
}

// MarshalYAML writes a settled Spec as ReadSpec takes it.
func (s Spec) MarshalYAML() (any, error) {
	type machine struct {
		Name    string            `yaml:"name"`
		Host    string            `yaml:"host,omitempty"`
		Role    string            `yaml:"role,omitempty"`
		Address netip.Addr        `yaml:"address"`
		Labels  map[string]string `yaml:"labels,omitempty"`
		Taints  []string          `yaml:"taints,omitempty"`
	}
	document := struct {
		Name          string          `yaml:"name"`
		Provider      string          `yaml:"provider"`
		Machines      []machine       `yaml:"machines"`
		NodeRange     *netip.Prefix   `yaml:"node-range,omitempty"`
		PodRange      ranges.Prefixes `yaml:"pod-range"`
		ServiceRange  ranges.Prefixes `yaml:"service-range"`
		Network       string          `yaml:"network,omitempty"`
		CloudProvider string          `yaml:"cloud-provider,omitempty"`
		Extras        `yaml:",inline"`
	}{Name: s.Name, Provider: s.Provider, PodRange: s.PodRange, ServiceRange: s.ServiceRange, Network: s.Network, CloudProvider: s.CloudProvider, Extras: *s.Extras}
	if s.NodeRange.IsValid() {
		document.NodeRange = &s.NodeRange
	}
	for _, m := range s.Machines {
		document.Machines = append(document.Machines, machine{m.Name, m.Host, map[bool]string{true: masterRole}[m.Master], m.Address, m.Labels, m.Taints})
	}
	return document, nil
}
