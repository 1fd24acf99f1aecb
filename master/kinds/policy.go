package kinds

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

type (
	validatingPolicy  = admissionv1.ValidatingAdmissionPolicy
	validatingBinding = admissionv1.ValidatingAdmissionPolicyBinding
	mutatingPolicy    = admissionv1.MutatingAdmissionPolicy
	mutatingBinding   = admissionv1.MutatingAdmissionPolicyBinding
)

// ValidatingAdmissionPolicies refuse requests by rules written in CEL.
var ValidatingAdmissionPolicies = declare(Declaration[*validatingPolicy]{
	Traits: admissionTraits("validatingadmissionpolicies"),
	Default: func(p *validatingPolicy) {
		fill.Nil(&p.Spec.FailurePolicy, admissionv1.Fail)
		defaultMatchResources(p.Spec.MatchConstraints)
	},
	NewGeneration:  func(p, old *validatingPolicy) bool { return !check.Same(&p.Spec, &old.Spec) },
	Validate:       rules(validateValidatingPolicy),
	ValidateUpdate: stillValid(validateValidatingPolicy),
	Status:         &Status[*validatingPolicy]{Prepare: keepMetadata[*validatingPolicy], Validate: stillValid(validatePolicyStatus)},
	Columns: table(
		column("Validations", "The number of rules.", func(p *validatingPolicy) int64 { return int64(len(p.Spec.Validations)) }),
		paramKindColumn(func(p *validatingPolicy) *admissionv1.ParamKind { return p.Spec.ParamKind }),
	),
})

// MutatingAdmissionPolicies change objects by rules written in CEL.
var MutatingAdmissionPolicies = declare(Declaration[*mutatingPolicy]{
	Traits: admissionTraits("mutatingadmissionpolicies"),
	Default: func(p *mutatingPolicy) {
		fill.Nil(&p.Spec.FailurePolicy, admissionv1.Fail)
		defaultMatchResources(p.Spec.MatchConstraints)
	},
	NewGeneration:  func(p, old *mutatingPolicy) bool { return !check.Same(&p.Spec, &old.Spec) },
	Validate:       rules(validateMutatingPolicy),
	ValidateUpdate: stillValid(validateMutatingPolicy),
	Columns: table(
		column("Mutations", "The number of changes.", func(p *mutatingPolicy) int64 { return int64(len(p.Spec.Mutations)) }),
		paramKindColumn(func(p *mutatingPolicy) *admissionv1.ParamKind { return p.Spec.ParamKind }),
	),
})

// ValidatingAdmissionPolicyBindings put a validating policy into force.
var ValidatingAdmissionPolicyBindings = declare(Declaration[*validatingBinding]{
	Traits:         admissionTraits("validatingadmissionpolicybindings"),
	Default:        func(b *validatingBinding) { defaultMatchResources(b.Spec.MatchResources) },
	NewGeneration:  func(b, old *validatingBinding) bool { return !check.Same(&b.Spec, &old.Spec) },
	Validate:       rules(validateValidatingBinding),
	ValidateUpdate: stillValid(validateValidatingBinding),
	Columns:        bindingColumns(func(b *validatingBinding) (string, *admissionv1.ParamRef) { return b.Spec.PolicyName, b.Spec.ParamRef }),
})

// MutatingAdmissionPolicyBindings put a mutating policy into force.
var MutatingAdmissionPolicyBindings = declare(Declaration[*mutatingBinding]{
	Traits:         admissionTraits("mutatingadmissionpolicybindings"),
	Default:        func(b *mutatingBinding) { defaultMatchResources(b.Spec.MatchResources) },
	NewGeneration:  func(b, old *mutatingBinding) bool { return !check.Same(&b.Spec, &old.Spec) },
	Validate:       rules(validateMutatingBinding),
	ValidateUpdate: stillValid(validateMutatingBinding),
	Columns:        bindingColumns(func(b *mutatingBinding) (string, *admissionv1.ParamRef) { return b.Spec.PolicyName, b.Spec.ParamRef }),
})

func defaultMatchResources(match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	defaultMatching(&match.MatchPolicy, &match.NamespaceSelector, &match.ObjectSelector)
	for _, rules := range [][]admissionv1.NamedRuleWithOperations{match.ResourceRules, match.ExcludeResourceRules} {
		for i := range rules {
			fill.Nil(&rules[i].Scope, admissionv1.AllScopes)
		}
	}
}

func validateMatchResources(at check.At, match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	validateMatching(at, match.MatchPolicy, match.NamespaceSelector, match.ObjectSelector)
	named := func(list check.At, rules []admissionv1.NamedRuleWithOperations) {
		for i, rule := range rules {
			validateAdmissionRule(list.Index(i), &rule.RuleWithOperations)
			names := check.Seen[string]{}
			for j, name := range rule.ResourceNames {
				at := list.Index(i).Field("resourceNames").Index(j)
				at.PathSegment(name)
				names.Once(at, name)
			}
		}
	}
	named(at.Field("resourceRules"), match.ResourceRules)
	named(at.Field("excludeResourceRules"), match.ExcludeResourceRules)
}

