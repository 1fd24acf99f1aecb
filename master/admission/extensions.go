package admission

import (
	"context"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	mutatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	validatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// extension is the library's webhooks, or its policies. Either costs memory
// and idle time, so it runs only while some object configures it.
type extension struct {
	tables []*store.Table
	start  func() (plugins, context.CancelFunc, error)

	mu      sync.Mutex
	running plugins
	stop    context.CancelFunc
}

type plugins struct {
	mutating   admission.MutationInterface
	validating admission.ValidationInterface
}

func (c *Chain) newExtension(ctx context.Context, build func() (plugins, error), configuredBy ...*kinds.Kind) *extension {
	e := &extension{start: func() (plugins, context.CancelFunc, error) {
		life, stop := context.WithCancel(ctx)
		built, err := build()
		if err == nil {
			err = c.connect(life, built)
		}
		if err != nil {
			stop()
			return plugins{}, nil, err
		}
		return built, stop, nil
	}}
	for _, kind := range configuredBy {
		e.tables = append(e.tables, c.store.Table(kind))
	}
	for _, table := range e.tables {
		table.OnChange(ctx, func(_ *store.Table, _, obj kinds.Object) {
			if obj == nil {
				go e.stopIfUnused()
			}
		})
	}
	return e
}

func (e *extension) inUse() bool {
	return slices.ContainsFunc(e.tables, func(table *store.Table) bool { return table.Len() > 0 })
}

func (e *extension) stopIfUnused() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stop != nil && !e.inUse() {
		e.stop()
		e.running, e.stop = plugins{}, nil
	}
}

// current returns no plugins while nothing is configured.
func (e *extension) current() (_ plugins, err error) {
	if !e.inUse() {
		return plugins{}, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stop == nil {
		e.running, e.stop, err = e.start()
	}
	return e.running, err
}

func (c *Chain) webhookPlugins() (plugins, error) {
	mutator, mutatorErr := mutating.NewMutatingWebhook(nil)
	validator, validatorErr := validating.NewValidatingAdmissionWebhook(nil)
	if err := errors.Join(mutatorErr, validatorErr); err != nil {
		return plugins{}, err
	}
	mutator.SetServiceResolver(c.Network)
	mutator.SetAuthenticationInfoResolverWrapper(c.Network.ForWebhooks)
	validator.SetServiceResolver(c.Network)
	validator.SetAuthenticationInfoResolverWrapper(c.Network.ForWebhooks)
	return plugins{mutator, validator}, nil
}

func policyPlugins() (plugins, error) {
	mutator, mutatorErr := mutatingpolicy.NewPlugin(nil)
	validator, validatorErr := validatingpolicy.NewPlugin(nil)
	return plugins{mutator, validator}, errors.Join(mutatorErr, validatorErr)
}

// connect gives the plugins their informers, which see only what they ask for.
func (c *Chain) connect(ctx context.Context, built plugins) error {
	config := c.Loopback(ctx)
	client, clientErr := kubernetes.NewForConfig(config)
	dynamicClient, dynamicErr := dynamic.NewForConfig(config)
	if err := errors.Join(clientErr, dynamicErr); err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	mapper := catalogMapper{meta.NewDefaultRESTMapper(nil), c.Registry}
	setUp := initializer.New(client, dynamicClient, factory, authorizer.AuthorizerFunc(c.Authorizer.Authorize), feature.DefaultFeatureGate, nil, ctx.Done(), mapper)
	for _, plugin := range []admission.Interface{built.mutating, built.validating} {
		setUp.Initialize(plugin)
		if err := admission.ValidateInitialization(plugin); err != nil {
			return err
		}
	}
	factory.Start(ctx.Done())
	return nil
}

// catalogMapper finds the resource of a policy's parameters.
type catalogMapper struct {
	meta.RESTMapper
	registry *registry.Registry
}

func (m catalogMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, resource := range m.registry.Catalog().Resources {
		if resource.GVK.GroupKind() == kind && slices.Contains(versions, resource.GVK.Version) {
			mapping := &meta.RESTMapping{Resource: resource.Resource, GroupVersionKind: resource.GVK, Scope: meta.RESTScopeRoot}
			if resource.Namespaced {
				mapping.Scope = meta.RESTScopeNamespace
			}
			return mapping, nil
		}
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}

func attributesOf(request *registry.Request) (admission.Attributes, admission.ObjectInterfaces) {
	scheme, namespace := registry.Scheme{Form: request.Form}, request.Namespace
	if request.Resource.Kind == kinds.Namespaces.Kind {
		namespace = request.Object
	}
	return admission.NewAttributesRecord(request.New, request.Old, request.GVK, namespace, request.Object,
			request.Resource.Resource, request.Name, request.Operation, optionsOf(request), request.DryRun, request.User),
		&admission.RuntimeObjectInterfaces{ObjectCreater: scheme, ObjectTyper: scheme, ObjectDefaulter: scheme, ObjectConvertor: scheme, EquivalentResourceMapper: scheme}
}

// optionsOf returns options of the operation's own type, whatever verb led to it.
func optionsOf(request *registry.Request) runtime.Object {
	var given metav1.UpdateOptions
	switch options := request.Options.(type) {
	case *metav1.CreateOptions:
		given = metav1.UpdateOptions(*options)
	case *metav1.UpdateOptions:
		given = *options
	case *metav1.PatchOptions:
		given = metav1.UpdateOptions{DryRun: options.DryRun, FieldManager: options.FieldManager, FieldValidation: options.FieldValidation}
	case *metav1.DeleteOptions:
		return codec.Labelled(options, metav1.SchemeGroupVersion.WithKind("DeleteOptions"))
	default:
		return nil
	}
	if request.Operation == admission.Create {
		return codec.Labelled(new(metav1.CreateOptions(given)), metav1.SchemeGroupVersion.WithKind("CreateOptions"))
	}
	return codec.Labelled(&given, metav1.SchemeGroupVersion.WithKind("UpdateOptions"))
}

// exempt keeps the reviews working when an extension is broken.
func exempt(request *registry.Request) bool {
	return request.Resource.Transient && request.GVK.Kind != "Binding"
}

// mutateByExtensions makes a second pass if the first changed the object.
func mutateByExtensions(ctx context.Context, request *registry.Request, complete step, extensions ...*extension) error {
	if exempt(request) {
		return nil
	}
	attributes, interfaces := attributesOf(request)
	pass := func() error {
		for _, e := range extensions {
			running, err := e.current()
			if running.mutating != nil {
				err = running.mutating.Admit(ctx, attributes, interfaces)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	again := attributes.GetReinvocationContext()
	if err := pass(); err != nil || !again.ShouldReinvoke() {
		return err
	}
	again.SetIsReinvoke()
	if err := complete(ctx, request); err != nil {
		return err
	}
	return pass()
}

func (e *extension) validate(ctx context.Context, request *registry.Request) error {
	running, err := e.current()
	if running.validating == nil || exempt(request) {
		return err
	}
	attributes, interfaces := attributesOf(request)
	return running.validating.Validate(ctx, attributes, interfaces)
}
