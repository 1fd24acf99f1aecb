// Package admission holds the rules of a write that depend on the rest of the
// cluster: what is filled in from other objects, and what they forbid.
//
// Start at [Chain.Mutate] and [Chain.Validate], which list the steps in order.
package admission

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/rest"
	podsecurity "k8s.io/pod-security-admission/admission"

	"skiff/internal/ranges"
	"skiff/master/auth"
	"skiff/master/kinds"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/store"
)

// Config is what the rules need.
type Config struct {
	Registry     *registry.Registry
	Authorizer   *auth.Authorizer
	Network      *reach.Network
	ServiceRange ranges.Prefixes
	// NoAccounts leaves pods without a service account, when no controller makes the default one.
	NoAccounts bool
	// Loopback returns a client of the API that lasts as long as the context.
	Loopback func(context.Context) *rest.Config
}

// Chain implements registry.Admission.
type Chain struct {
	Config
	store              *store.Store
	webhooks, policies *extension
	podSecurity        func() (*podsecurity.Admission, error)
	quotaLocks         [quotaLockCount]sync.Mutex
}

type step func(context.Context, *registry.Request) error

// New returns a chain that works until ctx ends.
func New(ctx context.Context, config Config) *Chain {
	c := &Chain{Config: config, store: config.Registry.Store}
	c.podSecurity = sync.OnceValues(c.newPodSecurity)
	c.webhooks = c.newExtension(ctx, c.webhookPlugins, kinds.MutatingWebhookConfigurations.Kind, kinds.ValidatingWebhookConfigurations.Kind)
	c.policies = c.newExtension(ctx, policyPlugins, kinds.MutatingAdmissionPolicyBindings.Kind, kinds.ValidatingAdmissionPolicyBindings.Kind)
	return c
}

// Mutate fills in the object from the cluster, and then lets extensions change it.
func (c *Chain) Mutate(ctx context.Context, request *registry.Request) error {
	if err := run(ctx, request, c.checkNamespace, c.restrictNode, c.complete); err != nil {
		return err
	}
	if !c.policies.inUse() && !c.webhooks.inUse() {
		return nil
	}
	// What an extension adds, such as a sidecar, needs completing too.
	return mutateByExtensions(ctx, request, c.complete, c.policies, c.webhooks)
}

// Allocate implements registry.Admission.
func (c *Chain) Allocate(_ context.Context, request *registry.Request) error {
	switch obj := request.New.(type) {
	case *corev1.Service:
		if old, _ := request.Old.(*corev1.Service); request.Name == "" {
			return c.allocateService(obj, old)
		}
	case *certificatesv1.CertificateSigningRequest:
		if request.Operation == admission.Create {
			recordRequester(&obj.Spec, request.User)
		}
	}
	return nil
}

// Validate charges quota last, once nothing else can refuse.
func (c *Chain) Validate(ctx context.Context, request *registry.Request) error {
	return run(ctx, request, c.checkLimits, c.checkMountableSecrets, c.checkPodSecurity, c.checkPriorityClass, c.checkOverhead, c.checkExpansion, c.preventEscalation, c.checkSigner, refuseAdministratorCertificates, c.checkAdminAccess,
		c.policies.validate, c.webhooks.validate, c.guardParents, c.chargeQuota)
}

func run(ctx context.Context, request *registry.Request, steps ...step) error {
	for _, next := range steps {
		if err := next(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

// complete is idempotent.
func (c *Chain) complete(ctx context.Context, request *registry.Request) error {
	if request.Operation == admission.Update && request.Name == "" {
		if _, isPod := request.New.(*corev1.Pod); isPod {
			return run(ctx, request, keepPriority, tolerateOutages)
		}
	}
	if request.Operation != admission.Create || request.Name != "" {
		return nil
	}
	if _, isPod := request.New.(*corev1.Pod); isPod {
		return run(ctx, request, c.defaultResources, c.attachServiceAccount, c.resolvePriority, tolerateOutages, c.applyRuntimeClass)
	}
	c.completeOther(request)
	return nil
}

func forbid(request *registry.Request, format string, details ...any) *apierrors.StatusError {
	name := request.Object
	if obj, ok := request.New.(kinds.Object); ok {
		name = cmp.Or(obj.GetName(), obj.GetGenerateName(), name)
	}
	return apierrors.NewForbidden(request.Resource.GroupResource(), name, fmt.Errorf(format, details...))
}
