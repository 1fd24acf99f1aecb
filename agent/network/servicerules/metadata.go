package servicerules

import (
	"skiff/internal/dialguard"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

// guardMetadata refuses forwarded packets, so that a cloud's library gives up at once. It also
// drops them on their way out, in case another program's rule has accepted them first.
func guardMetadata(all chains, family ranges.Family) {
	// A cloud serves names and the time at the same addresses.
	judge := "-j " + all.add("mangle", "METADATA", "-p udp -m multiport --dports 53,123 -j RETURN", "-p tcp --dport 53 -j RETURN", setMark(markRefuse))
	var judged, dropped []string
	for _, to := range dialguard.Metadata {
		if ranges.FamilyOf(to.Addr()) == family {
			judged = append(judged, "-d "+to.String()+" -m conntrack --ctdir ORIGINAL "+judge)
			dropped = append(dropped, "-d "+to.String()+" "+hasMark(markRefuse)+" -j DROP")
		}
	}
	all.add("mangle", "FORWARD", append(judged, all[iptables.Chain{Table: "mangle", Name: Prefix + "FORWARD"}]...)...)
	all.add("mangle", "POSTROUTING", dropped...)
}
