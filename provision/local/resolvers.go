package local

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// A machine cannot reach a resolver on the host's loopback. The later files are
// where such resolvers list the servers that they ask in turn.
var resolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"}

func resolvers() []netip.Addr {
	servers, _ := readResolvers(resolvConfs)
	return servers
}

// readResolvers uses the first file that names a server which a machine can reach.
func readResolvers(paths []string) (servers []netip.Addr, search []string) {
	for _, path := range paths {
		config, err := dns.ClientConfigFromFile(path)
		if err != nil {
			continue
		}
		for _, server := range config.Servers {
			if address, err := netip.ParseAddr(server); err == nil && address.Is4() && !address.IsLoopback() {
				servers = append(servers, address)
			}
		}
		if len(servers) > 0 {
			return servers, config.Search
		}
	}
	return nil, nil
}

func resolvConf(paths []string) []byte {
	var text []byte
	servers, search := readResolvers(paths)
	for _, server := range servers {
		text = fmt.Appendf(text, "nameserver %s\n", server)
	}
	if len(search) > 0 {
		text = fmt.Appendf(text, "search %s\n", strings.Join(search, " "))
	}
	return text
}
