package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
)

// session puts every case to its servers. The first of them says what kinds and fields there are.
type session struct {
	options
	servers []*server
	judge   func(suite, name string, outcomes []outcome)
	catalog catalog
}

// trial is one case.
type trial struct {
	suite, name string
	ask         func(ctx context.Context, s *server) (answer, error)
}

func (s *session) run(ctx context.Context) error {
	s.catalog = catalog{}
	manifests, err := loadManifests(samples, true)
	if err != nil {
		return err
	}
	if s.manifests != "" {
		more, err := loadManifests(os.DirFS(s.manifests), false)
		if err != nil {
			return err
		}
		manifests = append(manifests, more...)
	}
	if err := s.compareDiscovery(ctx); err != nil {
		return err
	}
	// Namespaces and definitions are tried first, and then stay for the objects that need them.
	var foundations, others []*manifest
	for _, m := range manifests {
		if isFoundation(m) {
			foundations = append(foundations, m)
		} else {
			others = append(others, m)
		}
	}
	for _, stage := range [][]*manifest{foundations, others} {
		if err := s.runStage(ctx, stage); err != nil {
			return err
		}
	}
	return nil
}

func isFoundation(m *manifest) bool {
	return m.kind() == "Namespace" || m.kind() == "CustomResourceDefinition"
}

func (s *session) runStage(ctx context.Context, manifests []*manifest) error {
	manifests, err := s.resolve(ctx, manifests)
	if err != nil {
		return err
	}
	for _, m := range manifests {
		if err := s.try(ctx, s.creates(m)); err != nil {
			return err
		}
	}
	// Admission may remember a quota or a default class for a moment after it is gone, so those go last.
	lingers := func(m *manifest) int {
		if !m.resource.namespaced {
			return 1
		}
		return slices.Index([]string{"LimitRange", "ResourceQuota"}, m.kind())
	}
	slices.SortStableFunc(manifests, func(a, b *manifest) int { return cmp.Compare(lingers(a), lingers(b)) })
	for _, m := range manifests {
		if err := s.tryStored(ctx, m); err != nil {
			return fmt.Errorf("%s: %w", m.label, err)
		}
	}
	return nil
}

// resolve finds each manifest's resource and makes what it needs. It leaves out the kinds that the reference lacks.
func (s *session) resolve(ctx context.Context, manifests []*manifest) (known []*manifest, err error) {
	ofKind, prepared := map[*resource][]*manifest{}, map[string]bool{}
	for _, m := range manifests {
		if m.resource, err = s.catalog.lookup(ctx, s.servers[0], find[string](m.object, "apiVersion"), m.kind()); err != nil {
			return nil, err
		}
		if m.resource == nil {
			fmt.Fprintf(os.Stderr, "left out %s: the reference does not serve it\n", m.label)
			continue
		}
		known = append(known, m)
		if m.isSample {
			ofKind[m.resource] = append(ofKind[m.resource], m)
		}
		if !m.resource.namespaced {
			m.object = replaced(m.object, path{"metadata", "namespace"}, nil)
			continue
		}
		m.object = replaced(m.object, path{"metadata", "namespace"}, cmp.Or(m.namespace(), defaultNamespace))
		accounts := "/api/v1/namespaces/" + m.namespace() + "/serviceaccounts"
		needs := [][2]string{{"/api/v1/namespaces", m.namespace()}, {accounts, "default"}}
		if account := find[string](m.object, "spec", "serviceAccountName"); m.kind() == "Pod" && account != "" {
			needs = append(needs, [2]string{accounts, account})
		}
		for _, need := range needs {
			if collection, name := need[0], need[1]; !prepared[collection+name] {
				prepared[collection+name] = true
				if _, err := s.everywhere(ctx, request{method: http.MethodPost, path: collection, body: object{"metadata": object{"name": name}}}); err != nil {
					return nil, err
				}
			}
		}
	}
	for r, samples := range ofKind {
		all := make([][]site, len(samples))
		for i, m := range samples {
			all[i] = sites(r.schema, m.object, 20)
		}
		for i, fields := range everyField(s.seed, all) {
			samples[i].fields = slices.DeleteFunc(fields, func(field site) bool { return field.missing > s.depth || !s.fields.MatchString(field.path.String()) })
		}
	}
	return known, nil
}