// validatePolicyScope checks what both kinds of policy apply to.
func validatePolicyScope(spec check.At, params *admissionv1.ParamKind, match *admissionv1.MatchResources, conditions []admissionv1.MatchCondition) {
	if at := spec.Field("matchConstraints"); !at.RequireIf(match == nil, "") {
		validateMatchResources(at, match)
		at.Field("resourceRules").RequireIf(len(match.ResourceRules) == 0, "")
	}
	validateMatchConditions(spec, conditions, params != nil)
	if params == nil {
		return
	}
	if at := spec.Field("paramKind", "apiVersion"); at.NotEmpty(params.APIVersion) {
		group, version, hasGroup := strings.Cut(params.APIVersion, "/")
		if !hasGroup {
			group, version = "", group
		}
		at.OptionalDNSSubdomain(group)
		at.Problems(version, validation.IsDNS1035Label(version))
	}
	if at := spec.Field("paramKind", "kind"); at.NotEmpty(params.Kind) {
		at.Problems(params.Kind, validation.IsDNS1035Label(strings.ToLower(params.Kind)))
	}
}

func validateValidatingPolicy(root check.At, p *validatingPolicy) {
	at, spec := root.Field("spec"), &p.Spec
	validateFailurePolicy(at, spec.FailurePolicy)
	validatePolicyScope(at, spec.ParamKind, spec.MatchConstraints, spec.MatchConditions)
	e, ok := newExpressions(at, spec.ParamKind != nil)
	if !ok {
		return
	}
	e.declare(at, spec.Variables)
	const atLeastOne = "validations or auditAnnotations must contain at least one item"
	if at.Field("validations").RequireIf(len(spec.Validations)+len(spec.AuditAnnotations) == 0, atLeastOne) {
		at.Field("auditAnnotations").Required(atLeastOne)
	}
	for i, rule := range spec.Validations {
		validateValidation(at.Field("validations").Index(i), e, rule)
	}
	list, keys := at.Field("auditAnnotations"), check.Seen[string]{}
	if len(spec.AuditAnnotations) > 20 {
		list.Invalid(len(spec.AuditAnnotations), "must not have more than 20 auditAnnotations")
	}
	for i, annotation := range spec.AuditAnnotations {
		key, value := list.Index(i).Field("key"), list.Index(i).Field("valueExpression")
		key.QualifiedName(p.Name + "/" + annotation.Key)
		keys.Once(key, annotation.Key)
		if !value.RequireIf(len(strings.TrimSpace(annotation.ValueExpression)) > 5<<10, "must not exceed 5120 bytes in length") {
			e.compile(value, &validating.AuditAnnotationCondition{ValueExpression: annotation.ValueExpression}, e.scope())
		}
	}
}

func validateValidation(at check.At, e expressions, rule admissionv1.Validation) {
	e.compile(at.Field("expression"), &validating.ValidationCondition{Expression: rule.Expression}, e.scope())
	if rule.MessageExpression != "" && strings.TrimSpace(rule.MessageExpression) == "" {
		at.Field("messageExpression").Invalid(rule.MessageExpression, "must be non-empty if specified")
	} else if rule.MessageExpression != "" {
		e.compile(at.Field("messageExpression"), &validating.MessageExpressionCondition{MessageExpression: rule.MessageExpression},
			plugincel.OptionalVariableDeclarations{HasParams: e.hasParams})
	}
	if message := strings.TrimSpace(rule.Message); rule.Message != "" && (message == "" || strings.ContainsAny(message, "\r\n")) {
		at.Field("message").Invalid(rule.Message, "must be one line of text")
	}
	check.OptionalOneOf(at.Field("reason"), rule.Reason, metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)
}

func validatePolicyStatus(root check.At, p *validatingPolicy) {
	root.Field("status", "conditions").Conditions(p.Status.Conditions)
	if p.Status.TypeChecking == nil {
		return
	}
	for i, warning := range p.Status.TypeChecking.ExpressionWarnings {
		at := root.Field("status", "typeChecking", "expressionWarnings").Index(i)
		at.Field("warning").NotEmpty(warning.Warning)
		if ref := strings.TrimSpace(warning.FieldRef); at.Field("fieldRef").NotEmpty(ref) {
			if err := jsonpath.New("fieldRef").Parse("{" + ref + "}"); err != nil {
				at.Field("fieldRef").Invalidf(ref, "invalid JSONPath: %v", err)
			}
		}
	}
}

