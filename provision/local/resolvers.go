package local

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"skiff/internal/ranges"
	"skiff/provision/provider"
)

const hostResolvConf = "/etc/resolv.conf"

// resolvers are the servers that the host asks, itself or through a resolver on its
// loopback. A cluster's ranges must not hide them.
func resolvers() (servers []netip.Addr) {
	for _, path := range []string{hostResolvConf, "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"} {
		config, err := dns.ClientConfigFromFile(path)
		if err != nil {
			continue
		}
		for _, server := range config.Servers {
			if address, err := netip.ParseAddr(server); err == nil && address.Is4() && !address.IsLoopback() {
				servers = append(servers, address)
			}
		}
	}
	return servers
}

// resolvConf is a machine's own. Its agent takes the queries to its loopback, and
// asks whichever servers the host has at the time.
func resolvConf(cluster provider.Cluster) []byte {
	text := []byte("nameserver 127.0.0.53\n")
	if !cluster.PodRange.Of(ranges.IPv4).IsValid() {
		text = []byte("nameserver ::1\n")
	}
	if config, err := dns.ClientConfigFromFile(hostResolvConf); err == nil && len(config.Search) > 0 {
		text = fmt.Appendf(text, "search %s\n", strings.Join(config.Search, " "))
	}
	return text
}
