package cli

import (
	"strings"
	"testing"
)

func TestFlagsMayFollowArguments(t *testing.T) {
	for line, wanted := range map[string]string{
		"token revoke a --name n b":   "token revoke --name n -- a b",
		"image load - --context=c":    "image load --context=c -- -",
		"image load a -- --odd-name":  "image load -- a --odd-name",
		"init file --name":            "init --name",
		"up --nodes 3 --yes":          "up --nodes 3 --yes",
		"image load --kubeconfig - x": "image load --kubeconfig - -- x",
	} {
		if got := strings.Join(flagsFirst(newApp(), strings.Fields("skiff "+line))[1:], " "); got != wanted {
			t.Errorf("%q became %q, not %q", line, got, wanted)
		}
	}
}
