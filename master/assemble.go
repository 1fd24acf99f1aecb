package master

import (
	"context"
	"log/slog"
	"net/netip"

	"skiff/master/addons"
	"skiff/master/admission"
	"skiff/master/aggregation"
	"skiff/master/apiserver"
	"skiff/master/auth"
	"skiff/master/bootstrap"
	"skiff/master/cloud"
	"skiff/master/control"
	"skiff/master/controllers/attachments"
	"skiff/master/controllers/autoscalers"
	"skiff/master/controllers/balancers"
	"skiff/master/controllers/certificates"
	"skiff/master/controllers/claims"
	"skiff/master/controllers/cronjobs"
	"skiff/master/controllers/daemonsets"
	"skiff/master/controllers/deployments"
	"skiff/master/controllers/endpoints"
	"skiff/master/controllers/garbage"
	"skiff/master/controllers/jobs"
	"skiff/master/controllers/namespaces"
	"skiff/master/controllers/nodes"
	"skiff/master/controllers/policies"
	"skiff/master/controllers/replicas"
	"skiff/master/controllers/statefulsets"
	"skiff/master/custom"
	"skiff/master/etcd"
	"skiff/master/join"
	"skiff/master/kinds"
	"skiff/master/openapi"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/scheduler"
	"skiff/master/store"
	"skiff/master/usage"
)

// assemble connects the parts, and returns once pods can be admitted.
func assemble(ctx context.Context, config *Config, view *store.Store, member *etcd.Member, k *keys, advertised netip.AddrPort) (*apiserver.Server, *control.Host, error) {
	resources := registry.New(view, config.serves)
	tokens, err := auth.NewTokens(view, k.tokens)
	if err != nil {
		return nil, nil, err
	}
	authorizer, network := &auth.Authorizer{Store: view}, reach.New(view, k.forKubelets)
	aggregator := aggregation.New(network, k.forExtensions)
	auth.Serve(resources, tokens, authorizer)
	usage.Serve(resources, network)
	api := apiserver.New(apiserver.Parts{
		Registry: resources, Authenticator: &auth.Authenticator{Roots: k.authority.Pool(), Tokens: tokens}, Authorizer: authorizer,
		Network: network, Aggregator: aggregator, OpenAPI: &openapi.Documents{Registry: resources, Elsewhere: aggregator.GroupVersions},
		Address: advertised.String(), Healthy: member.Healthy, Components: []string{"etcd-0"},
	})
	go loadFirstSchemas(resources) // the resources no longer change
	resources.Admission = admission.New(ctx, admission.Config{
		Registry: resources, Authorizer: authorizer, Network: network, ServiceRange: config.ServiceRange, Loopback: api.Loopback,
		NoAccounts: !config.runs(Controllers),
	})

	h, err := control.NewHost(ctx, resources)
	if err != nil {
		return nil, nil, err
	}
	custom.Serve(ctx, resources, network, aggregation.ListLocal(ctx, h))
	aggregator.Start(ctx, h)
	rootCA := k.authority.CertificatePEM()
	if err := bootstrap.Start(ctx, h, bootstrap.Cluster{
		Self: apiserver.Self, ServiceRange: config.ServiceRange, API: netip.AddrPortFrom(config.at.forPods, advertised.Port()), ClientCA: rootCA, ProxyCA: k.proxyAuthority.CertificatePEM(),
		Bare: !config.runs(Controllers),
	}); err != nil {
		return nil, nil, err
	}
	custom.Start(ctx, h, apiserver.Self)
	if config.runs(Controllers) {
		api.Components = append(api.Components, "controller-manager")
		namespaces.Start(ctx, h, tokens, rootCA)
		nodes.Start(ctx, h, network, config.sharedOut())
		replicas.Start(ctx, h)
		deployments.Start(ctx, h)
		statefulsets.Start(ctx, h)
		daemonsets.Start(ctx, h)
		jobs.Start(ctx, h)
		cronjobs.Start(ctx, h)
		autoscalers.Start(ctx, h, api.Loopback, aggregator.GroupVersions)
		endpoints.Start(ctx, h)
		if config.GCE != nil {
			cloud.Start(ctx, h, *config.GCE, config.runs(LoadBalancer))
		}
		onNodes := config.runs(LoadBalancer) && config.GCE == nil && !config.ExternalCloud
		balancers.Start(ctx, h, balancers.Config{Services: onNodes, Ingresses: config.runs(Ingress), APIPort: advertised.Port()})
		garbage.Start(ctx, h, config.Retention)
		join.ExpireTokens(ctx, h)
		policies.Start(ctx, h)
		claims.Start(ctx, h, claims.Config{Binder: config.runs(Binder), LocalVolumes: config.runs(LocalVolumes)})
		attachments.Start(ctx, h)
		certificates.Start(ctx, h, k.authority, authorizer)
		addons.Start(ctx, h, config.Addons)
	}
	if config.runs(Scheduler) {
		api.Components = append(api.Components, "scheduler")
		scheduler.Start(ctx, h, config.scheduling)
	}
	h.Start()
	return api, h, nil
}

// loadFirstSchemas uses the time that the first writes spend waiting for the disk.
func loadFirstSchemas(resources *registry.Registry) {
	for _, kind := range []*kinds.Kind{kinds.Nodes.Kind, kinds.Pods.Kind} {
		if err := resources.Of(kind).LoadSchema(); err != nil {
			slog.Error("load a schema", "kind", kind.GVK.Kind, "error", err)
		}
	}
}
