package ranges

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestParsePrefixes(t *testing.T) {
	for text, wanted := range map[string]string{
		"10.244.0.0/16":                       "10.244.0.0/16",
		"FD00:0:1::/48 , 10.244.0.0/16":       "fd00:0:1::/48,10.244.0.0/16",
		"10.244.0.0/16,10.245.0.0/16":         "more than one for IPv4",
		"10.244.0.0/16,fd00::/56,10.0.0.0/16": "more than one for IPv4",
		"10.244.0.0/16,":                      "is not a range",
		"fe80::/64":                           "is not a range",
		"::ffff:10.0.0.0/112":                 "is not a range",
		"fd00::1/64":                          "write fd00::/64",
		"fd00::/126":                          "from /8 to /124",
	} {
		parsed, err := ParsePrefixes(text)
		if err == nil && parsed.String() != wanted || err != nil && !strings.Contains(err.Error(), wanted) {
			t.Errorf("%q gave %s, %v; want %s", text, parsed, err, wanted)
		}
	}
}

func TestShares(t *testing.T) {
	for text, wanted := range map[string]string{
		"10.244.0.0/16": "256 up to 10.244.255.0/24",
		"fd00:1::/56":   "256 up to fd00:1:0:ff::/64",
		"fd00::/16":     "65536 up to fd00:0:0:ffff::/64",
		"fd00:1::/64":   "65536 up to fd00:1::ff:ff00/120",
		"fd00:1::/120":  "1 up to fd00:1::/120",
	} {
		whole := netip.MustParsePrefix(text)
		if got := fmt.Sprint(Shares(whole), " up to ", Share(whole, Shares(whole)-1)); got != wanted {
			t.Errorf("%s has %s; want %s", text, got, wanted)
		}
	}
}

func TestCheckCluster(t *testing.T) {
	for _, test := range [][3]string{
		{"10.244.0.0/16,fd00:1::/56", "10.96.0.0/16", "same IP families"},
		{"10.244.0.0/16,fd00:1::/56", "fd00:2::/112,10.96.0.0/16", "same order"},
		{"10.244.0.0/16,fd00:1::/56", "10.96.0.0/16,fd00:1::/112", "overlaps"},
		{"10.244.0.0/25", "10.96.0.0/16", "smaller than the /24"},
	} {
		pods, podsErr := ParsePrefixes(test[0])
		services, servicesErr := ParsePrefixes(test[1])
		if err := errors.Join(podsErr, servicesErr, CheckCluster(pods, services)); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%v gave %v", test, err)
		}
	}
}
