package main

import (
	"flag"
	"os"
	"strings"
	"sync"
	"testing"
)

const recording = "testdata/answers.txt"

var recordFrom = flag.String("reference", "", "kubeconfig of a fresh Kubernetes cluster, from which to record "+recording+" again")

// answersOf puts to one server the edge cases in testdata, and a change to each field that the samples have.
func answersOf(t *testing.T, kubeconfig string) map[string]string {
	o, err := parseOptions([]string{"-depth=0", "-manifests=testdata", "-mutations=0", "-suites=samples|generated.*|manifests|tables"})
	if err != nil {
		t.Fatal(err)
	}
	target, err := connect(kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	var mutex sync.Mutex
	answers := map[string]string{}
	note := func(suite, name string, outcomes []outcome) {
		mutex.Lock()
		defer mutex.Unlock()
		answers[suite+": "+name] = outcomes[0].summary()
	}
	if err := (&session{options: o, servers: []*server{target}, judge: note}).run(t.Context()); err != nil {
		t.Fatal(err)
	}
	return answers
}

// record keeps the cases on which the two agree. The differential itself reports the others.
func record(t *testing.T, reference, skiff map[string]string) {
	var text strings.Builder
	for _, name := range sortedKeys(reference) {
		if skiff[name] == reference[name] {
			text.WriteString(name + "\t" + reference[name] + "\n")
		}
	}
	if err := os.WriteFile(recording, []byte(text.String()), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestSkiffAnswersAsKubernetesDid(t *testing.T) {
	kubeconfig, stop, err := startMaster(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := stop(); err != nil {
			t.Error(err)
		}
	}()
	answers := answersOf(t, kubeconfig)
	if *recordFrom != "" {
		record(t, answersOf(t, *recordFrom), answers)
	}
	recorded, err := os.ReadFile(recording)
	if err != nil || len(recorded) == 0 {
		t.Fatalf("no recorded answers: %v", err)
	}
	for line := range strings.Lines(string(recorded)) {
		if name, want, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t"); answers[name] != want {
			t.Errorf("%s\n   Skiff: %s\nupstream: %s", name, answers[name], want)
		}
	}
}

func TestDifferencesAreFoundAndNoiseIsNot(t *testing.T) {
	accepted := func(uid, clusterIP, protocol string) answer {
		return answer{code: 201, body: object{
			"metadata": object{"uid": uid, "resourceVersion": uid, "labels": object{"owner": uid}},
			"spec":     object{"clusterIP": clusterIP, "ports": []any{object{"protocol": protocol}}},
		}}
	}
	refused := func(message, field string) answer {
		return answer{code: 422, body: object{"reason": "Invalid", "message": message, "details": object{"causes": []any{object{"field": field, "reason": "FieldValueInvalid"}}}}}
	}
	for name, test := range map[string]struct {
		a, b answer
		want string
	}{
		"what the server picks": {accepted("u-1", "10.0.0.1", "TCP"), accepted("u-2", "10.0.0.2", "TCP"), ""},
		"a default":             {accepted("u-1", "10.0.0.1", "TCP"), accepted("u-1", "10.0.0.1", "UDP"), "spec.ports[0].protocol"},
		"headless or not":       {accepted("u-1", "10.0.0.1", "TCP"), accepted("u-1", "None", "TCP"), "spec.clusterIP"},
		"wording":               {refused("no", "spec"), refused("never", "spec"), ""},
		"the field at fault":    {refused("no", "a"), refused("no", "b"), "cause a FieldValueInvalid,cause b FieldValueInvalid"},
	} {
		if got := strings.Join(differences(settle(test.a, false), settle(test.b, false)), ","); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
