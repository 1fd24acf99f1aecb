package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"skiff/internal/ranges"
)

const (
	machineTypes = `e2-(micro|small|medium)|e2-(standard|highcpu)-(2|4|8|16|32)|e2-highmem-(2|4|8|16)|n2d?-(standard|highcpu|highmem)-(2|4|8|16|32|48|64|80|96)`
	diskTypes    = `pd-(standard|balanced|ssd)`
	images       = `(https://www\.googleapis\.com/compute/v1/)?projects/(debian-cloud/global/images/family/debian-1[23]|ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64)`
)

func (c *Cloud) declareInstances() {
	c.disks = declare(c, table[compute.Disk]{name: "disks", kind: "disk"})
	c.instances = declare(c, table[compute.Instance]{
		name: "instances", kind: "instance", admit: c.admitInstance, creation: c.createInstance, deletion: c.deleteInstance,
		holds: func(i *compute.Instance) []string {
			return []string{i.NetworkInterfaces[0].Subnetwork, i.Disks[0].Source, c.reservation(externalAddress(i))}
		},
		verbs: map[string]func(*request, string, *compute.Instance) (change, error){
			"start": c.startInstance, "stop": c.stopInstance, "setMachineType": setMachineType,
			"setDeletionProtection": func(r *request, _ string, i *compute.Instance) (change, error) {
				return change{commit: func() { i.DeletionProtection = r.query.Get("deletionProtection") != "false" }}, nil
			},
		},
		readers: map[string]func(*request, string, *compute.Instance) (json.RawMessage, error){"getGuestAttributes": c.guestAttributes},
	})
}

func externalAddress(i *compute.Instance) string {
	if configs := i.NetworkInterfaces[0].AccessConfigs; len(configs) > 0 {
		return configs[0].NatIP
	}
	return ""
}

func metadataValue(i *compute.Instance, key string) string {
	for _, item := range i.Metadata.Items {
		if item.Key == key && item.Value != nil {
			return *item.Value
		}
	}
	return ""
}

func enabled(i *compute.Instance, key string) bool {
	return strings.EqualFold(metadataValue(i, key), "true")
}

// inZone spells out a reference to something that each zone offers.
func inZone(path, field, collection, names string, reference *string) error {
	if !whole(scope(path) + "/" + collection + "/(" + names + ")").MatchString(pathOf(*reference)) {
		return invalid(field, *reference, "It does not exist in "+scope(path)+".")
	}
	*reference = linkRoot + pathOf(*reference)
	return nil
}

func (c *Cloud) admitInstance(r *request, path string, i *compute.Instance) error {
	i.Metadata, i.Tags, i.Status = cmp.Or(i.Metadata, &compute.Metadata{}), cmp.Or(i.Tags, &compute.Tags{}), "PROVISIONING"
	if len(i.NetworkInterfaces) != 1 || len(i.Disks) != 1 || len(i.ServiceAccounts) > 1 {
		return invalid("networkInterfaces", "", "One network interface, one disk and at most one service account are supported.")
	}
	for key, value := range i.Labels {
		if !whole(`[a-z][-_a-z0-9]{0,62}=[-_a-z0-9]{0,63}`).MatchString(key + "=" + value) {
			return invalid("labels", key+"="+value, "Labels may hold lower case letters, digits, - and _.")
		}
	}
	keys := map[string]bool{}
	for _, item := range i.Metadata.Items {
		if keys[item.Key] || len(metadataValue(i, item.Key)) > 256<<10 {
			return invalid("metadata", item.Key, "The key is repeated, or its value is too large.")
		}
		keys[item.Key] = true
	}
	for _, account := range i.ServiceAccounts {
		if slices.ContainsFunc(account.Scopes, func(s string) bool { return !strings.HasPrefix(s, "https://www.googleapis.com/auth/") }) {
			return invalid("serviceAccounts.scopes", fmt.Sprint(account.Scopes), "One or more of the service account scopes are invalid.")
		}
	}
	return cmp.Or(inZone(path, "machineType", "machineTypes", machineTypes, &i.MachineType), c.admitDisk(path, i.Disks[0]), c.admitInterface(r, path, i.NetworkInterfaces[0]))
}

