package clusterdns

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"skiff/agent/mirror"
	"skiff/internal/dnsconfig"
)

// settings follows the ConfigMaps that say where to forward.
type settings struct {
	mirrors []*mirror.Mirror[*corev1.ConfigMap]
	// loaded is closed once they are known.
	loaded chan struct{}
	routes atomic.Pointer[dnsconfig.Routes]

	changing sync.Mutex
	byName   map[string]dnsconfig.Routes
}

func newSettings(client rest.Interface, dir string) *settings {
	s := &settings{loaded: make(chan struct{}), byName: map[string]dnsconfig.Routes{}}
	s.routes.Store(&dnsconfig.Routes{})
	for _, name := range dnsconfig.Names {
		s.mirrors = append(s.mirrors, mirror.New(mirror.Options[*corev1.ConfigMap]{
			Client: client, Resource: "configmaps", Namespace: dnsconfig.Namespace, FieldSelector: "metadata.name=" + name, Dir: dir,
			OnChange: func(_, current *corev1.ConfigMap) { s.take(name, current) },
		}))
	}
	return s
}

func (s *settings) run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	for _, m := range s.mirrors {
		parts.Go(func() { m.Run(ctx) })
	}
	for _, m := range s.mirrors {
		select {
		case <-m.Loaded():
		case <-ctx.Done():
			return
		}
	}
	close(s.loaded)
}

func (s *settings) take(name string, current *corev1.ConfigMap) {
	s.changing.Lock()
	defer s.changing.Unlock()
	delete(s.byName, name)
	if current != nil {
		var problems []dnsconfig.Problem
		s.byName[name], problems = dnsconfig.Read(current)
		for _, problem := range problems {
			slog.Warn("passing over a DNS setting", "configmap", dnsconfig.Namespace+"/"+name, "problem", problem.String())
		}
	}
	all := dnsconfig.Routes{}
	for _, name := range dnsconfig.Names {
		maps.Copy(all, s.byName[name])
	}
	s.routes.Store(&all)
}
