package main

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Every case is a dry run, so that cases cannot affect each other.
const dryRun = "?dryRun=All"

// revisionKey is an annotation that a controller adds to Deployments.
const revisionKey = "deployment.kubernetes.io/revision"

// send makes a case's request, and drops from the answer the fields that are newer than the reference.
func (m *manifest) send(ctx context.Context, s *server, r request) (answer, error) {
	a, err := s.send(ctx, r)
	if find[string](a.body, "kind") == m.kind() {
		m.resource.schema.prune(a.body)
	}
	return a, err
}

func (m *manifest) trial(suite, name string, r request) trial {
	return trial{suite, m.label + " " + name, func(ctx context.Context, s *server) (answer, error) { return m.send(ctx, s, r) }}
}

func (m *manifest) create(obj object) request {
	return request{method: http.MethodPost, path: m.resource.collection(m.namespace()) + dryRun, body: obj}
}

func inStatus(s site) bool { return s.path[0] == "status" }

func outsideStatus(sites []site) []site { return slices.DeleteFunc(slices.Clone(sites), inStatus) }

// someMutations picks among the fields that a manifest has, and their neighbours.
func (s *session) someMutations(m *manifest, purpose string) []mutation {
	r := random(s.seed, m.label+purpose)
	present, near := outsideStatus(sites(m.resource.schema, m.object, 0)), outsideStatus(sites(m.resource.schema, m.object, 1))
	return mutations(s.seed, m.label+purpose, append(pick(r, present, s.mutations-s.mutations/4), pick(r, near, s.mutations/4)...), 1)
}

// creates are the cases that need nothing stored.
func (s *session) creates(m *manifest) []trial {
	if !s.kinds.MatchString(m.kind()) {
		return nil
	}
	suite, mutated, changes := manifestSuite, mutationSuite, s.someMutations(m, "create")
	if m.isSample {
		suite, mutated, changes = sampleSuite, generatedSuite, mutations(s.seed, m.label, outsideStatus(m.fields), s.values)
	}
	strict, table := m.create(m.object), m.create(m.object)
	strict.path += "&fieldValidation=Strict"
	table.accept = asTable
	trials := []trial{m.trial(suite, "create", strict)}
	if m.resource.can("list") {
		trials = append(trials, m.trial(tableSuite, "create", table))
	}
	if m.isSample && m.resource.can("update") {
		trials = append(trials, m.trial(suite, "update of nothing", request{method: http.MethodPut, path: m.resource.item(m.object) + dryRun, body: m.object}))
		trials = append(trials, m.selections()...)
	}
	for _, change := range changes {
		trials = append(trials, m.trial(mutated, change.String(), m.create(replaced(m.object, change.path, change.value))))
	}
	return trials
}

// selections ask which of a kind's outer fields a list can select by.
func (m *manifest) selections() (trials []trial) {
	for _, field := range m.fields {
		name := field.path.String()
		if len(field.path) > 2 || strings.ContainsAny(name, "[/") || field.schema.node["type"] == "array" {
			continue
		}
		query := m.resource.collection(m.namespace()) + "?labelSelector=absent&fieldSelector=" + url.QueryEscape(name+"=x")
		trials = append(trials, m.trial(discoverySuite, "select by "+name, request{method: http.MethodGet, path: query}))
	}
	return trials
}

// update sends a server's own copy of the object back to it, edited.
func (m *manifest) update(suite, name, subresource, accept string, edit func(stored object) object) trial {
	item := m.resource.item(m.object)
	ask := func(ctx context.Context, s *server) (a answer, err error) {
		for range 10 { // a controller may write in between
			stored, err := s.read(ctx, item)
			if err != nil {
				return a, err
			}
			r := request{http.MethodPut, strings.TrimSuffix(item+"/"+subresource, "/") + dryRun, accept, edit(stored)}
			if a, err = m.send(ctx, s, r); err != nil {
				return a, err
			} else if a.code != http.StatusConflict {
				break
			}
		}
		return withoutControllers(a, subresource == "status" || subresource == "approval"), nil
	}
	return trial{suite, strings.Join(strings.Fields(m.label+" update "+subresource), " ") + " " + name, ask}
}

// withoutControllers drops what shows whether a controller has got to the object yet.
func withoutControllers(a answer, keepStatus bool) answer {
	metadata := find[object](a.body, "metadata")
	if a.ok() && !keepStatus && a.body["kind"] != "Status" {
		delete(a.body, "status")
	}
	if spec := find[object](a.body, "spec"); a.body["kind"] == "Node" && spec != nil {
		spec["taints"] = slices.DeleteFunc(find[[]any](spec, "taints"), func(taint any) bool {
			return strings.HasPrefix(find[string](taint, "key"), "node.kubernetes.io/")
		})
	}
	delete(metadata, "managedFields")
	delete(find[object](metadata, "annotations"), revisionKey)
	delete(find[object](metadata, "annotations"), "autoscaling.alpha.kubernetes.io/conditions") // status, in autoscaling/v1
	if len(find[object](metadata, "annotations")) == 0 {
		delete(metadata, "annotations")
	}
	return a
}

