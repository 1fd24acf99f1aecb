package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// The suites, each scored on its own.
const (
	manifestSuite  = "manifests"
	mutationSuite  = "mutations"
	updateSuite    = "updates"
	sampleSuite    = "samples"
	generatedSuite = "generated"
	changeSuite    = "generated-updates"
	tableSuite     = "tables"
	discoverySuite = "discovery"
)

// newerDefault is a StatefulSet's field that an older reference describes, but keeps only behind a feature gate.
var newerDefault = regexp.MustCompile(`updateStrategy\.(f:)?rollingUpdate\.(f:)?maxUnavailable$`)

type score struct{ cases, accepted, agreed int }

// report tallies the verdicts, and groups the cases that differ in the same way.
type report struct {
	options
	mutex   sync.Mutex
	scores  map[string]score
	crashes int
	groups  map[string][]string
}

func newReport(o options) *report {
	return &report{options: o, scores: map[string]score{}, groups: map[string][]string{}}
}

func (r *report) add(suite, name string, outcomes []outcome) {
	reference, skiff := outcomes[0], outcomes[1]
	paths := slices.DeleteFunc(differences(reference, skiff), func(at string) bool {
		return reference.facts[at] == "" && newerDefault.MatchString(at)
	})
	r.mutex.Lock()
	defer r.mutex.Unlock()
	s := r.scores[suite]
	if reference.facts[codeFact] == fmt.Sprint(crashed) && !strings.HasPrefix(skiff.facts[codeFact], "5") {
		r.crashes++ // there is nothing to agree with
		return
	}
	s.cases++
	if reference.facts[reasonFact] == "" {
		s.accepted++
	}
	if len(paths) == 0 {
		s.agreed++
	} else {
		signature, detail := describe(paths, reference, skiff)
		r.groups[signature] = append(r.groups[signature], "  "+suite+": "+name+"\n"+detail)
	}
	r.scores[suite] = s
}

func describe(paths []string, reference, skiff outcome) (signature, detail string) {
	if reference.facts[codeFact] != skiff.facts[codeFact] {
		signature = fmt.Sprintf("reference %.120s, Skiff %.120s", refusal(reference), refusal(skiff))
		paths = nil
	}
	for _, at := range paths[:min(len(paths), 4)] {
		signature = cmp.Or(signature, at)
		detail += fmt.Sprintf("    %.200s: reference %.200s, Skiff %.200s\n", at, cmp.Or(reference.facts[at], "-"), cmp.Or(skiff.facts[at], "-"))
	}
	for i, message := range []string{reference.message, skiff.message} {
		if message != "" {
			detail += fmt.Sprintf("    %s says: %.400q\n", []string{"reference", "Skiff"}[i], message)
		}
	}
	return inTemplate.ReplaceAllString(index.ReplaceAllString(signature, "[]"), "spec."), detail
}

// inTemplate lets a difference in the rules for pods show once, and not once for each workload.
var inTemplate = regexp.MustCompile(`(spec\.)?(jobTemplate\.spec\.)?template\.spec\.`)

func refusal(o outcome) string {
	if o.facts[reasonFact] == "" {
		return o.facts[codeFact]
	}
	return o.summary()
}

// finish prints the report. It fails below full agreement on the manifests, or 99% on another suite.
func (r *report) finish(out io.Writer) error {
	for _, signature := range sortedKeys(r.groups) {
		cases := r.groups[signature]
		slices.Sort(cases)
		fmt.Fprintf(out, "%.260s (%d)\n%s", signature, len(cases), strings.Join(cases[:min(len(cases), r.examples)], ""))
	}
	if r.crashes > 0 {
		fmt.Fprintf(out, "\nNot counted: %d cases that Skiff answered and the reference dropped.\n", r.crashes)
	}
	var failures []error
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSUITE\tCASES\tACCEPTED\tDIFFER\tAGREEMENT")
	for _, suite := range sortedKeys(r.scores) {
		s := r.scores[suite]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.2f%%\n", suite, s.cases, s.accepted, s.cases-s.agreed, 100*float64(s.agreed)/float64(s.cases))
		if s.agreed*100 < s.cases*99 || suite == manifestSuite && s.agreed < s.cases {
			failures = append(failures, fmt.Errorf("too many differences in %s", suite))
		}
	}
	return errors.Join(append(failures, table.Flush())...)
}
