package local

import (
	"os"
	"path/filepath"
	"testing"
)

func TestResolvConfPassesOverALoopbackResolver(t *testing.T) {
	dir := t.TempDir()
	stub, upstream := filepath.Join(dir, "stub"), filepath.Join(dir, "upstream")
	for path, text := range map[string]string{stub: "nameserver 127.0.0.53\n", upstream: "nameserver fe80::1\nnameserver 192.0.2.53\nsearch example.com\n"} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got := string(resolvConf([]string{stub, filepath.Join(dir, "missing"), upstream}))
	if wanted := "nameserver 192.0.2.53\nsearch example.com\n"; got != wanted {
		t.Errorf("got %q, want %q", got, wanted)
	}
}
