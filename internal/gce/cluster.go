// Package gce is Compute Engine as one cluster sees it: its own resources, calls that
// are tried again while that may help, and operations that are waited for.
//
// Start at [Connect]. The CLI and the master share it.
package gce

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Cluster says where a cluster's resources are, and what they are called.
type Cluster struct {
	// Prefix is random, and starts the name of each resource.
	Prefix  string `json:"prefix"`
	Project string `json:"project"`
	Region  string `json:"region"`
	// Network is a path, and may be another project's.
	Network string `json:"network,omitempty"`
	// Aliases says that pod ranges are the instances' IP aliases, and need no routes.
	Aliases bool `json:"aliases,omitempty"`
	// Endpoint, if set, stands for each of Google's APIs.
	Endpoint string `json:"-"`
}

// Name is that of one of the cluster's resources. An instance's is made from its node's.
func (c Cluster) Name(suffix string) string { return c.Prefix + "-" + suffix }

// Mark is the description of each. What lacks it is never changed or deleted.
func (c Cluster) Mark() string { return "Made for the Skiff cluster " + c.Prefix }

// NodeTag is the network tag of every instance.
func (c Cluster) NodeTag() string { return c.Name("node") }

// Path names a resource for others to refer to. Its place is global, regions/R or zones/Z.
func (c Cluster) Path(place, collection, name string) string {
	return path.Join("projects", c.Project, place, collection, name)
}

// PathOf is the Path in a resource's URL.
func PathOf(link string) string {
	_, rest, _ := strings.Cut("/"+link, "/projects/")
	return "projects/" + rest
}

// ProviderID is a Node's, as every tool for this cloud expects it.
func (c Cluster) ProviderID(zone, instance string) string {
	return "gce://" + path.Join(c.Project, zone, instance)
}

// ZoneOf returns the zone in the provider ID of one of the cluster's nodes.
func (c Cluster) ZoneOf(node, providerID string) (zone string, own bool) {
	zone = path.Base(path.Dir(providerID))
	return zone, providerID == c.ProviderID(zone, c.Name(node))
}

// Settings is the master's cloud-settings.
func (c Cluster) Settings() string {
	return fmt.Sprintf("prefix=%s,project=%s,region=%s,network=%s,aliases=%t,endpoint=%s", c.Prefix, c.Project, c.Region, c.Network, c.Aliases, c.Endpoint)
}

// Set takes one pair of Settings.
func (c *Cluster) Set(key, value string) (err error) {
	texts := map[string]*string{"prefix": &c.Prefix, "project": &c.Project, "region": &c.Region, "network": &c.Network, "endpoint": &c.Endpoint}
	switch {
	case key == "aliases":
		c.Aliases, err = strconv.ParseBool(value)
	case texts[key] == nil:
		err = fmt.Errorf("%q is not prefix, project, region, network, aliases or endpoint", key)
	default:
		*texts[key] = value
	}
	return err
}

// Check refuses a Cluster that is not whole.
func (c Cluster) Check() error {
	if slices.Contains([]string{c.Prefix, c.Project, c.Region, c.Network}, "") {
		return errors.New("the gce cloud needs cloud-settings with prefix, project, region and network, as skiff up gives them")
	}
	return CheckEndpoint(c.Endpoint)
}

// CheckEndpoint keeps credentials from going anywhere unencrypted.
func CheckEndpoint(text string) error {
	if at, err := url.Parse(text); text != "" && (err != nil || at.Host == "" || text != "https://"+at.Host || strings.Contains(text, ",")) {
		return fmt.Errorf("the endpoint %q is not https://HOST[:PORT]", text)
	}
	return nil
}
