package clusterdns

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"skiff/internal/enclosure"
	"skiff/internal/ranges"
)

// resolvConf is the text of a resolv.conf.
type resolvConf string

func readResolvConf(host enclosure.Host) (resolvConf, error) {
	text, err := host.ReadFile("/etc/resolv.conf")
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return resolvConf(text), err
}

// split returns the servers, and all the other lines.
func (r resolvConf) split() (servers []netip.AddrPort, others string) {
	for line := range strings.Lines(string(r)) {
		words := append(strings.Fields(line), "", "")
		if words[0] != "nameserver" {
			others += line
		} else if address, err := netip.ParseAddr(words[1]); err == nil {
			servers = append(servers, netip.AddrPortFrom(address.Unmap(), 53))
		}
	}
	if len(servers) == 0 { // as the C library does
		servers = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	return servers, others
}

// ResolvConf is the host's file as it works in a pod. Unless pods can ask each of
// its servers, it names the node's addresses in the pod ranges, where the host's
// resolvers are asked for them.
func (s *Server) ResolvConf(relays ranges.Addresses) (string, error) {
	text, err := readResolvConf(s.config.Host)
	servers, others := text.split()
	beyondPods := func(server netip.AddrPort) bool {
		return !server.Addr().IsGlobalUnicast() && !server.Addr().Is4() || server.Addr().IsLoopback() || server.Addr().IsUnspecified() ||
			!relays.Of(ranges.FamilyOf(server.Addr())).IsValid()
	}
	if !s.config.Host.Outside && !slices.ContainsFunc(servers, beyondPods) {
		return string(text), err
	}
	return "nameserver " + relays[0].String() + "\n" + others, err
}
