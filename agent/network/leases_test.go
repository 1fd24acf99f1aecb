package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skiff/internal/ranges"
)

func TestLeases(t *testing.T) {
	dir := t.TempDir()
	open := func() *leases {
		l, err := openLeases(dir)
		if err != nil {
			t.Fatal(err)
		}
		l.setPool(pool{ranges: ranges.Prefixes{netip.MustParsePrefix("10.1.0.0/29")}})
		return l
	}
	l := open()
	expect := func(pod, wanted string) {
		t.Helper()
		if held, _, err := l.take(pod, func(*lease) {}); err != nil || held.Addresses.String() != wanted {
			t.Fatalf("pod %s got %s, %v; want %s", pod, held.Addresses, err, wanted)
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

func TestALeaseOfAnEarlierReleaseIsKept(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "a.json"), []byte(`{"address":"10.1.0.9","link":"skpa"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	l, err := openLeases(dir)
	if err != nil {
		t.Fatal(err)
	}
	l.setPool(pool{ranges: ranges.Prefixes{netip.MustParsePrefix("10.1.0.0/24"), netip.MustParsePrefix("fd00:1::/64")}})
	for pod, wanted := range map[string]string{"a": "10.1.0.9", "b": "10.1.0.10"} {
		if held, _, err := l.take(pod, func(*lease) {}); err != nil || held.Addresses[0].String() != wanted || !held.Addresses[1].Is6() {
			t.Errorf("pod %s got %s, %v; want %s and an IPv6 address", pod, held.Addresses, err, wanted)
		}
	}
}
