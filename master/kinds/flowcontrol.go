package kinds

import (
	"slices"
	"strings"

	flowv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/util/shufflesharding"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

type priorityLevel = flowv1.PriorityLevelConfiguration

const noFairness = "limits requests in flight without priority and fairness"

// FlowSchemas sort requests into priority levels.
var FlowSchemas = declare(Declaration[*flowv1.FlowSchema]{
	Traits:         Traits{Resource: flowv1.SchemeGroupVersion.WithResource("flowschemas"), Inert: inert(noFairness)},
	Default:        func(s *flowv1.FlowSchema) { fill.Zero(&s.Spec.MatchingPrecedence, 1000) },
	NewGeneration:  func(s, old *flowv1.FlowSchema) bool { return !check.Same(&s.Spec, &old.Spec) },
	Validate:       rules(validateFlowSchema),
	ValidateUpdate: stillValid(validateFlowSchema),
	Status: &Status[*flowv1.FlowSchema]{Prepare: keepMetadata[*flowv1.FlowSchema], Validate: stillValid(func(root check.At, s *flowv1.FlowSchema) {
		validateConditionTypes(root, s.Status.Conditions, func(c flowv1.FlowSchemaCondition) string { return string(c.Type) })
	})},
	Columns: append(table(
		column("PriorityLevel", "The level that its requests get.", func(s *flowv1.FlowSchema) string { return s.Spec.PriorityLevelConfiguration.Name }),
		count("MatchingPrecedence", "Its rank among schemas, lowest first.", func(s *flowv1.FlowSchema) int32 { return s.Spec.MatchingPrecedence }).as("string"),
		column("DistinguisherMethod", "What tells its flows apart.", func(s *flowv1.FlowSchema) string {
			return orElse(s.Spec.DistinguisherMethod, func(m flowv1.FlowDistinguisherMethod) string { return string(m.Type) }, none)
		}),
	), column("MissingPL", "Whether its level does not exist.", func(s *flowv1.FlowSchema) string {
		for _, c := range s.Status.Conditions {
			if c.Type == flowv1.FlowSchemaConditionDangling {
				return string(c.Status)
			}
		}
		return "?"
	})),
})

// PriorityLevelConfigurations share out the requests that the server runs at once.
var PriorityLevelConfigurations = declare(Declaration[*priorityLevel]{
	Traits:         Traits{Resource: flowv1.SchemeGroupVersion.WithResource("prioritylevelconfigurations"), Inert: inert(noFairness)},
	Default:        defaultPriorityLevel,
	NewGeneration:  func(l, old *priorityLevel) bool { return !check.Same(&l.Spec, &old.Spec) },
	Validate:       rules(validatePriorityLevel),
	ValidateUpdate: stillValid(validatePriorityLevel),
	Status: &Status[*priorityLevel]{Prepare: keepMetadata[*priorityLevel], Validate: stillValid(func(root check.At, l *priorityLevel) {
		validateConditionTypes(root, l.Status.Conditions, func(c flowv1.PriorityLevelConfigurationCondition) string { return string(c.Type) })
	})},
	Columns: table(
		column("Type", "Whether the level is limited.", func(l *priorityLevel) string { return string(l.Spec.Type) }),
		Column[*priorityLevel]{textColumn("NominalConcurrencyShares", "The level's share of requests."), func(l *priorityLevel) any {
			if l.Spec.Limited == nil {
				return none
			}
			return int64(*l.Spec.Limited.NominalConcurrencyShares)
		}},
		queuingColumn("Queues", "The number of queues.", func(q *flowv1.QueuingConfiguration) int32 { return q.Queues }),
		queuingColumn("HandSize", "The number of queues open to one flow.", func(q *flowv1.QueuingConfiguration) int32 { return q.HandSize }),
		queuingColumn("QueueLengthLimit", "The most requests in one queue.", func(q *flowv1.QueuingConfiguration) int32 { return q.QueueLengthLimit }),
	),
})

func queuingColumn(name, description string, figure func(*flowv1.QueuingConfiguration) int32) Column[*priorityLevel] {
	return Column[*priorityLevel]{textColumn(name, description), func(l *priorityLevel) any {
		if l.Spec.Limited == nil || l.Spec.Limited.LimitResponse.Queuing == nil {
			return none
		}
		return int64(figure(l.Spec.Limited.LimitResponse.Queuing))
	}}
}

func validateConditionTypes[Condition any](root check.At, conditions []Condition, typeOf func(Condition) string) {
	types := check.Seen[string]{}
	for i, c := range conditions {
		at := root.Field("status", "conditions").Index(i).Field("type")
		at.NotEmpty(typeOf(c))
		types.Once(at, typeOf(c))
	}
}

func validateFlowSchema(root check.At, s *flowv1.FlowSchema) {
	at, spec := root.Field("spec"), &s.Spec
	first := int32(2)
	if s.Name == flowv1.FlowSchemaNameExempt {
		first = 1
	}
	check.Between(at.Field("matchingPrecedence"), spec.MatchingPrecedence, first, flowv1.FlowSchemaMaxMatchingPrecedence)
	if method := spec.DistinguisherMethod; method != nil {
		check.OneOf(at.Field("distinguisherMethod", "type"), method.Type, flowv1.FlowDistinguisherMethodByNamespaceType, flowv1.FlowDistinguisherMethodByUserType)
	}
	at.Field("priorityLevelConfiguration", "name").RequiredDNSSubdomain(spec.PriorityLevelConfiguration.Name)
	for i, rule := range spec.Rules {
		at := at.Field("rules").Index(i)
		at.Field("subjects").RequireIf(len(rule.Subjects) == 0, "subjects must contain at least one value")
		for j, subject := range rule.Subjects {
			validateFlowSubject(at.Field("subjects").Index(j), subject)
		}
		at.RequireIf(len(rule.ResourceRules)+len(rule.NonResourceRules) == 0, "at least one of resourceRules and nonResourceRules has to be non-empty")
		for j, r := range rule.ResourceRules {
			validateFlowResources(at.Field("resourceRules").Index(j), r)
		}
		for j, r := range rule.NonResourceRules {
			at := at.Field("nonResourceRules").Index(j)
			validateFlowVerbs(at.Field("verbs"), r.Verbs)
			wildcardList(at.Field("nonResourceURLs"), r.NonResourceURLs)
			for k, url := range r.NonResourceURLs {
				if fixed := strings.TrimSuffix(url, "/*"); !slices.Contains(r.NonResourceURLs, "*") &&
					(!strings.HasPrefix(url, "/") || strings.Contains(url, "//") || strings.ContainsAny(fixed, " *")) {
					at.Field("nonResourceURLs").Index(k).Invalid(url, "must be a path with no space or empty segment, and a wildcard only as its last segment")
				}
			}
		}
	}
}

func validateFlowSubject(at check.At, subject flowv1.Subject) {
	if !check.OneOf(at.Field("kind"), subject.Kind, flowv1.SubjectKindGroup, flowv1.SubjectKindServiceAccount, flowv1.SubjectKindUser) {
		return
	}
	member := func(name string, kind flowv1.SubjectKind, set bool) bool {
		at.Field(name).ForbidIf(set && subject.Kind != kind, "may only be set for a subject of kind "+string(kind))
		return subject.Kind == kind && !at.Field(name).RequireIf(!set, "needed for a subject of kind "+string(kind))
	}
	if member("user", flowv1.SubjectKindUser, subject.User != nil) {
		at.Field("user", "name").NotEmpty(subject.User.Name)
	}
	if member("group", flowv1.SubjectKindGroup, subject.Group != nil) {
		at.Field("group", "name").NotEmpty(subject.Group.Name)
	}
	if account := subject.ServiceAccount; member("serviceAccount", flowv1.SubjectKindServiceAccount, account != nil) {
		at.Field("serviceAccount", "namespace").RequiredDNSLabel(account.Namespace)
		if account.Name != flowv1.NameAll {
			at.Field("serviceAccount", "name").RequiredDNSSubdomain(account.Name)
		}
	}
}

func validateFlowVerbs(at check.At, verbs []string) {
	wildcardList(at, verbs)
	for i := 0; i < len(verbs) && !slices.Contains(verbs, flowv1.VerbAll); i++ {
		check.OneOf(at, verbs[i], "create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
	}
}

func validateFlowResources(at check.At, rule flowv1.ResourcePolicyRule) {
	validateFlowVerbs(at.Field("verbs"), rule.Verbs)
	wildcardList(at.Field("apiGroups"), rule.APIGroups)
	wildcardList(at.Field("resources"), rule.Resources)
	if len(rule.Namespaces) > 0 || !rule.ClusterScope {
		wildcardList(at.Field("namespaces"), rule.Namespaces)
	}
	for i := 0; i < len(rule.Namespaces) && !slices.Contains(rule.Namespaces, flowv1.NamespaceEvery); i++ {
		at.Field("namespaces").Index(i).DNSLabel(rule.Namespaces[i])
	}
}

func defaultPriorityLevel(l *priorityLevel) {
	if exempt := l.Spec.Exempt; exempt != nil {
		fill.Nil(&exempt.NominalConcurrencyShares, 0)
		fill.Nil(&exempt.LendablePercent, 0)
	}
	limited := l.Spec.Limited
	if limited == nil {
		return
	}
	fill.Nil(&limited.NominalConcurrencyShares, 30)
	fill.Nil(&limited.LendablePercent, 0)
	if queuing := limited.LimitResponse.Queuing; queuing != nil {
		fill.Zero(&queuing.HandSize, 8)
		fill.Zero(&queuing.Queues, 64)
		fill.Zero(&queuing.QueueLengthLimit, 50)
	}
}

func validatePriorityLevel(root check.At, l *priorityLevel) {
	at, spec := root.Field("spec"), &l.Spec
	if (l.Name == flowv1.PriorityLevelConfigurationNameExempt) != (spec.Type == flowv1.PriorityLevelEnablementExempt) {
		at.Field("type").Invalid(spec.Type, "must be 'Exempt' if and only if name is 'exempt'")
	}
	if !check.OneOf(at.Field("type"), spec.Type, flowv1.PriorityLevelEnablementExempt, flowv1.PriorityLevelEnablementLimited) {
		return
	}
	if spec.Type == flowv1.PriorityLevelEnablementExempt {
		at.Field("limited").ForbidIf(spec.Limited != nil, "must be nil if the type is not Limited")
		if spec.Exempt != nil {
			check.OptionalAtLeast(at.Field("exempt", "nominalConcurrencyShares"), spec.Exempt.NominalConcurrencyShares, 0)
			check.OptionalBetween(at.Field("exempt", "lendablePercent"), spec.Exempt.LendablePercent, 0, 100)
		}
		return
	}
	at.Field("exempt").ForbidIf(spec.Exempt != nil, "must be nil if the type is Limited")
	if at = at.Field("limited"); !at.RequireIf(spec.Limited == nil, "must not be empty when type is Limited") {
		check.OptionalAtLeast(at.Field("nominalConcurrencyShares"), spec.Limited.NominalConcurrencyShares, 0)
		check.OptionalBetween(at.Field("lendablePercent"), spec.Limited.LendablePercent, 0, 100)
		check.OptionalAtLeast(at.Field("borrowingLimitPercent"), spec.Limited.BorrowingLimitPercent, 0)
		validateLimitResponse(at.Field("limitResponse"), spec.Limited.LimitResponse)
	}
}

func validateLimitResponse(response check.At, r flowv1.LimitResponse) {
	at, q := response.Field("queuing"), r.Queuing
	check.OneOf(response.Field("type"), r.Type, flowv1.LimitResponseTypeQueue, flowv1.LimitResponseTypeReject)
	at.ForbidIf(r.Type == flowv1.LimitResponseTypeReject && q != nil, "must be nil unless the type is Queue")
	if r.Type != flowv1.LimitResponseTypeQueue || at.RequireIf(q == nil, "must not be empty if the type is Queue") {
		return
	}
	check.AtLeast(at.Field("queueLengthLimit"), q.QueueLengthLimit, 1)
	check.Between(at.Field("queues"), q.Queues, 1, 10_000_000)
	if q.HandSize < 1 || q.HandSize > q.Queues || shufflesharding.RequiredEntropyBits(int(q.Queues), int(q.HandSize)) > shufflesharding.MaxHashBits {
		at.Field("handSize").Invalidf(q.HandSize, "must be positive, at most queues, and need at most %d bits of entropy", shufflesharding.MaxHashBits)
	}
}
