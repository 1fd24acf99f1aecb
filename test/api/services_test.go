//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"skiff/internal/ranges"
	"skiff/master"
	"skiff/test/harness"
)

const networking = "/apis/networking.k8s.io/v1"

func startWithRanges(t *testing.T, podRange string) *server {
	t.Parallel()
	pods, err := ranges.ParsePrefixes(podRange)
	harness.Check(t, err)
	return launch(t, master.Config{DataDir: t.TempDir(), PodRange: pods, AdvertiseAddress: netip.MustParseAddr("2001:db8::1")})
}

// These kinds have objects of the cluster's own beside the test's.
func TestEveryVerbOfNetworkKinds(t *testing.T) {
	s := start(t)
	for path, kind := range map[string]struct {
		spec      string
		hasStatus bool
	}{
		services:                       {"spec: {ports: [{port: 80}]}", true},
		inDefault + "/endpoints":       {"subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 81}]}]", false},
		slicesPath:                     {"addressType: IPv4", false},
		networking + "/ingressclasses": {"spec: {controller: example.com/other}", false},
		networking + "/servicecidrs":   {"spec: {cidrs: [192.0.2.0/24]}", true},
		networking + "/ipaddresses":    {"spec: {parentRef: {resource: services, name: a}}", false},
	} {
		plural := path[strings.LastIndex(path, "/")+1:]
		names := []string{plural + "-a", plural + "-b", plural + "-c"}
		if plural == "ipaddresses" {
			names = []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"}
		}
		first, changes := path+"/"+names[0], s.watch(path+"?labelSelector=set=one")
		for i, set := range []string{"one", "one", "two"} {
			s.create(path, labelled(names[i], "set: "+set)+kind.spec)
		}
		patched := s.patch(first, `{"metadata":{"annotations":{"patched":"yes"}}}`)
		s.put(first, strings.Replace(patched.body, `"yes"`, `"again"`, 1)).has("metadata.annotations.patched", "again")
		changes.sees("ADDED "+names[0], "ADDED "+names[1], "MODIFIED "+names[0], "MODIFIED "+names[0])
		if kind.hasStatus {
			s.patch(first+"/status", `{"status":{"conditions":[{"type":"Seen","status":"True","reason":"One","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`)
			s.put(first+"/status", strings.Replace(s.get(first+"/status").body, `"One"`, `"Two"`, 1)).has("status.conditions[0].reason", "Two")
		}
		s.remove(first)
		s.remove(path + "?labelSelector=set=one")
		s.get(path+"?labelSelector=set").has("items[*].metadata.name", names[2])
	}
}

func TestTheAPIHasItsServiceAndPublishesTheRange(t *testing.T) {
	s := start(t)
	s.get("/api/v1/services?fieldSelector=metadata.name=kubernetes").has("items[*].metadata.namespace", "default", "items[*].spec.ports[*].name", "https")
	address := s.get(inDefault + "/endpoints/kubernetes").is(http.StatusOK).at("subsets[*].addresses[*].ip")
	s.get(slicesPath+"/kubernetes").has("endpoints[*].addresses[0]", address)
	for range 2 {
		s.await(networking+"/servicecidrs/kubernetes", "status.conditions[0].status", "True").has("spec.cidrs[*]", "10.96.0.0/16")
		s.remove(networking + "/servicecidrs/kubernetes")
	}
}

func TestEndpointsFollowPodsPortByPort(t *testing.T) {
	s := start(t)
	const own, older = slicesPath + "?labelSelector=kubernetes.io/service-name=a", inDefault + "/endpoints/a"
	s.create(services, named("a")+"spec: {selector: {app: a}, ports: [{name: x, port: 80, targetPort: x}, {name: z, port: 81, targetPort: z}]}")
	s.awaitCount(own, 1)
	s.await(older, "metadata.name", "a").has("subsets", "")
	for i, name := range []string{"x", "z"} {
		s.create(pods, labelled(name, "app: a")+podSpec("nodeName: somewhere", fmt.Sprintf("ports: [{name: %s, containerPort: 10%d}]", name, i)))
		s.markReady(name, fmt.Sprint("10.244.0.", 5+i))
	}
	s.await(older, "subsets[*].addresses[*].ip", "10.244.0.5 10.244.0.6").has("subsets[*].ports[*].port", "100 101")
	s.awaitCount(own, 2)
	s.remove(pods + "/x?gracePeriodSeconds=0")
	s.await(older, "subsets[*].ports[*].port", "101")
	s.await(own, "items[*].endpoints[*].addresses[0]", "10.244.0.6")
	s.remove(pods + "/z?gracePeriodSeconds=0")
	s.await(older, "subsets", "")
	s.await(own, "items[*].endpoints[*].addresses[0]", "")
}