func (s *session) everywhere(ctx context.Context, r request) (answers []answer, err error) {
	for _, server := range s.servers {
		a, err := server.send(ctx, r)
		if err != nil {
			return nil, err
		}
		answers = append(answers, a)
	}
	return answers, nil
}

func (s *session) wanted(trials []trial) []trial {
	return slices.DeleteFunc(trials, func(t trial) bool { return !s.suites.MatchString(t.suite) })
}

func (s *session) try(ctx context.Context, trials []trial) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, t := range s.wanted(trials) {
		group.Go(func() error {
			var outcomes []outcome
			for _, server := range s.servers {
				a, err := t.ask(ctx, server)
				if err != nil {
					return fmt.Errorf("%s: %w", t.name, err)
				}
				outcomes = append(outcomes, settle(a, s.warnings))
			}
			s.judge(t.suite, t.name, outcomes)
			return nil
		})
	}
	return group.Wait()
}

// callsOut reports whether storing a manifest could make a server call what it names.
func callsOut(m *manifest) bool {
	return slices.Contains([]string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService"}, m.kind()) ||
		find[string](m.object, "spec", "conversion", "strategy") == "Webhook"
}

// tryStored stores a manifest, tries the cases that need that, and removes it again.
func (s *session) tryStored(ctx context.Context, m *manifest) error {
	trials := s.wanted(s.changes(m))
	if !m.resource.can("update") || find[string](m.object, "metadata", "name") == "" || callsOut(m) && !m.isSample || len(trials) == 0 && !isFoundation(m) {
		return nil
	}
	if m.kind() == "Node" && find[any](m.object, "spec", "podCIDR") == nil { // or a controller would choose one
		m.object = replaced(m.object, path{"spec", "podCIDR"}, "10.244.201.0/24")
	}
	answers, err := s.everywhere(ctx, request{method: http.MethodPost, path: m.resource.collection(m.namespace()), body: m.object})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(answers, func(a answer) bool { return !a.ok() }) {
		if err := s.awaitDefinition(ctx, m); err != nil {
			return err
		}
		if err := s.try(ctx, trials); err != nil {
			return err
		}
	}
	for i, server := range s.servers {
		if answers[i].ok() && !isFoundation(m) {
			if err := remove(ctx, server, m.resource.item(m.object)); err != nil {
				return err
			}
		}
	}
	return nil
}

func await(ctx context.Context, condition wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, condition)
}

// awaitDefinition returns once every server has refused a new kind's names, or serves and describes it.
func (s *session) awaitDefinition(ctx context.Context, m *manifest) error {
	for i := 0; m.kind() == "CustomResourceDefinition" && i < len(s.servers); i++ {
		err := await(ctx, func(ctx context.Context) (bool, error) {
			crd, err := s.servers[i].read(ctx, m.resource.item(m.object))
			has := func(state string) bool {
				return slices.ContainsFunc(find[[]any](crd, "status", "conditions"), func(c any) bool {
					return find[string](c, "type")+"="+find[string](c, "status") == state
				})
			}
			if !has("Established=True") || i > 0 { // only the first is asked for descriptions
				return has("Established=True") || has("NamesAccepted=False"), err
			}
			return describes(ctx, s.servers[i], crd)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func describes(ctx context.Context, s *server, crd object) (bool, error) {
	for _, version := range find[[]any](crd, "spec", "versions") {
		if !find[bool](version, "served") {
			continue
		}
		groupVersion := find[string](crd, "spec", "group") + "/" + find[string](version, "name")
		r, err := catalog{}.lookup(ctx, s, groupVersion, find[string](crd, "spec", "names", "kind"))
		if r == nil || r.schema.node == nil {
			return false, err
		}
	}
	return true, nil
}

// remove does not count on a controller to lift finalizers.
func remove(ctx context.Context, s *server, item string) error {
	return await(ctx, func(ctx context.Context) (bool, error) {
		a, err := s.send(ctx, request{method: http.MethodDelete, path: item + "?gracePeriodSeconds=0&propagationPolicy=Background"})
		if err != nil || a.code == http.StatusNotFound {
			return true, err
		}
		a, err = s.send(ctx, request{method: http.MethodPatch, path: item, body: object{"metadata": object{"finalizers": nil}}})
		return a.code == http.StatusNotFound, err
	})
}
