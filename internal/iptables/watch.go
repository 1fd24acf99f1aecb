package iptables

import (
	"encoding/binary"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"skiff/internal/links"
)

// legacyInterval is how often the legacy back end, which announces nothing, is
// presumed to have changed.
const legacyInterval = 5 * time.Second

// Changes are those to anyone's rules.
var Changes = links.Notices{Protocol: unix.NETLINK_NETFILTER, Groups: 1 << (unix.NFNLGRP_NFTABLES - 1), Unannounced: func() time.Duration {
	if legacyInUse() {
		return legacyInterval
	}
	return 0
}}

func legacyInUse() bool {
	return slices.ContainsFunc([]string{"/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"}, func(path string) bool {
		tables, _ := os.ReadFile(path)
		return len(tables) > 0
	})
}

// ownCommits counts the tables that this process has written.
var ownCommits atomic.Uint32

// Witness tells other programs' changes from this one's, which spares reading all
// the rules after each. No Ruleset may commit while it is asked.
type Witness struct {
	foreignCommits uint32
	asked          bool
}

// OthersWrote reports whether another program may have changed rules since the last call.
func (w *Witness) OthersWrote() bool {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	request.AddData(&nl.Nfgenmsg{})
	answers, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil || legacyInUse() {
		return true
	}
	// The generation, which counts all commits, is the first attribute.
	before := *w
	*w = Witness{binary.BigEndian.Uint32(answers[0][nl.SizeofNfgenmsg+unix.SizeofNlAttr:]) - ownCommits.Load(), true}
	return *w != before
}
