package dnsconfig

import (
	"slices"
	"strings"
)

// harmless are the plugins whose absence changes no answer.
var harmless = strings.Fields("bind bufsize cache debug errors health import kubernetes loadbalance log loop pprof prometheus ready reload")

// readCorefile takes the forward lines of the server blocks for port 53.
func (r *reader) readCorefile(text string) {
	var zones, words []string
	depth := 0
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for _, word := range append(strings.Fields(line), "\n") {
			if word != "{" && word != "}" && word != "\n" {
				words = append(words, word)
				continue
			}
			if depth == 0 && word == "{" {
				zones = zonesOf(words)
			} else if depth == 1 && len(words) > 0 && len(zones) > 0 {
				r.readPlugin(zones, words[0], words[1:])
			} else if depth == 2 && len(words) > 0 && words[0] == "except" {
				r.complain("Skiff's DNS does not apply except; give those domains a block of their own")
			}
			words = nil
			if depth += map[string]int{"{": 1, "}": -1}[word]; depth < 0 {
				r.complain("a } has no {")
				return
			}
		}
	}
	if depth > 0 {
		r.complain("a { has no }")
	}
}

func zonesOf(keys []string) (zones []string) {
	for _, key := range keys {
		zone := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSuffix(key, ","), "dns://"), ":53")
		if !strings.ContainsAny(zone, ":(") && !within(qualified(zone), Domain+".") {
			zones = append(zones, qualified(zone))
		}
	}
	return zones
}

func (r *reader) readPlugin(zones []string, plugin string, args []string) {
	switch {
	case slices.Contains(harmless, plugin):
		return
	case plugin != "forward":
		r.complain("Skiff's DNS does not apply %q; it takes only forward from a Corefile", plugin)
		return
	case len(args) < 2:
		r.complain("forward needs a domain and a server")
		return
	}
	from, servers := qualified(args[0]), args[1:]
	for i := range servers {
		servers[i] = strings.TrimPrefix(servers[i], "dns://")
	}
	for _, zone := range zones {
		if within(from, zone) {
			zone = from
		}
		switch {
		case !within(zone, from):
		case slices.Equal(servers, []string{"/etc/resolv.conf"}):
			r.routes[zone] = nil
		default:
			r.add(zone, servers)
		}
	}
}