func TestMirroredSlicesFollowTheirEndpoints(t *testing.T) {
	s := start(t)
	const own, older = slicesPath + "?labelSelector=kubernetes.io/service-name=a", inDefault + "/endpoints"
	s.create(services, named("a")+"spec: {ports: [{port: 80}]}")
	s.create(older, named("a")+"subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 81}]}]")
	s.await(own, "items[*].endpoints[*].addresses[0]", "192.0.2.7")
	s.patch(older+"/a", `{"subsets":[{"addresses":[{"ip":"2001:db8::7"}],"ports":[{"port":82}]}]}`)
	s.await(own, "items[*].endpoints[*].addresses[0]", "2001:db8::7").has("items[*].addressType", "IPv6", "items[*].ports[*].port", "82")
	s.remove(older + "/a")
	s.awaitCount(own, 0)
}

func TestServiceFamiliesOnDualStack(t *testing.T) {
	s := startWithRanges(t, "fd00:1::/56,10.244.0.0/16")
	s.get(services+"/kubernetes").has("spec.clusterIPs[*]", "fd00:10:96::1")
	for i, test := range []struct{ spec, families string }{
		{"", "IPv6"},
		{"ipFamilies: [IPv4]", "IPv4"},
		{"clusterIP: 10.96.0.50", "IPv4"},
		{"ipFamilyPolicy: PreferDualStack", "IPv6 IPv4"},
		{"ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv4]", "IPv4 IPv6"},
		{"ipFamilyPolicy: RequireDualStack, clusterIP: 10.96.0.51, clusterIPs: [10.96.0.51, 'fd00:10:96::ffff']", "IPv4 IPv6"},
	} {
		made := s.create(services, named(fmt.Sprint("s", i))+"spec: {ports: [{port: 80}], "+test.spec+"}").has("spec.ipFamilies[*]", test.families)
		var families []string
		for _, address := range ranges.AddressesIn(strings.Fields(made.at("spec.clusterIPs[*]"))...).All() {
			families = append(families, string(ranges.FamilyOf(address)))
		}
		equal(t, strings.Join(families, " "), test.families)
	}
	taken := named("again") + "spec: {ports: [{port: 80}], clusterIP: 'fd00:10:96::ffff'}"
	s.post(services, taken).is(http.StatusUnprocessableEntity, "already allocated")
	s.patchAs(mergePatch, services+"/s5", `{"spec":{"clusterIPs":["10.96.0.51"]}}`).is(http.StatusUnprocessableEntity, "must be 'SingleStack' to release")
	s.patch(services+"/s5", `{"spec":{"ipFamilyPolicy":"SingleStack"}}`).has("spec.clusterIPs[*]", "10.96.0.51", "spec.ipFamilies[*]", "IPv4")
	s.create(services, taken)
	s.patch(services+"/s5", `{"spec":{"ipFamilyPolicy":"PreferDualStack"}}`).has("spec.clusterIPs[0]", "10.96.0.51", "spec.ipFamilies[*]", "IPv4 IPv6")

	s.addNode("a", "topology.kubernetes.io/zone: east")
	s.addNode("b", "")
	s.await(nodes, "items[*].spec.podCIDRs[*]", "fd00:1::/64 10.244.0.0/24 fd00:1:0:1::/64 10.244.1.0/24")
	s.create(services, named("a")+"spec: {selector: {app: a}, ipFamilyPolicy: PreferDualStack, trafficDistribution: PreferSameNode, ports: [{port: 80}]}")
	const own = slicesPath + "?labelSelector=kubernetes.io/service-name=a"
	s.awaitCount(own, 2)
	s.create(pods, labelled("a", "app: a")+podSpec("nodeName: a", ""))
	s.patchAs(strategicPatch, pods+"/a/status", `{"status":{"podIPs":[{"ip":"fd00:1::5"},{"ip":"10.244.0.5"}],"conditions":[{"type":"Ready","status":"True"}]}}`).is(http.StatusOK)
	for family, address := range map[string]string{"IPv4": "10.244.0.5", "IPv6": "fd00:1::5"} {
		endpoint := `items[?(@.addressType=="` + family + `")].endpoints[*].`
		s.await(own, endpoint+"addresses[0]", address).has(endpoint+"hints", `{"forNodes":[{"name":"a"}],"forZones":[{"name":"east"}]}`)
	}
	s.await(inDefault+"/endpoints/a", "subsets[*].addresses[*].ip", "fd00:1::5")
}

func TestServiceFamiliesOnOneStack(t *testing.T) {
	s := startWithRanges(t, "fd00:1::/112")
	for spec, refusal := range map[string]string{
		"ipFamilies: [IPv4]":               "not configured on this cluster",
		"clusterIP: 10.96.0.50":            "may not use IPv4",
		"ipFamilyPolicy: RequireDualStack": "not configured for dual-stack",
	} {
		s.post(services, named("a")+"spec: {ports: [{port: 80}], "+spec+"}").is(http.StatusUnprocessableEntity, refusal)
	}
	s.create(services, named("a")+"spec: {ports: [{port: 80}], ipFamilyPolicy: PreferDualStack}").has("spec.ipFamilies[*]", "IPv6")
	s.patch(services+"/a", `{"spec":{"type":"ExternalName","externalName":"example.com","clusterIPs":null}}`).has("spec.clusterIP", "", "spec.ipFamilies[*]", "")
	s.addNode("a", "")
	s.await(nodes+"/a", "spec.podCIDR", "fd00:1::/120")
}
