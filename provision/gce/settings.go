package gce

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"skiff/internal/gce"
	"skiff/internal/ranges"
	"skiff/internal/yamlfile"
)

// Where pods' addresses come from.
const (
	Routes  = "routes"
	Aliases = "aliases"
)

const (
	usualType  = "e2-standard-2"
	usualImage = "projects/debian-cloud/global/images/family/debian-12"

	usualDiskType, usualDiskSize = "pd-balanced", 50
	usualAliasSize               = 24
)

// Settings need Project and Zones. The others are optional.
type Settings struct {
	Project string `yaml:"project,omitempty"`
	// Zones are of one region. New instances are spread over them.
	Zones             []string `yaml:"zones,omitempty"`
	MachineType       string   `yaml:"machine-type,omitempty"`
	MasterMachineType string   `yaml:"master-machine-type,omitempty"`
	Image             string   `yaml:"image,omitempty"`
	DiskType          string   `yaml:"disk-type,omitempty"`
	// DiskSize is in GB.
	DiskSize int `yaml:"disk-size,omitempty"`
	// AllowFrom may reach the master's ssh and API.
	AllowFrom    []string `yaml:"allow-from,omitempty"`
	PodAddresses string   `yaml:"pod-addresses,omitempty"`
	// AliasSize is the length of each node's range.
	AliasSize int `yaml:"alias-size,omitempty"`
	// Subnetwork exists already, and is not the cluster's own.
	Subnetwork         string `yaml:"subnetwork,omitempty"`
	NodeServiceAccount string `yaml:"node-service-account,omitempty"`
	Endpoint           string `yaml:"endpoint,omitempty"`
}

const namePattern = `[a-z]([-a-z0-9]*[a-z0-9])?`

func matching(pattern, what string) func(string) (string, error) {
	return func(text string) (string, error) {
		if matches, _ := regexp.MatchString("^("+pattern+")$", text); !matches {
			return "", fmt.Errorf("%q is not %s", text, what)
		}
		return text, nil
	}
}

func between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		number, err := strconv.Atoi(text)
		if err != nil || number < least || number > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
		}
		return number, nil
	}
}

// Setters read the keys.
func (s *Settings) Setters() yamlfile.Setters {
	machineType := matching(namePattern, "a machine type such as "+usualType)
	return yamlfile.Setters{
		"project":              yamlfile.Parsed(&s.Project, matching(`([-a-z0-9.]+:)?`+namePattern, "a project's ID")),
		"zones":                yamlfile.Appended(&s.Zones, matching(`[a-z]+-[a-z]+[0-9]+-[a-z]`, "a zone such as europe-west1-b")),
		"machine-type":         yamlfile.Parsed(&s.MachineType, machineType),
		"master-machine-type":  yamlfile.Parsed(&s.MasterMachineType, machineType),
		"image":                yamlfile.Parsed(&s.Image, matching(`(projects/[-a-z0-9.:]+/)?global/images/(family/)?`+namePattern, "an image such as "+usualImage)),
		"disk-type":            yamlfile.Parsed(&s.DiskType, matching(namePattern, "a disk type such as "+usualDiskType)),
		"disk-size":            yamlfile.Parsed(&s.DiskSize, between(10, 65536)),
		"pod-addresses":        yamlfile.Parsed(&s.PodAddresses, matching(Routes+"|"+Aliases, Routes+" or "+Aliases)),
		"alias-size":           yamlfile.Parsed(&s.AliasSize, between(20, 28)),
		"subnetwork":           yamlfile.Parsed(&s.Subnetwork, matching(namePattern, "a subnetwork's name")),
		"node-service-account": yamlfile.Parsed(&s.NodeServiceAccount, matching(`[-a-z0-9.]+@[-a-z0-9.]+`, "a service account's address")),
		"endpoint":             yamlfile.Parsed(&s.Endpoint, func(text string) (string, error) { return text, gce.CheckEndpoint(text) }),
		"allow-from": yamlfile.Appended(&s.AllowFrom, func(text string) (string, error) {
			prefix, err := netip.ParsePrefix(text)
			if address := ranges.AddressesIn(text)[0]; address.IsValid() {
				prefix, err = ranges.Single(address), nil
			}
			if err != nil || !prefix.Addr().Is4() {
				return "", fmt.Errorf("%q is not an IPv4 address or range", text)
			}
			return prefix.Masked().String(), nil
		}),
	}
}

func regionOf(zone string) string { return zone[:strings.LastIndex(zone, "-")] }

// Place is the project and the region, as far as they are given.
func (s Settings) Place() string {
	if len(s.Zones) == 0 {
		return s.Project
	}
	return s.Project + ", " + regionOf(s.Zones[0])
}

func (s Settings) check() error {
	switch {
	case s.Project == "" || len(s.Zones) == 0:
		return errors.New("the gce provider needs a cluster.yaml with project and zones under gce; skiff init --provider gce writes one")
	case slices.ContainsFunc(s.Zones, func(zone string) bool { return regionOf(zone) != regionOf(s.Zones[0]) }):
		return fmt.Errorf("the zones %s are not all in one region", strings.Join(s.Zones, ", "))
	case s.AliasSize != 0 && s.PodAddresses != Aliases:
		return errors.New("alias-size needs pod-addresses: aliases")
	}
	return nil
}

// ShareBits is the length of each node's pod range, or zero if the master chooses.
func (s Settings) ShareBits() int {
	if s.PodAddresses != Aliases {
		return 0
	}
	return cmp.Or(s.AliasSize, usualAliasSize)
}

// masterSizes are the master's own types, each for up to so many nodes.
var masterSizes = []struct {
	nodes int
	kind  string
}{{10, usualType}, {100, "e2-standard-4"}, {500, "e2-standard-8"}, {math.MaxInt, "e2-standard-16"}}

// typeFor gives the master, which runs pods too, the nodes' type until the cluster outgrows the smallest size.
func (s Settings) typeFor(master bool, nodes int) string {
	if !master {
		return cmp.Or(s.MachineType, usualType)
	}
	size := 0
	for nodes > masterSizes[size].nodes {
		size++
	}
	if size == 0 {
		return cmp.Or(s.MasterMachineType, s.MachineType, usualType)
	}
	return cmp.Or(s.MasterMachineType, masterSizes[size].kind)
}

// Changes says what up does to a cluster that had other settings, or another number of nodes.
func (s Settings) Changes(nodes int, had Settings, hadNodes int) (changes []string) {
	if kind := s.typeFor(true, nodes); kind != had.typeFor(true, hadNodes) {
		changes = append(changes, "restart the master as an "+kind)
	}
	if kind := s.typeFor(false, nodes); kind != had.typeFor(false, hadNodes) {
		changes = append(changes, "make each node an "+kind+" when it next starts")
	}
	if !slices.Equal(s.AllowFrom, had.AllowFrom) {
		changes = append(changes, "let "+cmp.Or(strings.Join(s.AllowFrom, ", "), "anyone")+" reach ssh and the API")
	}
	return changes
}