func validateMutatingPolicy(root check.At, p *mutatingPolicy) {
	at, spec := root.Field("spec"), &p.Spec
	validateFailurePolicy(at, spec.FailurePolicy)
	validatePolicyScope(at, spec.ParamKind, spec.MatchConstraints, spec.MatchConditions)
	refuseDeletes(at.Field("matchConstraints"), spec.MatchConstraints)
	check.RequiredOneOf(at.Field("reinvocationPolicy"), spec.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
	e, ok := newExpressions(at, spec.ParamKind != nil)
	if !ok {
		return
	}
	e.declare(at, spec.Variables)
	scope := e.scope()
	scope.HasPatchTypes = true
	at.Field("mutations").RequireIf(len(spec.Mutations) == 0, "mutations must contain at least one item")
	for i, m := range spec.Mutations {
		at := at.Field("mutations").Index(i)
		if !check.RequiredOneOf(at.Field("patchType"), m.PatchType, admissionv1.PatchTypeApplyConfiguration, admissionv1.PatchTypeJSONPatch) {
			continue
		}
		member := func(name string, patchType admissionv1.PatchType, set bool) bool {
			if set && m.PatchType != patchType {
				at.Field(name).Invalidf("", "must not be specified when patchType is %s", m.PatchType)
			}
			return m.PatchType == patchType && !at.Field(name).RequireIf(!set, "must be specified when patchType is "+string(patchType))
		}
		if member("jsonPatch", admissionv1.PatchTypeJSONPatch, m.JSONPatch != nil) {
			e.compile(at.Field("jsonPatch", "expression"), &patch.JSONPatchCondition{Expression: m.JSONPatch.Expression}, scope)
		}
		if member("applyConfiguration", admissionv1.PatchTypeApplyConfiguration, m.ApplyConfiguration != nil) {
			e.compile(at.Field("applyConfiguration", "expression"), &patch.ApplyConfigurationCondition{Expression: m.ApplyConfiguration.Expression}, scope)
		}
	}
}

// refuseDeletes holds for mutation, since a delete has no object to change.
func refuseDeletes(at check.At, match *admissionv1.MatchResources) {
	for i := 0; match != nil && i < len(match.ResourceRules); i++ {
		if j := slices.Index(match.ResourceRules[i].Operations, admissionv1.Delete); j >= 0 {
			at.Field("resourceRules").Index(i).Field("operations").Index(j).Unsupported(admissionv1.Delete, "*", "CONNECT", "CREATE", "UPDATE")
		}
	}
}

func validatePolicyBinding(spec check.At, policy string, params *admissionv1.ParamRef, match *admissionv1.MatchResources) {
	spec.Field("policyName").RequiredDNSSubdomain(policy)
	validateMatchResources(spec.Field("matchResources"), match)
	if params == nil {
		return
	}
	at := spec.Field("paramRef")
	at.Field("name").PathSegment(params.Name)
	at.Field("selector").Selector(params.Selector)
	at.RequireIf(params.Name == "" && params.Selector == nil, "one of name or selector must be specified")
	if params.Name != "" && params.Selector != nil {
		at.Field("name").Forbidden("name and selector are mutually exclusive")
		at.Field("selector").Forbidden("name and selector are mutually exclusive")
	}
	check.RequiredOneOf(at.Field("parameterNotFoundAction"), ptr.Deref(params.ParameterNotFoundAction, ""), admissionv1.DenyAction, admissionv1.AllowAction)
}

func validateMutatingBinding(root check.At, b *mutatingBinding) {
	validatePolicyBinding(root.Field("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
	refuseDeletes(root.Field("spec", "matchResources"), b.Spec.MatchResources)
}

func validateValidatingBinding(root check.At, b *validatingBinding) {
	validatePolicyBinding(root.Field("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
	list, actions := root.Field("spec", "validationActions"), check.Seen[admissionv1.ValidationAction]{}
	list.RequireIf(len(b.Spec.ValidationActions) == 0, "at least one validation action is required")
	for i, action := range b.Spec.ValidationActions {
		check.OneOf(list.Index(i), action, admissionv1.Audit, admissionv1.Deny, admissionv1.Warn)
		actions.Once(list.Index(i), action)
	}
	if actions.Has(admissionv1.Deny) && actions.Has(admissionv1.Warn) {
		list.Invalid(b.Spec.ValidationActions, "must not contain both Deny and Warn, which would say the same thing twice")
	}
}

func paramKindColumn[T Object](params func(T) *admissionv1.ParamKind) Column[T] {
	return column("ParamKind", "The kind that holds its parameters.", func(policy T) string {
		return orElse(params(policy), func(kind admissionv1.ParamKind) string { return kind.APIVersion + "/" + kind.Kind }, unset)
	})
}

func bindingColumns[T Object](parts func(T) (policy string, params *admissionv1.ParamRef)) []Column[T] {
	return table(
		column("PolicyName", "The policy that is put into force.", func(binding T) string {
			policy, _ := parts(binding)
			return policy
		}),
		column("ParamRef", "The objects that hold its parameters.", func(binding T) string {
			_, params := parts(binding)
			return orElse(params, func(ref admissionv1.ParamRef) string {
				if ref.Name == "" {
					return ref.Selector.String()
				}
				return cmp.Or(ref.Namespace, "*") + "/" + ref.Name
			}, unset)
		}),
	)
}
