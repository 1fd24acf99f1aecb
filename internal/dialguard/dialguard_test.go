package dialguard

import (
	"net/netip"
	"testing"
)

// Only the decision is tested here: nothing is dialled.
func TestCheck(t *testing.T) {
	for address, want := range map[string][2]bool{
		"10.244.0.5":       {true, true},
		"127.0.0.1":        {false, true},
		"::ffff:127.0.0.1": {false, true},
		"::1":              {false, true},
		"0.0.0.0":          {false, true},
		"169.254.1.1":      {false, false},
		"fe80::1%eth0":     {false, false},
	} {
		parsed := netip.MustParseAddr(address)
		if got := [2]bool{Check(parsed, false) == nil, Check(parsed, true) == nil}; got != want {
			t.Errorf("%s is allowed without and with loopback: got %v, want %v", address, got, want)
		}
	}
}
