package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
)

// site is a place in an object that its schema allows.
type site struct {
	path   path
	schema schema
	// value is nil where the object has nothing.
	value any
	// missing counts the steps of the path that the object lacks.
	missing int
}

// mutation changes one field. A nil value removes it.
type mutation struct {
	path  path
	value any
}

func (m mutation) String() string {
	text, _ := json.Marshal(m.value) // it was decoded from JSON
	return fmt.Sprintf("%s=%.60s", m.path, text)
}

// random makes choices that depend on the seed and the label alone.
func random(seed uint64, label string) *rand.Rand {
	hash := fnv.New64()
	hash.Write([]byte(label))
	return rand.New(rand.NewPCG(seed, hash.Sum64()))
}

func pick[T any](r *rand.Rand, items []T, count int) []T {
	r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items[:min(count, len(items))]
}

// sites lists every place in obj, and those within depth steps of one.
func sites(s schema, obj object, depth int) []site {
	var found []site
	var visit func(at site, enclosing []string)
	visit = func(at site, enclosing []string) {
		descend := func(step any, s schema) {
			child := site{at.path.with(step), s, find[any](at.value, step), at.missing}
			if child.value == nil {
				child.missing++
			}
			if child.missing > depth {
				return
			}
			found = append(found, child)
			if child.value != nil || s.name == "" || !slices.Contains(enclosing, s.name) { // a schema may contain itself
				visit(child, append(enclosing, s.name))
			}
		}
		for _, name := range sortedKeys(at.schema.properties()) {
			if !isServers(at, name) {
				descend(name, at.schema.below("properties", name))
			}
		}
		if values := at.schema.below("additionalProperties"); values.node != nil {
			for _, key := range sortedKeys(find[object](at.value)) {
				descend(key, values)
			}
		}
		for i := 0; at.schema.node["items"] != nil && i < max(1, len(find[[]any](at.value))); i++ {
			descend(i, at.schema.below("items"))
		}
	}
	visit(site{schema: s, value: obj}, nil)
	return found
}

// isServers reports the fields that route a request, or that the server keeps.
func isServers(parent site, name string) bool {
	if parent.schema.is("ObjectMeta") {
		return !slices.Contains([]string{"name", "generateName", "labels", "annotations", "finalizers"}, name)
	}
	return len(parent.path) == 0 && (name == "apiVersion" || name == "kind")
}

var index = regexp.MustCompile(`\[\d+\]`)

// everyField picks one site for each field of a kind, among those that the samples come closest to.
func everyField(seed uint64, samples [][]site) [][]site {
	type choice struct {
		site
		sample int
		lot    uint64
	}
	best := map[string]choice{}
	for i, sample := range samples {
		for _, s := range sample {
			field := index.ReplaceAllString(s.path.String(), "[]")
			c := choice{s, i, random(seed, fmt.Sprint(i, s.path)).Uint64()}
			if rival, found := best[field]; !found || cmp.Or(cmp.Compare(c.missing, rival.missing), cmp.Compare(c.lot, rival.lot)) < 0 {
				best[field] = c
			}
		}
	}
	chosen := make([][]site, len(samples))
	for _, field := range sortedKeys(best) {
		c := best[field]
		chosen[c.sample] = append(chosen[c.sample], c.site)
	}
	return chosen
}

// mutations tries up to count values at each site. What it picks for one does not depend on the others.
func mutations(seed uint64, label string, sites []site, count int) (all []mutation) {
	for _, s := range sites {
		values := candidates(s.schema, s.value)
		if s.value != nil {
			values = append(values, nil)
		}
		for _, value := range pick(random(seed, label+s.path.String()), values, count) {
			all = append(all, mutation{s.path, value})
		}
	}
	return all
}

// candidates are values for a field, the first of them the likeliest to be valid.
func candidates(s schema, current any) []any {
	switch format := find[string](s.node, "format"); {
	case s.is("Quantity"):
		return []any{"2", "0", "-1", "1500m", "0.0001", "64Gi"}
	case s.is("IntOrString") || find[bool](s.node, "x-kubernetes-int-or-string"):
		return []any{2, 0, -1, 70000, "0%", "50%", "150%", "http", "Not Valid"}
	case format == "date-time":
		return []any{"2020-02-03T04:05:06.000000Z", "yesterday"}
	case format == "byte":
		return []any{"c2tpZmY=", "", "not base64"}
	case s.node["enum"] != nil:
		return append(slices.Clone(find[[]any](s.node, "enum")), "", "Other")
	}
	switch find[string](s.node, "type") {
	case "boolean":
		return []any{true, false}
	case "integer", "number":
		return []any{1, 0, -1, 2, 101, 3601, 70000, 1 << 33, "1"}
	case "string":
		return []any{"other", "", "Not Valid!", "Upper", "a.b", "example.com/a", "192.0.2.7", "/a/../b", "*", strings.Repeat("x", 64), strings.Repeat("y", 300)}
	case "array":
		items := find[[]any](current)
		values := []any{[]any{candidates(s.below("items"), nil)[0]}, []any{}}
		if len(items) > 0 {
			values = append(values, append(slices.Clip(items), items[0]))
		}
		return values
	}
	values := []any{object{}}
	if entry := s.below("additionalProperties"); entry.node != nil {
		for _, key := range []string{"other", "example.com/a", "Not Valid!", "cpu", "storage"} {
			values = append(values, replaced(find[object](current), path{key}, candidates(entry, nil)[0]))
		}
	}
	return values
}
