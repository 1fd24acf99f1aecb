package provision

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readSpecText(t *testing.T, text string) (Spec, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadSpec(path)
}

func TestReadSpecAsPeopleSaveIt(t *testing.T) {
	wanted := Spec{Name: "007", Nodes: 3}
	for name, text := range map[string]string{
		"plain":           "name: 007\nnodes: 3\n",
		"Windows":         "\ufeffname: 007\r\nnodes: 3\r\n",
		"empty documents": "---\n# nothing\n---\nname: 007\nnodes: 3\n---\n",
		"quoted":          "name: '007'\nnodes: \"3\"\nprovider:\n",
		"JSON":            `{"name": "007", "nodes": 3}`,
	} {
		if got, err := readSpecText(t, text); got != wanted || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestReadSpecNamesTheMistake(t *testing.T) {
	for text, wanted := range map[string]string{
		"name: a\nnode: 3":             `line 2: unknown key "node"; the keys are masters, name,`,
		"nodes: 0":                     `line 1: nodes: "0" is not a whole number of at least 1`,
		"nodes: 2.5":                   `"2.5" is not a whole number`,
		"nodes: [a, b]":                "nodes: expected a single value",
		"nodes: 1\nnodes: 2":           "already defined",
		"nodes: 1\n---\nnodes: 2":      "line 3: a second document",
		"# nothing":                    "no settings",
		"name:\nnodes: 2":              `"" cannot name a cluster`,
		"nodes:3":                      "key: value",
		"name: My Cluster":             "cannot name a cluster",
		"pod-range: 10.1.2.3/16":       "write 10.1.0.0/16",
		"pod-range: fd00::/64":         "not an IPv4 range",
		strings.Repeat("#\n", 600_000): "larger than 1 MiB",
	} {
		if _, err := readSpecText(t, text); err == nil || !strings.Contains(err.Error(), wanted) {
			t.Errorf("%.30q gave %v, and should say %q", text, err, wanted)
		}
	}
}

func TestSettle(t *testing.T) {
	prefix := netip.MustParsePrefix
	fresh := Spec{Provider: "local", Nodes: 1, Masters: 1, NodeRange: prefix("172.30.0.0/24"), PodRange: prefix("10.244.0.0/16"), ServiceRange: prefix("10.96.0.0/16")}
	stored := Spec{Nodes: 3}.Over(fresh)
	for name, test := range map[string]struct {
		asked, stored, wanted Spec
		used                  []string
		refusal               string
	}{
		"a new cluster gets the defaults":      {wanted: fresh},
		"defaults do not touch a stored one":   {stored: stored, wanted: stored},
		"a stored one is resized":              {asked: Spec{Nodes: 1}, stored: stored, wanted: fresh},
		"a taken range is passed over":         {used: []string{"172.30.0.7/32"}, wanted: Spec{NodeRange: prefix("172.30.1.0/24")}.Over(fresh)},
		"chosen ranges keep clear of a VPN":    {used: []string{"10.0.0.0/8"}, wanted: Spec{PodRange: prefix("172.16.0.0/16"), ServiceRange: prefix("172.17.0.0/16")}.Over(fresh)},
		"a later route to the pod range":       {stored: stored, used: []string{"10.0.0.0/8"}, wanted: stored},
		"a later route to the node range":      {stored: stored, used: []string{"172.30.0.0/16"}, refusal: "now overlaps 172.30.0.0/16"},
		"no range is free":                     {used: []string{"10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10", "192.168.0.0/16"}, refusal: "no private /24 is free"},
		"given ranges must not overlap":        {asked: Spec{PodRange: prefix("10.0.0.0/8"), ServiceRange: prefix("10.96.0.0/16")}, refusal: "(the pod-range)"},
		"a range cannot change":                {asked: Spec{PodRange: prefix("10.1.0.0/16")}, stored: stored, refusal: "cannot change"},
		"the pod range bounds the node count":  {asked: Spec{Nodes: 3, PodRange: prefix("10.1.0.0/23")}, refusal: "room for 2"},
		"the node range bounds the node count": {asked: Spec{Nodes: 254}, refusal: "room for 253"},
		"an unknown provider":                  {asked: Spec{Provider: "moon"}, refusal: `unknown provider "moon"`},
	} {
		t.Run(name, func(t *testing.T) {
			used := map[netip.Prefix]string{}
			for _, text := range test.used {
				used[prefix(text)] = "a route"
			}
			got, err := test.asked.settle(test.stored, used)
			if test.refusal == "" && (err != nil || got != test.wanted) {
				t.Errorf("got %+v, %v; want %+v", got, err, test.wanted)
			}
			if test.refusal != "" && (err == nil || !strings.Contains(err.Error(), test.refusal)) {
				t.Errorf("got %v; want a refusal with %q", err, test.refusal)
			}
		})
	}
}
