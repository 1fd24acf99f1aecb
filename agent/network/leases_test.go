package network

import (
	"net/netip"
	"strings"
	"testing"
)

func TestLeases(t *testing.T) {
	dir := t.TempDir()
	open := func() *leases {
		l, err := openLeases(dir)
		if err != nil {
			t.Fatal(err)
		}
		l.setPool(pool{addresses: netip.MustParsePrefix("10.1.0.0/29")})
		return l
	}
	l := open()
	expect := func(pod, wanted string) {
		t.Helper()
		if held, _, err := l.take(pod, func(*lease) {}); err != nil || held.Address.String() != wanted {
			t.Fatalf("pod %s got %s, %v; want %s", pod, held.Address, err, wanted)
		}
	}
	expect("a", "10.1.0.2")
	expect("b", "10.1.0.3")
	if _, err := l.release("a"); err != nil {
		t.Fatal(err)
	}
	expect("c", "10.1.0.4") // a's address rests

	l = open()
	expect("b", "10.1.0.3")
	expect("d", "10.1.0.5")
	expect("e", "10.1.0.6")
	expect("f", "10.1.0.2")
	if _, _, err := l.take("g", func(*lease) {}); err == nil || !strings.Contains(err.Error(), "10.1.0.0/29 is in use") {
		t.Errorf("a full range gave %v", err)
	}
}
