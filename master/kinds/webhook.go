package kinds

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/util/webhook"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

type (
	mutatingHooks   = admissionv1.MutatingWebhookConfiguration
	validatingHooks = admissionv1.ValidatingWebhookConfiguration
)

func admissionTraits(resource string) Traits {
	return Traits{Resource: admissionv1.SchemeGroupVersion.WithResource(resource), Categories: inExtensions, UpdateNeedsVersion: true, AnyFinalizer: true}
}

// MutatingWebhookConfigurations name servers that may change objects before they are stored.
var MutatingWebhookConfigurations = declare(Declaration[*mutatingHooks]{
	Traits: admissionTraits("mutatingwebhookconfigurations"),
	Default: func(c *mutatingHooks) {
		for i := range c.Webhooks {
			h := &c.Webhooks[i]
			defaultHook(&h.ClientConfig, h.Rules, &h.FailurePolicy, &h.TimeoutSeconds)
			defaultMatching(&h.MatchPolicy, &h.NamespaceSelector, &h.ObjectSelector)
			fill.Nil(&h.ReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
		}
	},
	NewGeneration:  func(c, old *mutatingHooks) bool { return !check.Equal(c.Webhooks, old.Webhooks) },
	Validate:       rules(validateMutatingHooks),
	ValidateUpdate: stillValid(validateMutatingHooks),
	Columns:        table(column("Webhooks", "The number of webhooks.", func(c *mutatingHooks) int64 { return int64(len(c.Webhooks)) })),
})

// ValidatingWebhookConfigurations name servers that may refuse requests.
var ValidatingWebhookConfigurations = declare(Declaration[*validatingHooks]{
	Traits: admissionTraits("validatingwebhookconfigurations"),
	Default: func(c *validatingHooks) {
		for i := range c.Webhooks {
			h := &c.Webhooks[i]
			defaultHook(&h.ClientConfig, h.Rules, &h.FailurePolicy, &h.TimeoutSeconds)
			defaultMatching(&h.MatchPolicy, &h.NamespaceSelector, &h.ObjectSelector)
		}
	},
	NewGeneration:  func(c, old *validatingHooks) bool { return !check.Equal(c.Webhooks, old.Webhooks) },
	Validate:       rules(validateValidatingHooks),
	ValidateUpdate: stillValid(validateValidatingHooks),
	Columns:        table(column("Webhooks", "The number of webhooks.", func(c *validatingHooks) int64 { return int64(len(c.Webhooks)) })),
})

func defaultHook(client *admissionv1.WebhookClientConfig, rules []admissionv1.RuleWithOperations, onFailure **admissionv1.FailurePolicyType, timeout **int32) {
	fill.Nil(onFailure, admissionv1.Fail)
	fill.Nil(timeout, 10)
	if client.Service != nil {
		fill.Nil(&client.Service.Port, 443)
	}
	for i := range rules {
		fill.Nil(&rules[i].Scope, admissionv1.AllScopes)
	}
}

func defaultMatching(policy **admissionv1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	fill.Nil(policy, admissionv1.Equivalent)
	fill.Nil(namespaces, metav1.LabelSelector{})
	fill.Nil(objects, metav1.LabelSelector{})
}

func validateMutatingHooks(root check.At, c *mutatingHooks) {
	names := check.Seen[string]{}
	for i, h := range c.Webhooks {
		at := root.Field("webhooks").Index(i)
		validateHook(at, names, &admissionv1.ValidatingWebhook{
			Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy, MatchPolicy: h.MatchPolicy,
			NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, SideEffects: h.SideEffects,
			TimeoutSeconds: h.TimeoutSeconds, AdmissionReviewVersions: h.AdmissionReviewVersions, MatchConditions: h.MatchConditions,
		})
		check.OptionalOneOf(at.Field("reinvocationPolicy"), h.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
	}
}

func validateValidatingHooks(root check.At, c *validatingHooks) {
	names := check.Seen[string]{}
	for i := range c.Webhooks {
		validateHook(root.Field("webhooks").Index(i), names, &c.Webhooks[i])
	}
}

func validateHook(at check.At, names check.Seen[string], h *admissionv1.ValidatingWebhook) {
	at.Add(validation.IsFullyQualifiedName(at.Field("name").Path(), h.Name))
	if h.Name != "" {
		names.Once(at.Field("name"), h.Name)
	}
	for i := range h.Rules {
		validateAdmissionRule(at.Field("rules").Index(i), &h.Rules[i])
	}
	validateFailurePolicy(at, h.FailurePolicy)
	validateMatching(at, h.MatchPolicy, h.NamespaceSelector, h.ObjectSelector)
	at.Field("sideEffects").RequireIf(h.SideEffects == nil, "must specify one of None, NoneOnDryRun")
	check.OptionalOneOf(at.Field("sideEffects"), h.SideEffects, admissionv1.SideEffectClassNone, admissionv1.SideEffectClassNoneOnDryRun)
	check.OptionalBetween(at.Field("timeoutSeconds"), h.TimeoutSeconds, 1, 30)
	switch client, config := at.Field("clientConfig"), h.ClientConfig; {
	case (config.URL == nil) == (config.Service == nil):
		client.Required("exactly one of url or service is required")
	case config.URL != nil:
		at.Add(webhook.ValidateWebhookURL(client.Field("url").Path(), *config.URL, true))
	default:
		at.Add(webhook.ValidateWebhookService(client.Field("service").Path(), config.Service.Namespace, config.Service.Name, config.Service.Path, *config.Service.Port))
	}
	validateReviewVersions(at.Field("admissionReviewVersions"), h.AdmissionReviewVersions)
	validateMatchConditions(at, h.MatchConditions, false)
}

func validateReviewVersions(list check.At, versions []string) {
	if list.RequireIf(len(versions) == 0, "must specify one of v1, v1beta1") {
		return
	}
	for i, version := range versions {
		if slices.Contains(versions[:i], version) {
			list.Index(i).Invalid(version, "duplicate version")
		}
		list.Index(i).Problems(version, validation.IsDNS1035Label(version))
	}
	if !slices.Contains(versions, "v1") && !slices.Contains(versions, "v1beta1") {
		list.Invalid(versions, "must include at least one of v1, v1beta1")
	}
}

func validateFailurePolicy(parent check.At, policy *admissionv1.FailurePolicyType) {
	check.OptionalOneOf(parent.Field("failurePolicy"), policy, admissionv1.Fail, admissionv1.Ignore)
}

func validateMatching(at check.At, policy *admissionv1.MatchPolicyType, namespaces, objects *metav1.LabelSelector) {
	check.OptionalOneOf(at.Field("matchPolicy"), policy, admissionv1.Equivalent, admissionv1.Exact)
	at.Field("namespaceSelector").Selector(namespaces)
	at.Field("objectSelector").Selector(objects)
}

// wildcardList requires a list in which "*" stands alone, and reports whether it is not empty.
func wildcardList[S ~string](at check.At, items []S) bool {
	if len(items) > 1 && slices.Contains(items, "*") {
		at.Invalid(items, "if '*' is present, must be the only item")
	}
	return !at.RequireIf(len(items) == 0, "")
}

func validateAdmissionRule(at check.At, rule *admissionv1.RuleWithOperations) {
	wildcardList(at.Field("operations"), rule.Operations)
	for i, operation := range rule.Operations {
		check.OneOf(at.Field("operations").Index(i), operation, admissionv1.OperationAll, admissionv1.Connect, admissionv1.Create, admissionv1.Delete, admissionv1.Update)
	}
	wildcardList(at.Field("apiGroups"), rule.APIGroups)
	wildcardList(at.Field("apiVersions"), rule.APIVersions)
	for i, version := range rule.APIVersions {
		at.Field("apiVersions").Index(i).NotEmpty(version)
	}
	check.OptionalOneOf(at.Field("scope"), rule.Scope, admissionv1.AllScopes, admissionv1.ClusterScope, admissionv1.NamespacedScope)

	list, earlier := at.Field("resources"), check.Seen[string]{}
	list.RequireIf(len(rule.Resources) == 0, "")
	lastWhole := "*"
	for i, name := range rule.Resources {
		resource, subresource, hasSubresource := strings.Cut(name, "/")
		switch {
		case !list.Index(i).NotEmpty(name):
		case !hasSubresource:
			lastWhole = name
		case earlier.Has(resource+"/*") || earlier.Has("*/"+subresource):
			list.Index(i).Invalid(name, "is already covered by a wildcard")
		}
		earlier.Add(name)
	}
	if earlier.Has("*/*") && len(rule.Resources) > 1 {
		list.Invalid(rule.Resources, "if '*/*' is present, must not specify other resources")
	}
	if earlier.Has("*") && lastWhole != "*" { // upstream lets resources that precede the wildcard pass
		list.Invalid(rule.Resources, "if '*' is present, must not specify other resources without subresources")
	}
}
