package reach

import (
	"net/netip"
	"testing"

	"skiff/internal/dialguard"
)

func TestCheckTargetRefusesAllMetadata(t *testing.T) {
	for _, served := range dialguard.Metadata {
		if CheckTarget(served.Addr()) == nil {
			t.Errorf("%s is allowed", served.Addr())
		}
	}
	if err := CheckTarget(netip.MustParseAddr("10.244.0.5")); err != nil {
		t.Error(err)
	}
}
