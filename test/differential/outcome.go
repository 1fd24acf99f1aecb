package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The facts that are not paths in an object.
const (
	codeFact   = "HTTP code"
	reasonFact = "Status reason"
)

// outcome is an answer without what two correct servers may disagree on.
type outcome struct {
	// facts maps each path in the answer to its value.
	facts map[string]string
	// message explains a refusal. Its wording is not compared.
	message string
}

var (
	tokenVolume = regexp.MustCompile(`kube-api-access-[a-z0-9]{5}`)
	timestamp   = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
	age         = regexp.MustCompile(`\b(\d+[smhdy]){1,2}\b`)
	nodePort    = regexp.MustCompile(`:3\d{4}/`)
	// allocated are the fields whose values the server picks.
	allocated = regexp.MustCompile(`^(metadata\.uid|spec\.(clusterIPs?(\[\d\])?|ports\[\d+\]\.nodePort|healthCheckNodePort))$`)
	// ignored are those that depend on how the server runs or who is asking.
	ignored = regexp.MustCompile(`^(metadata\.resourceVersion|details\.uid|columnDefinitions\[\d+\]\.description|rows\[\d+\]\.object` +
		`|spec\.(username|groups|extra)|status\.(userInfo|resourceRules|nonResourceRules|reason|error))$`)
)

func settle(a answer, withWarnings bool) outcome {
	o := outcome{facts: map[string]string{codeFact: fmt.Sprint(a.code)}}
	if !a.ok() {
		o.message, o.facts[reasonFact] = find[string](a.body, "message"), find[string](a.body, "reason")
		for _, cause := range find[[]any](a.body, "details", "causes") {
			o.facts["cause "+tokenVolume.ReplaceAllString(find[string](cause, "field"), "TOKEN")+" "+find[string](cause, "reason")] = "given"
		}
		return o
	}
	if withWarnings {
		warnings := slices.DeleteFunc(a.warnings, func(w string) bool { return strings.Contains(w, "Skiff stores this object") })
		o.message, o.facts["warned"] = strings.Join(warnings, "; "), fmt.Sprint(len(warnings) > 0)
	}
	var generated []string
	metadata := find[object](a.body, "metadata")
	if a.body["kind"] == "Table" {
		metadata = find[object](a.body, "rows", 0, "object", "metadata")
	}
	if id := find[string](metadata, "uid"); id != "" {
		generated = append(generated, id, "UID")
	}
	// The server shortens a long prefix.
	if name, prefix := find[string](metadata, "name"), find[string](metadata, "generateName"); prefix != "" && strings.HasPrefix(name, prefix[:min(len(prefix), 58)]) {
		generated = append(generated, name, "NAME")
	}
	for i, column := range find[[]any](a.body, "columnDefinitions") {
		if find[string](column, "name") == "Requestor" {
			a.body = replaced(a.body, path{"rows", 0, "cells", i}, "USER")
		}
	}
	// Upstream gives an IPAddress a cell for which it has no column.
	if cells := find[[]any](a.body, "rows", 0, "cells"); len(cells) > len(find[[]any](a.body, "columnDefinitions")) {
		a.body = replaced(a.body, path{"rows", 0, "cells", len(cells) - 1}, nil)
	}
	o.flatten("", a.body, strings.NewReplacer(generated...))
	return o
}

func (o outcome) flatten(at string, value any, generated *strings.Replacer) {
	if value == nil || ignored.MatchString(at) {
		return
	}
	fields, items := find[object](value), find[[]any](value)
	for key, field := range fields {
		o.flatten(strings.TrimPrefix(at+"."+key, "."), field, generated)
	}
	for i, item := range items {
		o.flatten(fmt.Sprintf("%s[%d]", at, i), item, generated)
	}
	if len(fields)+len(items) > 0 {
		return
	}
	encoded, _ := json.Marshal(value) // it was decoded from JSON
	text := tokenVolume.ReplaceAllString(generated.Replace(string(encoded)), "TOKEN")
	text = timestamp.ReplaceAllStringFunc(text, func(moment string) string {
		if parsed, _ := time.Parse(time.RFC3339, moment); time.Since(parsed).Abs() < 24*time.Hour {
			return "NOW"
		}
		return moment
	})
	if strings.HasPrefix(at, "rows[") {
		text = nodePort.ReplaceAllString(age.ReplaceAllString(text, "AGE"), ":PORT/")
		if _, err := netip.ParseAddr(find[string](value)); err == nil {
			text = "ADDRESS"
		}
	}
	if allocated.MatchString(at) && value != "None" {
		text = "ALLOCATED"
	}
	o.facts[at] = text
}

// differences lists the paths at which two outcomes disagree.
func differences(a, b outcome) (paths []string) {
	for at, value := range a.facts {
		if b.facts[at] != value {
			paths = append(paths, at)
		}
	}
	for at := range b.facts {
		if _, shared := a.facts[at]; !shared {
			paths = append(paths, at)
		}
	}
	slices.Sort(paths)
	return paths
}

// summary gives a refusal's fields, or the digest of an object.
func (o outcome) summary() string {
	digest, causes := sha256.New(), ""
	for _, at := range sortedKeys(o.facts) {
		fmt.Fprintln(digest, at, o.facts[at])
		if cause, found := strings.CutPrefix(at, "cause"); found {
			causes += strings.Replace(cause, " FieldValue", ":", 1)
		}
	}
	if reason, refused := o.facts[reasonFact]; refused {
		return o.facts[codeFact] + cmp.Or(causes, " "+reason)
	}
	return fmt.Sprintf("%s %x", o.facts[codeFact], digest.Sum(nil)[:6])
}