// changes are the cases that need the manifest stored.
func (s *session) changes(m *manifest) (trials []trial) {
	if !s.kinds.MatchString(m.kind()) {
		return nil
	}
	mutate := func(suite, subresource string, changes []mutation) {
		for _, change := range changes {
			trials = append(trials, m.update(suite, change.String(), subresource, "", func(stored object) object {
				if subresource == "status" || subresource == "approval" {
					stored = replaced(stored, path{"status"}, m.object["status"])
				}
				return replaced(stored, change.path, change.value)
			}))
		}
	}
	suite := updateSuite
	if m.isSample {
		suite = sampleSuite
	}
	trials = append(trials, m.update(suite, "to the manifest", "", "", func(stored object) object {
		obj := replaced(m.object, path{"metadata", "resourceVersion"}, find[any](stored, "metadata", "resourceVersion"))
		if revision := (path{"metadata", "annotations", revisionKey}); find[any](stored, revision...) != nil {
			return replaced(obj, revision, find[any](stored, revision...))
		}
		return obj
	}))
	if !m.isSample {
		mutate(updateSuite, "", s.someMutations(m, "update"))
		return trials
	}
	trials = append(trials, m.update(suite, "without a version", "", "", func(stored object) object {
		return replaced(stored, path{"metadata", "resourceVersion"}, nil)
	}), m.read(suite, "delete", request{method: http.MethodDelete, path: m.resource.item(m.object) + dryRun}))
	// Deep in what the sample lacks, an update meets only the rules that a create has met.
	near := slices.DeleteFunc(outsideStatus(m.fields), func(s site) bool { return s.missing > 1 })
	mutate(changeSuite, "", mutations(s.seed, m.label+"update", near, s.values))
	ofStatus := slices.DeleteFunc(slices.Clone(m.fields), func(s site) bool { return !inStatus(s) })
	outer := slices.DeleteFunc(slices.Clone(near), func(s site) bool { return len(s.path) > 2 })
	for _, subresource := range m.resource.subresources {
		switch subresource {
		case "scale":
			trials = append(trials, m.read(suite, "get scale", request{method: http.MethodGet, path: m.resource.item(m.object) + "/scale"}))
		case "status", "approval":
			withStatus := func(stored object) object { return replaced(stored, path{"status"}, m.object["status"]) }
			trials = append(trials, m.update(suite, "to the sample's", subresource, "", withStatus))
			// Upstream has no table for these subresources.
			if subresource == "status" && !slices.Contains([]string{"APIService", "Boat", "CustomResourceDefinition", "ResourceClaim"}, m.kind()) {
				trials = append(trials, m.update(tableSuite, "to the sample's", subresource, asTable, withStatus))
			}
			mutate(changeSuite, subresource, mutations(s.seed, m.label+subresource, slices.Concat(ofStatus, outer), s.values))
		default:
			if subresource == "resize" && find[object](m.object, "spec", "resources") != nil {
				continue // the reference cannot yet resize a pod that has resources of its own
			}
			about := map[string]string{"resize": "ontainers[0].res", "ephemeralcontainers": "ephemeralContainers"}[subresource]
			own := slices.DeleteFunc(outsideStatus(m.fields), func(s site) bool { return s.missing > 3 || !strings.Contains(s.path.String(), about) })
			mutate(changeSuite, subresource, mutations(s.seed, m.label+subresource, slices.Concat(own, outer), s.values))
		}
	}
	return trials
}

// read is a case whose answer is the stored object, or part of it.
func (m *manifest) read(suite, name string, r request) trial {
	return trial{suite, m.label + " " + name, func(ctx context.Context, s *server) (answer, error) {
		a, err := m.send(ctx, s, r)
		return withoutControllers(a, false), err
	}}
}

// compareDiscovery asks about each resource that the reference has, alpha versions aside. Skiff, being newer, may have more.
func (s *session) compareDiscovery(ctx context.Context) error {
	groups, err := s.servers[0].read(ctx, "/apis")
	if err != nil {
		return err
	}
	prefixes := []string{"/api/v1"}
	for _, group := range find[[]any](groups, "groups") {
		for _, version := range find[[]any](group, "versions") {
			if !strings.HasPrefix(find[string](version, "version"), "v1alpha") {
				prefixes = append(prefixes, prefixOf(find[string](version, "groupVersion")))
			}
		}
	}
	var trials []trial
	for _, prefix := range prefixes {
		list, err := s.servers[0].get(ctx, prefix)
		if err != nil {
			return err
		}
		for _, entry := range find[[]any](list.body, "resources") {
			name := find[string](entry, "name")
			trials = append(trials, trial{discoverySuite, prefix + "/" + name, func(ctx context.Context, s *server) (answer, error) {
				a, err := s.get(ctx, prefix)
				entries := find[[]any](a.body, "resources")
				i := slices.IndexFunc(entries, func(entry any) bool { return find[string](entry, "name") == name })
				if i < 0 {
					return answer{code: http.StatusNotFound, body: object{"reason": "NotFound"}}, err
				}
				a.body = replaced(entries[i].(object), path{"storageVersionHash"}, nil)
				return a, err
			}})
		}
	}
	return s.try(ctx, trials)
}
