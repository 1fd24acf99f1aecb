package provision

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"skiff/internal/ranges"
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
	wanted := Spec{Name: "007", Nodes: 3, Extras: &Extras{}}
	for name, text := range map[string]string{
		"plain":           "name: 007\nnodes: 3\n",
		"Windows":         "\ufeffname: 007\r\nnodes: 3\r\n",
		"empty documents": "---\n# nothing\n---\nname: 007\nnodes: 3\n---\n",
		"quoted":          "name: '007'\nnodes: \"3\"\nprovider:\n",
		"JSON":            `{"name": "007", "nodes": 3}`,
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split("name: 007\r\nnodes: 3\r\n", ""), "\x00") + "\x00",
	} {
		if got, err := readSpecText(t, text); !reflect.DeepEqual(got, wanted) || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestReadSpecNamesTheMistake(t *testing.T) {
	for text, wanted := range map[string]string{
		"name: a\nnode: 3":        `line 2: unknown key "node"; the keys are add-ons, api-host,`,
		"nodes: 0":                `line 1: nodes: "0" is not a whole number of at least 1`,
		"nodes: 2.5":              `"2.5" is not a whole number`,
		"nodes: [a, b]":           "nodes: expected a single value",
		"nodes: 1\nnodes: 2":      "already defined",
		"nodes: 1\n---\nnodes: 2": "line 3: a second document",
		"# nothing":               "no settings",
		"name:\nnodes: 2":         `"" cannot name a cluster`,
		"nodes:3":                 "key: value",
		"ssh:\n\tuser: me":        "not tabs",
		"name: My Cluster":        "cannot name a cluster",
		"pod-range: 10.1.2.3/16":  "write 10.1.0.0/16",
		"node-range: fd00::/64":   "not an IPv4 range",
		"provider: moon":          `line 1: provider: unknown provider "moon"`,
		"machines:\n- host: a\n- host: b\n  rol: master":     `line 4: unknown key "rol"`,
		"machines:\n- host: a\n  role: boss":                 `line 3: role: "boss" is neither master nor node`,
		"machines:\n- {role: master}\n- {role: master}":      "line 3: this release runs one master",
		"machines:\n- a\n- b\n- a":                           "line 4: an earlier machine has the same host",
		"machines:\n- a\n-\n- b":                             "line 3: ",
		"machines: []":                                       "line 1: machines: the list is empty",
		"machines:\n- -oProxyCommand=x":                      "line 2: \"-oProxyCommand=x\" is not [USER@]HOST[:PORT]",
		"machines: ['a;b']":                                  "is not [USER@]HOST[:PORT]",
		"machines: ['me:password@a']":                        "is not [USER@]HOST[:PORT]",
		"machines: ['a:99999']":                              "is not [USER@]HOST[:PORT]",
		"machines:\n- name: Web_1":                           "line 2: name: \"Web_1\" cannot name a node",
		"machines:\n- labels:\n    a: b\n    c: d e":         "line 4: c: \"d e\"",
		"machines:\n- labels: [a=b]":                         "line 2: labels: expected lines of the form key: value",
		"machines:\n- taints:\n  - a:NoSchedule\n  - a=b":    "line 4: \"a=b\" does not end in :NoSchedule",
		"nodes: 3\nmachines: [a, b]":                         "nodes: 3, but lists 2 machines",
		"ssh:\n  host-keys: any":                             "line 2: host-keys:",
		"ssh:\n  jump: a,-b":                                 "line 2: jump:",
		"registry-mirrors:\n  docker.io: mirror.example.com": "line 2: \"mirror.example.com\" is not an http",
		"binaries: {riscv: a}":                               "neither amd64 nor arm64",
		"name: a\nextra:\n  - b":                             `line 2: unknown key "extra"`,
		strings.Repeat("#\n", 600_000):                       "larger than 1 MiB",
	} {
		if _, err := readSpecText(t, text); err == nil || !strings.Contains(err.Error(), wanted) {
			t.Errorf("%.30q gave %v, and should say %q", text, err, wanted)
		}
	}
}

const whole = `
name: prod
machines:
- host: admin@one:2222
  role: master
  name: one
  address: 10.0.0.1
- host: two
  name: "007"
  address: 10.0.0.2
  labels: {disk: ssd, cores: 8, flag: }
  taints: dedicated=db:NoSchedule
pod-range: 10.1.0.0/16
service-range: 10.2.0.0/16
api-host: api.example.com
registry-mirrors: {docker.io: [https://a.example.com, http://b.example.com:5000/v2]}
add-ons: [/srv/manifests]
disable: ingress
binaries: {arm64: /srv/skiff}
ssh: {user: me, port: 22, key: /k, jump: "a,me@b:2", config: /c, known-hosts: /h, host-keys: accept-new}
vagrant: {provider: libvirt, box: b, cpus: 1, memory: 512}
`

func TestAWholeSpecIsStoredAsItWasRead(t *testing.T) {
	read, err := readSpecText(t, whole)
	if err != nil {
		t.Fatal(err)
	}
	if second := read.Machines[1]; second.Labels["cores"] != "8" || len(second.Labels) != 3 || second.Taints[0] != "dedicated=db:NoSchedule" || len(read.Extras.Mirrors["docker.io"]) != 2 {
		t.Errorf("got %+v and %+v", read, read.Extras)
	}
	if windows, err := readSpecText(t, "\ufeff"+strings.ReplaceAll(whole, "\n", "\r\n")); err != nil || !reflect.DeepEqual(windows, read) {
		t.Errorf("as saved on Windows, it gave %+v, %v", windows, err)
	}
	read.Provider = SSHProvider
	text, err := yaml.Marshal(read)
	if again, readErr := readSpecText(t, string(text)); err != nil || readErr != nil || !reflect.DeepEqual(again, read) {
		t.Errorf("stored as\n%s\nit gave %+v, %v, %v", text, again, err, readErr)
	}
}

func TestInitWritesFilesThatReadWithAndWithoutTheirComments(t *testing.T) {
	example := regexp.MustCompile(`(?m)^( *)# ( *(?:- .*|[a-z][\w.-]*:(?: .*)?))$`)
	for _, kind := range []string{LocalProvider, SSHProvider, VagrantProvider} {
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		if err := Init(path, "trial", kind); err != nil {
			t.Fatal(err)
		}
		if spec, err := ReadSpec(path); err != nil || spec.Provider != kind || spec.Name != "trial" {
			t.Errorf("%s: got %+v, %v", kind, spec, err)
		}
		text, _ := os.ReadFile(path)
		uncommented := strings.Replace(example.ReplaceAllString(string(text), "$1$2"), "nodes: 3", "", 1)
		if spec, err := readSpecText(t, uncommented); err != nil || len(spec.Extras.AddOns) != 1 {
			t.Errorf("%s: %v, from:\n%s", kind, err, uncommented)
		}
		if err := Init(path, "other", kind); err == nil {
			t.Errorf("%s: the file was replaced", kind)
		}
	}
}

func TestAStoredCountOfNodesStillOpens(t *testing.T) {
	home := t.TempDir()
	const stored = "name: old\nprovider: local\nnodes: 2\nmasters: 1\nnode-range: 172.30.0.0/24\npod-range: 10.244.0.0/16\nservice-range: 10.96.0.0/16\n"
	if err := errors.Join(os.MkdirAll(home+"/clusters/old", 0o755), os.WriteFile(home+"/clusters/old/cluster.yaml", []byte(stored), 0o644)); err != nil {
		t.Fatal(err)
	}
	if c, err := Find(home, "old", ""); err != nil || outline(c.Spec) != "old-1*@172.30.0.2 old-2@172.30.0.3 10.244.0.0/16 10.96.0.0/16" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func outline(spec Spec) (text string) {
	for _, m := range spec.Machines {
		text += fmt.Sprintf("%s%s@%s ", m.Name, map[bool]string{true: "*"}[m.Master], m.Address)
	}
	return text + fmt.Sprint(spec.PodRange, " ", spec.ServiceRange)
}

func TestSettle(t *testing.T) {
	const (
		usual = " 10.244.0.0/16 10.96.0.0/16"
		one   = "c-1*@172.30.0.2"
		three = one + " c-2@172.30.0.3 c-3@172.30.0.4"
		hosts = "machines: [{host: x, name: a, address: 10.0.0.1}, {host: y, name: b, address: 10.0.0.2}]"
	)
	for name, test := range map[string]struct {
		stored, asked string
		used          []string
		wanted        string
	}{
		"a new cluster gets the defaults":      {wanted: one + usual},
		"defaults do not touch a stored one":   {stored: "nodes: 3", wanted: three + usual},
		"a stored one shrinks":                 {stored: "nodes: 3", asked: "nodes: 1", wanted: one + usual},
		"a stored one grows":                   {stored: "nodes: 1", asked: "nodes: 3", wanted: three + usual},
		"machines keep their addresses":        {stored: "nodes: 3", asked: "machines: [{name: c-3}, {name: db}, {name: c-1}]", wanted: "c-3@172.30.0.4 db@172.30.0.5 " + one + usual},
		"a new machine takes no other's name":  {stored: "machines: [{}, {name: c-3}]", asked: "nodes: 3", wanted: "c-3@172.30.0.3 c-4@172.30.0.4"},
		"a role chooses the master":            {asked: "machines: [{}, {role: master}]", wanted: "c-1@172.30.0.2 c-2*@172.30.0.3"},
		"the master stays":                     {stored: "nodes: 2", asked: "machines: [{name: c-2}]", wanted: "master is c-1, which can be neither removed"},
		"hosts imply ssh, and are recognised":  {stored: hosts, asked: "machines: [y, x]", wanted: "b@10.0.0.2 a*@10.0.0.1" + usual},
		"a host keeps its name":                {stored: hosts, asked: "machines: [x, {host: y, name: z}]", wanted: "cannot be renamed"},
		"ssh cannot make up a machine":         {stored: hosts, asked: "nodes: 3", wanted: "has to list each node"},
		"the master keeps its address":         {stored: hosts, asked: "machines: [{host: x, address: 10.0.0.9}]", wanted: "is 10.0.0.1 and cannot change"},
		"an address has one machine":           {asked: strings.Replace(hosts, "0.2", "0.1", 1), wanted: "both have the address"},
		"a leaving machine keeps its address":  {stored: hosts, asked: "machines: [x, {host: z, name: c, address: 10.0.0.2}]", wanted: "b, which has to be removed first"},
		"an address is in the node range":      {asked: "machines: [{address: 172.30.0.1}]", wanted: "has no room for c-1"},
		"the provider cannot change":           {stored: "nodes: 1", asked: hosts, wanted: "provider is local and cannot change"},
		"Vagrant gets a range of its own":      {asked: "provider: vagrant", wanted: "c-1*@192.168.56.2"},
		"a taken range is passed over":         {used: []string{"172.30.0.7/32"}, wanted: "c-1*@172.30.1.2" + usual},
		"chosen ranges keep clear of a VPN":    {used: []string{"10.0.0.0/8"}, wanted: one + " 172.16.0.0/16 172.17.0.0/16"},
		"a later route to the pod range":       {stored: "nodes: 1", used: []string{"10.0.0.0/8"}, wanted: one + usual},
		"a later route to the node range":      {stored: "nodes: 1", used: []string{"172.30.0.0/16"}, wanted: "now overlaps 172.30.0.0/16"},
		"no range is free":                     {used: []string{"10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10", "192.168.0.0/16"}, wanted: "no private /24 is free"},
		"given ranges must not overlap":        {asked: "{pod-range: 10.0.0.0/8, service-range: 10.96.0.0/16}", wanted: "(the pod-range)"},
		"a range cannot change":                {stored: "nodes: 1", asked: "pod-range: 10.1.0.0/16", wanted: "cannot change"},
		"the pod range bounds the node count":  {asked: "{nodes: 3, pod-range: 10.1.0.0/23}", wanted: "room for 2"},
		"the node range bounds the node count": {asked: "nodes: 254", wanted: "room for 253"},
		"an absurd count is refused at once":   {asked: "nodes: 99999999999", wanted: "too many nodes"},
	} {
		t.Run(name, func(t *testing.T) {
			settle := func(text string, stored Spec, used ranges.Used) (Spec, error) {
				spec, err := readSpecText(t, cmp.Or(text, "name: c"))
				if spec.Name = "c"; err == nil {
					spec, err = spec.over(stored)
				}
				if err != nil {
					return spec, err
				}
				return spec.settle(stored, used)
			}
			stored, used := Spec{}, ranges.Used{}
			if test.stored != "" {
				stored, _ = settle(test.stored, stored, used)
			}
			for _, text := range test.used {
				used[netip.MustParsePrefix(text)] = "a route"
			}
			spec, err := settle(test.asked, stored, used)
			got := outline(spec)
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, test.wanted) {
				t.Errorf("got %q, want %q", got, test.wanted)
			}
		})
	}
}