func (c *Cloud) admitDisk(instance string, disk *compute.AttachedDisk) error {
	fresh := disk.InitializeParams
	if fresh == nil || !disk.Boot || fresh.DiskName != "" {
		return fmt.Errorf("a disk that is not a new, unnamed boot disk: %w", errNotSimulated)
	}
	path := strings.Replace(instance, "/instances/", "/disks/", 1)
	disk.Source, disk.DiskSizeGb, disk.InitializeParams = linkRoot+path, cmp.Or(fresh.DiskSizeGb, 10), nil
	switch {
	case c.disks.at(path) != nil:
		return refuse(http.StatusConflict, "alreadyExists", "The resource 'projects/%s/%s' already exists", Project, path)
	case !whole(images).MatchString(fresh.SourceImage):
		return invalid("disks[0].initializeParams.sourceImage", fresh.SourceImage, "The referenced image resource cannot be found.")
	case disk.DiskSizeGb < 10 || disk.DiskSizeGb > 65536:
		return invalid("disks[0].initializeParams.diskSizeGb", fmt.Sprint(disk.DiskSizeGb), "Requested disk size cannot be smaller than the image size (10 GB)")
	case fresh.DiskType != "":
		return inZone(instance, "disks[0].initializeParams.diskType", "diskTypes", diskTypes, &fresh.DiskType)
	}
	return nil
}

func (c *Cloud) admitInterface(r *request, instance string, nic *compute.NetworkInterface) error {
	const field = "networkInterfaces[0]."
	subnet, err := c.subnetworks.resolve(r, field+"subnetwork", &nic.Subnetwork, "use")
	if err != nil {
		return err
	}
	if regionOf(pathOf(nic.Subnetwork)) != regionOf(instance) || nic.Network != "" && linkRoot+pathOf(nic.Network) != subnet.Network {
		return invalid(field+"subnetwork", nic.Subnetwork, "It is in another region or network.")
	}
	nic.Name, nic.Network = "nic0", subnet.Network
	primary := rangesOf(subnet)[0]
	// Google keeps the first two addresses and the last two.
	var taken []netip.Prefix
	for _, offset := range []int{0, 1, ranges.Size(primary) - 2, ranges.Size(primary) - 1} {
		taken = append(taken, ranges.Single(ranges.Advance(primary.Addr(), offset)))
	}
	for _, other := range c.instances.all() {
		if other.NetworkInterfaces[0].Network == nic.Network {
			taken = append(taken, ownRanges(other)...)
		}
	}
	own, err := c.allot(field+"networkIP", cmp.Or(nic.NetworkIP, "/32"), primary, taken)
	if err != nil {
		return err
	}
	nic.NetworkIP = own.Addr().String()
	for _, alias := range nic.AliasIpRanges {
		index := slices.IndexFunc(subnet.SecondaryIpRanges, func(s *compute.SubnetworkSecondaryRange) bool { return s.RangeName == alias.SubnetworkRangeName })
		if index < 0 && alias.SubnetworkRangeName != "" {
			return invalid(field+"aliasIpRanges.subnetworkRangeName", alias.SubnetworkRangeName, "The subnetwork has no such secondary range.")
		}
		taken = append(taken, own)
		if own, err = c.allot(field+"aliasIpRanges.ipCidrRange", alias.IpCidrRange, rangesOf(subnet)[1+index], taken); err != nil {
			return err
		}
		alias.IpCidrRange = own.String()
	}
	for index, config := range nic.AccessConfigs {
		if config.Type = cmp.Or(config.Type, "ONE_TO_ONE_NAT"); index > 0 || config.Type != "ONE_TO_ONE_NAT" || strings.Contains(config.NatIP, "/") {
			return invalid(field+"accessConfigs", config.NatIP, "Only one ONE_TO_ONE_NAT with an IP address is supported.")
		}
		if config.NatIP != "" {
			err = c.useAddress(r, field+"accessConfigs[0].natIP", instance, &config.NatIP)
		}
	}
	return err
}

// ownRanges are an instance's address, and then its aliases.
func ownRanges(i *compute.Instance) []netip.Prefix {
	nic := i.NetworkInterfaces[0]
	all := []netip.Prefix{ranges.Single(netip.MustParseAddr(nic.NetworkIP))}
	for _, alias := range nic.AliasIpRanges {
		all = append(all, netip.MustParsePrefix(alias.IpCidrRange))
	}
	return all
}

