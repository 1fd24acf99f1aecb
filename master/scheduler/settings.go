package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/yamlfile"
	"skiff/master/control"
)

// The ConfigMap whose settings take the place of the file's.
var settingsMap = control.Key{Namespace: metav1.NamespaceSystem, Name: "skiff-scheduler"}

const (
	settingsKey = "scheduler.yaml"
	heaviest    = 100
)

// Settings say how nodes are compared.
type Settings struct {
	pack    bool
	weights weights
	// These weigh the resources within a node's use.
	cpu, memory float64
	others      []weighted
}

type weights struct{ taints, nodeAffinity, podAffinity, topologySpread, siblings, use, balance, images float64 }

type weighted struct {
	name   corev1.ResourceName
	weight float64
}

// ReadSettings returns the defaults if path is empty.
func ReadSettings(path string) (Settings, error) {
	return readSettings(func(setters yamlfile.Setters) error {
		if path == "" {
			return nil
		}
		return yamlfile.Read(path, setters)
	})
}

func settingsIn(object *corev1.ConfigMap) (Settings, error) {
	text, found := object.Data[settingsKey]
	if !found {
		return Settings{}, fmt.Errorf("there is no key %s", settingsKey)
	}
	return readSettings(func(setters yamlfile.Setters) error { return yamlfile.Parse([]byte(text), setters) })
}

func readSettings(read func(yamlfile.Setters) error) (Settings, error) {
	s := Settings{cpu: 1, memory: 1, weights: weights{taints: 3, nodeAffinity: 2, podAffinity: 2, topologySpread: 2, siblings: 1.5, use: 1, balance: 1, images: 1}}
	w := &s.weights
	// The keys are read in alphabetical order, so weights can override what the strategy implies.
	err := read(yamlfile.Setters{
		"resources": s.readResources,
		"strategy": yamlfile.Text(func(strategy string) error {
			if s.pack = strategy == "pack"; s.pack {
				w.siblings, w.balance = 0, 0 // either would undo it
			} else if strategy != "spread" {
				return fmt.Errorf("%q is neither spread nor pack", strategy)
			}
			return nil
		}),
		"weights": yamlfile.Mapping(yamlfile.Setters{
			"taints": weight(&w.taints), "nodeAffinity": weight(&w.nodeAffinity), "podAffinity": weight(&w.podAffinity), "topologySpread": weight(&w.topologySpread),
			"siblings": weight(&w.siblings), "use": weight(&w.use), "balance": weight(&w.balance), "images": weight(&w.images),
		}),
	})
	return s, err
}

func (s *Settings) readResources(value *yaml.Node) error {
	var given map[corev1.ResourceName]yaml.Node
	if value.Decode(&given) != nil {
		return fmt.Errorf("expected lines such as %s: 1, with each name once", corev1.ResourceCPU)
	}
	for _, name := range slices.SortedFunc(maps.Keys(given), cmp.Compare) {
		var into *float64
		switch {
		case name == corev1.ResourceCPU:
			into = &s.cpu
		case name == corev1.ResourceMemory:
			into = &s.memory
		case name == corev1.ResourceEphemeralStorage, strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix), strings.Contains(string(name), "/"):
			s.others = append(s.others, weighted{name: name})
			into = &s.others[len(s.others)-1].weight
		default:
			return fmt.Errorf("%q is not cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME", name)
		}
		if err := weight(into)(new(given[name])); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func weight(into *float64) func(*yaml.Node) error {
	return yamlfile.Text(func(text string) (err error) {
		if *into, err = strconv.ParseFloat(text, 64); err == nil && *into >= 0 && *into <= heaviest {
			return nil
		}
		return fmt.Errorf("%q is not a number from 0 to %d", text, heaviest)
	})
}
