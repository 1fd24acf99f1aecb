package translate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/ranges"
)

// Resolvers read no more than this.
const maxNameservers, maxSearches = 3, 32

// Hosts is the pod's /etc/hosts. Its addresses come from its status.
func Hosts(pod *corev1.Pod, clusterDomain, nodeHosts string) string {
	var text strings.Builder
	if pod.Spec.HostNetwork {
		text.WriteString("# Kubernetes-managed hosts file (host network).\n" + nodeHosts)
	} else {
		text.WriteString("# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
			"fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n")
		short, full := hostname(pod, clusterDomain)
		for _, address := range ranges.OfPod(&pod.Status).All() {
			fmt.Fprintf(&text, "%s\t%s\n", address, strings.TrimSpace(full+"\t"+short))
		}
	}
	if len(pod.Spec.HostAliases) > 0 {
		text.WriteString("\n# Entries added by HostAliases.\n")
	}
	for _, alias := range pod.Spec.HostAliases {
		fmt.Fprintf(&text, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return text.String()
}

type resolver struct{ servers, searches, options []string }

// ResolvConf is the pod's /etc/resolv.conf, given the node's.
func ResolvConf(pod *corev1.Pod, clusterDNS netip.Addr, clusterDomain, nodeResolvConf string) string {
	r := parseResolvConf(nodeResolvConf)
	switch policy := pod.Spec.DNSPolicy; {
	case policy == corev1.DNSNone:
		r = resolver{}
	case !clusterDNS.IsValid():
	case policy == corev1.DNSClusterFirstWithHostNet, policy != corev1.DNSDefault && !pod.Spec.HostNetwork:
		cluster := []string{pod.Namespace + ".svc." + clusterDomain, "svc." + clusterDomain, clusterDomain}
		r = resolver{[]string{clusterDNS.String()}, append(cluster, r.searches...), []string{"ndots:5"}}
	}
	if own := pod.Spec.DNSConfig; own != nil {
		r.servers, r.searches = append(r.servers, own.Nameservers...), append(r.searches, own.Searches...)
		for _, option := range own.Options {
			text := option.Name
			if option.Value != nil && *option.Value != "" {
				text += ":" + *option.Value
			}
			r.setOption(text)
		}
	}
	var text strings.Builder
	if searches := firstDistinct(r.searches, maxSearches); len(searches) > 0 {
		fmt.Fprintf(&text, "search %s\n", strings.Join(searches, " "))
	}
	for _, server := range firstDistinct(r.servers, maxNameservers) {
		fmt.Fprintf(&text, "nameserver %s\n", server)
	}
	if len(r.options) > 0 {
		fmt.Fprintf(&text, "options %s\n", strings.Join(r.options, " "))
	}
	return text.String()
}

func parseResolvConf(text string) (r resolver) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line[:strings.IndexAny(line+"#", "#;")])
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			r.servers = append(r.servers, words[1])
		case "search":
			r.searches = nil
			for _, domain := range words[1:] {
				if domain != "." {
					r.searches = append(r.searches, strings.TrimSuffix(domain, "."))
				}
			}
		case "options":
			for _, option := range words[1:] {
				r.setOption(option)
			}
		}
	}
	return r
}

func (r *resolver) setOption(option string) {
	name, _, _ := strings.Cut(option, ":")
	r.options = append(slices.DeleteFunc(r.options, func(old string) bool { return strings.HasPrefix(old+":", name+":") }), option)
}

func firstDistinct(all []string, limit int) (kept []string) {
	for _, value := range all {
		if len(kept) < limit && !slices.Contains(kept, value) {
			kept = append(kept, value)
		}
	}
	return kept
}