// allot takes an address, a range, or a size such as "/24". Its choice is seldom the same twice.
func (c *Cloud) allot(field, wanted string, from netip.Prefix, taken []netip.Prefix) (netip.Prefix, error) {
	if size, open := strings.CutPrefix(wanted, "/"); open {
		bits, err := strconv.Atoi(size)
		if err != nil || bits < from.Bits() || bits > 32 {
			return netip.Prefix{}, invalid(field, wanted, "It does not fit in "+from.String()+".")
		}
		count := 1 << (bits - from.Bits())
		for turn := range count {
			index := (int(c.serial) + turn) % count
			if each := netip.PrefixFrom(ranges.Advance(from.Addr(), index<<(32-bits)), bits); !slices.ContainsFunc(taken, each.Overlaps) {
				return each, nil
			}
		}
		return netip.Prefix{}, invalid(field, wanted, "IP space of '"+from.String()+"' is exhausted.")
	}
	exact, _ := parseRange(wanted)
	if !covers(from, exact) || exact != exact.Masked() {
		return exact, invalid(field, wanted, "Requested internal IP is outside the subnetwork CIDR range.")
	}
	if slices.ContainsFunc(taken, exact.Overlaps) {
		return exact, invalid(field, wanted, "It is reserved, or already being used by another resource.")
	}
	return exact, nil
}

func (c *Cloud) createInstance(path string, i *compute.Instance) change {
	g := c.newGuest(path, i)
	work := c.boot(g, i)
	work.commit = then(work.commit, func() {
		c.disks.provide(pathOf(i.Disks[0].Source), compute.Disk{SizeGb: i.Disks[0].DiskSizeGb, Status: "READY"})
	})
	work.undo = func() { delete(c.guests, path) }
	for _, account := range i.ServiceAccounts {
		if !c.access.knowsAccount(account.Email, "compute") {
			work.failure = refuse(http.StatusBadRequest, "EXTERNAL_RESOURCE_NOT_FOUND", "The resource '%s' of type 'serviceAccount' was not found.", account.Email)
		}
	}
	return work
}

func (c *Cloud) boot(g *guest, i *compute.Instance) change {
	return change{slowly: g.start, commit: func() {
		i.Status = "RUNNING"
		for _, config := range i.NetworkInterfaces[0].AccessConfigs {
			if config.NatIP == "" {
				config.NatIP = c.newExternalAddress()
			}
		}
	}}
}

// passThrough gives an instance a status for as long as an operation runs.
func passThrough(i *compute.Instance, status string, work change) change {
	before := i.Status
	i.Status, work.undo = status, func() { i.Status = before }
	return work
}

func (c *Cloud) startInstance(_ *request, path string, i *compute.Instance) (change, error) {
	if i.Status == "RUNNING" {
		return change{}, nil
	}
	return passThrough(i, "STAGING", c.boot(c.guests[path], i)), nil
}

func (c *Cloud) stopInstance(_ *request, path string, i *compute.Instance) (change, error) {
	if i.Status == "TERMINATED" {
		return change{}, nil
	}
	return passThrough(i, "STOPPING", change{slowly: c.guests[path].stop, commit: func() {
		i.Status = "TERMINATED"
		for _, config := range i.NetworkInterfaces[0].AccessConfigs {
			if c.reservation(config.NatIP) == "" {
				config.NatIP = ""
			}
		}
	}}), nil
}

func (c *Cloud) deleteInstance(path string, i *compute.Instance) (change, error) {
	if i.DeletionProtection {
		return change{}, invalid("deletionProtection", "true", "Resource cannot be deleted if it's protected against deletion.")
	}
	return passThrough(i, "STOPPING", change{slowly: c.guests[path].discard, commit: func() {
		if delete(c.guests, path); i.Disks[0].AutoDelete {
			delete(c.disks.items, pathOf(i.Disks[0].Source))
		}
	}}), nil
}

func setMachineType(r *request, path string, i *compute.Instance) (change, error) {
	if i.Status != "TERMINATED" {
		return change{}, notReady(path)
	}
	wanted := decode[compute.InstancesSetMachineTypeRequest](r.body).MachineType
	err := inZone(path, "machineType", "machineTypes", machineTypes, &wanted)
	return change{commit: func() { i.MachineType = wanted }}, err
}

func (c *Cloud) guestAttributes(r *request, path string, i *compute.Instance) (json.RawMessage, error) {
	if !enabled(i, "enable-guest-attributes") {
		return nil, refuse(http.StatusForbidden, "forbidden", "Guest attributes endpoint access is disabled.")
	}
	g, query := c.guests[path], r.query.Get("queryPath")
	// A guest takes a while to boot, so the first question always comes too soon.
	soon := !g.asked
	if g.asked = true; soon || g.hostKey == "" || query != "hostkeys/" {
		return nil, refuse(http.StatusNotFound, "notFound", "The resource '%s' of type 'Guest Attribute' was not found.", query)
	}
	key := strings.Fields(g.hostKey)
	return encode(compute.GuestAttributes{Kind: "compute#guestAttributes", QueryPath: query, QueryValue: &compute.GuestAttributesValue{
		Items: []*compute.GuestAttributesEntry{{Namespace: "hostkeys", Key: key[0], Value: key[1]}},
	}}), nil
}
