package firewall

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"skiff/agent/network/servicerules"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

const (
	// prefix and a built-in chain's name make that of the chain it jumps to.
	prefix   = "SKIFFW-"
	podLinks = servicerules.PodLinkPrefix + "+"
)

var (
	refusesAll = regexp.MustCompile(`^(-m comment --comment (\S+|".*") )?-j (DROP|REJECT)\b`)
	// lastWord is where ufw and firewalld turn from the administrator's rules to their default.
	lastWord = regexp.MustCompile(`^-j (ufw6?-after-input|FORWARD_ZONES|FORWARD_IN_ZONES)$`)
)

// listing is a chain of the filter table.
type listing struct {
	family       ranges.Family
	name, policy string
	rules        []string
}

func list(family ranges.Family, name string) (listing, error) {
	found := listing{family: family, name: name}
	text, err := iptables.Run(family, "", nil, "--wait", "--list-rules", name)
	for line := range strings.SplitSeq(text, "\n") {
		if rule, isRule := strings.CutPrefix(line, "-A "+name+" "); isRule {
			found.rules = append(found.rules, rule)
		} else if policy, isPolicy := strings.CutPrefix(line, "-P "+name+" "); isPolicy {
			found.policy = policy
		}
	}
	return found, err
}

func (l listing) closed() bool {
	return l.policy == "DROP" || slices.ContainsFunc(l.rules, refusesAll.MatchString)
}

func (l listing) jumpsTo(chain string) bool { return slices.Contains(l.rules, "-j "+chain) }

func ufwChain(family ranges.Family, suffix string) string {
	return map[ranges.Family]string{ranges.IPv4: "ufw-", ranges.IPv6: "ufw6-"}[family] + suffix
}

// chains has the rules that were last written, by family and built-in chain.
type chains map[string][]string

// meet leaves ports to firewalld, if that runs.
func (c chains) meet(needs Needs, firewalld bool) error {
	var inputs []listing
	var theirs []string
	for _, family := range needs.families() {
		input, err := list(family, "INPUT")
		if err != nil {
			return err
		}
		if inputs, theirs = append(inputs, input), append(theirs, input.rules...); input.jumpsTo(ufwChain(family, "before-input")) {
			user, _ := list(family, ufwChain(family, "user-input")) // it is missing while ufw is off
			theirs = append(theirs, user.rules...)
		}
	}
	for _, input := range inputs {
		var open, shut []string
		if input.closed() && !input.jumpsTo("INPUT_ZONES") {
			open = openings(needs, input.family, theirs)
		}
		// firewalld can only be told to forward a whole zone's packets to pods. The
		// Service proxy's chain has accepted those of the cluster before this.
		if firewalld && needs.Routed {
			shut = []string{"-o " + podLinks + " -j DROP"}
		}
		forward, err := list(input.family, "FORWARD")
		if err == nil {
			err = errors.Join(c.keep(input, open), c.keep(forward, shut))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func openings(needs Needs, family ranges.Family, theirs []string) (rules []string) {
	match := func(port Port) string { return fmt.Sprintf("-p %s -m %[1]s --dport %d ", port.Protocol, port.Number) }
	internal := needs.Internal
	for _, port := range needs.Public {
		opens := func(rule string) bool {
			return strings.Contains(rule, match(port)) && !strings.Contains(rule, "-j DROP") && !strings.Contains(rule, "-j REJECT")
		}
		if slices.ContainsFunc(theirs, opens) {
			internal = append(slices.Clip(internal), port)
		} else {
			rules = append(rules, match(port)+"-j ACCEPT")
		}
	}
	for _, port := range internal {
		// A Service may lead to it, from its node port too.
		rules = append(rules, match(port)+"-m conntrack --ctstate DNAT -j ACCEPT")
		for _, source := range within(family, slices.Concat(needs.Peers, needs.PodRanges.All())) {
			rules = append(rules, fmt.Sprintf("-s %s %s-j ACCEPT", source, match(port)))
		}
	}
	return rules
}

// keep has a built-in chain jump to these rules just before its default. Without any, it removes them.
func (c chains) keep(parent listing, rules []string) error {
	key, own := string(parent.family)+parent.name, prefix+parent.name
	jump := "-j " + own
	others := slices.DeleteFunc(slices.Clone(parent.rules), func(rule string) bool { return rule == jump })
	jumps := len(parent.rules) - len(others)
	if len(rules) == 0 && jumps == 0 && c[key] == nil {
		return nil
	}
	place := slices.IndexFunc(others, func(rule string) bool { return lastWord.MatchString(rule) || refusesAll.MatchString(rule) })
	if place < 0 {
		place = len(others)
	}
	if len(rules) > 0 && jumps == 1 && parent.rules[place] == jump && slices.Equal(c[key], rules) {
		if present, _ := list(parent.family, own); len(present.rules) == len(rules) {
			return nil
		}
	}
	script := fmt.Appendf(nil, "*filter\n:%s - [0:0]\n%s", own, strings.Repeat("-D "+parent.name+" "+jump+"\n", jumps))
	for _, rule := range rules {
		script = fmt.Appendf(script, "-A %s %s\n", own, rule)
	}
	switch {
	case len(rules) == 0:
		script = fmt.Appendf(script, "-X %s\n", own)
	case place == len(others):
		script = fmt.Appendf(script, "-A %s %s\n", parent.name, jump)
	default:
		script = fmt.Appendf(script, "-I %s %d %s\n", parent.name, place+1, jump)
	}
	_, err := iptables.Run(parent.family, "-restore", append(script, "COMMIT\n"...), "--noflush", "--wait")
	if err == nil {
		c[key] = rules
	}
	return err
}
