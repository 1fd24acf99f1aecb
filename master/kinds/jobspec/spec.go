// Package jobspec holds the rules for a Job's spec, which CronJobs share, and for its status.
//
// Start at [Validate].
package jobspec

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/podspec"
)

// Limits that keep the lists of indexes in a Job's status small.
const (
	mostIndexes       = 100_000
	mostFailedIndexes = 10_000
)

// IsIndexed reports whether each of a Job's pods has a number.
func IsIndexed(spec *batchv1.JobSpec) bool {
	return ptr.Deref(spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// Validate checks all of a spec but its selector.
func Validate(at check.At, spec *batchv1.JobSpec) {
	check.OptionalAtLeast(at.Field("parallelism"), spec.Parallelism, 0)
	check.OptionalAtLeast(at.Field("completions"), spec.Completions, 0)
	check.OptionalAtLeast(at.Field("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 0)
	check.OptionalAtLeast(at.Field("backoffLimit"), spec.BackoffLimit, 0)
	check.OptionalAtLeast(at.Field("ttlSecondsAfterFinished"), spec.TTLSecondsAfterFinished, 0)
	check.OptionalAtLeast(at.Field("backoffLimitPerIndex"), spec.BackoffLimitPerIndex, 0)
	check.OptionalAtLeast(at.Field("maxFailedIndexes"), spec.MaxFailedIndexes, 0)
	at.Field("backoffLimitPerIndex").RequireIf(spec.MaxFailedIndexes != nil && spec.BackoffLimitPerIndex == nil, "when maxFailedIndexes is specified")
	check.OptionalOneOf(at.Field("completionMode"), spec.CompletionMode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	if manager := spec.ManagedBy; manager != nil {
		at.Add(validation.IsDomainPrefixedPath(at.Field("managedBy").Path(), *manager))
		at.Field("managedBy").MaxLength(len(*manager), 63)
	}
	if IsIndexed(spec) {
		indexed(at, spec)
	} else {
		refuse := func(name string, set bool) {
			if set {
				at.Field(name).Invalid("", "requires indexed completion mode")
			}
		}
		refuse("backoffLimitPerIndex", spec.BackoffLimitPerIndex != nil)
		refuse("maxFailedIndexes", spec.MaxFailedIndexes != nil)
		refuse("successPolicy", spec.SuccessPolicy != nil)
	}
	if spec.PodFailurePolicy != nil {
		failurePolicy(at.Field("podFailurePolicy", "rules"), spec)
		check.OptionalOneOf(at.Field("podReplacementPolicy"), spec.PodReplacementPolicy, batchv1.Failed)
	} else {
		check.OptionalOneOf(at.Field("podReplacementPolicy"), spec.PodReplacementPolicy, batchv1.Failed, batchv1.TerminatingOrFailed)
	}

	podspec.ValidateTemplate(at.Field("template"), &spec.Template)
	restart, policy := at.Field("template", "spec", "restartPolicy"), spec.Template.Spec.RestartPolicy
	if !restart.RequireIf(policy == corev1.RestartPolicyAlways, `valid values: "OnFailure", "Never"`) &&
		check.OneOf(restart, policy, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever) &&
		spec.PodFailurePolicy != nil && policy != corev1.RestartPolicyNever {
		restart.Invalid(policy, `only "Never" is supported when podFailurePolicy is specified`)
	}
}

func indexed(at check.At, spec *batchv1.JobSpec) {
	completions, parallelism, failures := ptr.Deref(spec.Completions, 0), ptr.Deref(spec.Parallelism, 0), ptr.Deref(spec.MaxFailedIndexes, 0)
	if !at.Field("completions").RequireIf(spec.Completions == nil, "when completion mode is Indexed") && spec.MaxFailedIndexes != nil {
		check.NotAbove(at.Field("maxFailedIndexes"), failures, completions, "completions")
	}
	limit := int32(mostIndexes)
	if completions > mostIndexes && spec.BackoffLimitPerIndex != nil {
		at.Field("maxFailedIndexes").RequireIf(spec.MaxFailedIndexes == nil, "must be specified when completions is above 100000")
		limit = mostFailedIndexes
	}
	check.NotAbove(at.Field("parallelism"), parallelism, limit, fmt.Sprint(limit))
	check.NotAbove(at.Field("maxFailedIndexes"), failures, limit, fmt.Sprint(limit))
	if spec.SuccessPolicy == nil {
		return
	}
	list := at.Field("successPolicy", "rules")
	list.RequireIf(len(spec.SuccessPolicy.Rules) == 0, "at least one rule must be specified")
	list.MaxItems(len(spec.SuccessPolicy.Rules), 20)
	for i, rule := range spec.SuccessPolicy.Rules {
		at, candidates := list.Index(i), completions
		at.RequireIf(rule.SucceededCount == nil && rule.SucceededIndexes == nil, "at least one of succeededCount or succeededIndexes must be specified")
		if rule.SucceededIndexes != nil {
			at.Field("succeededIndexes").MaxLength(len(*rule.SucceededIndexes), 64<<10)
			candidates = indexList(at.Field("succeededIndexes"), *rule.SucceededIndexes, completions)
		}
		if rule.SucceededCount != nil {
			check.Between(at.Field("succeededCount"), *rule.SucceededCount, 0, candidates)
		}
	}
}

// indexList checks text such as "1,3-5", and returns how many indexes it names.
func indexList(at check.At, text string, completions int32) (count int32) {
	spans, err := parseIndexes(text, completions)
	if err != nil {
		at.Invalid(text, err.Error())
	}
	for _, s := range spans {
		count += s.last - s.first + 1
	}
	return count
}

type span struct{ first, last int32 }

func parseIndexes(text string, completions int32) (spans []span, err error) {
	if text == "" {
		return nil, nil
	}
	previous := int64(-1)
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseInt(from, 10, 32)
		last, errLast := strconv.ParseInt(to, 10, 32)
		switch {
		case errFirst != nil || errLast != nil:
			return nil, fmt.Errorf("%q is neither an index nor a range", part)
		case last >= int64(completions):
			return nil, fmt.Errorf("index %d is not below completions", last)
		case first <= previous || isRange && last <= first:
			return nil, errors.New("indexes must be in increasing order")
		}
		spans, previous = append(spans, span{int32(first), int32(last)}), last
	}
	return spans, nil
}

func failurePolicy(list check.At, spec *batchv1.JobSpec) {
	list.MaxItems(len(spec.PodFailurePolicy.Rules), 20)
	for i, rule := range spec.PodFailurePolicy.Rules {
		at := list.Index(i)
		check.RequiredOneOf(at.Field("action"), rule.Action, batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailIndex,
			batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)
		if rule.Action == batchv1.PodFailurePolicyActionFailIndex && spec.BackoffLimitPerIndex == nil {
			at.Field("action").Invalid(rule.Action, "requires the backoffLimitPerIndex to be set")
		}
		if (rule.OnExitCodes == nil) == (len(rule.OnPodConditions) == 0) {
			at.Invalid(rule, "must specify exactly one of onExitCodes and onPodConditions")
		}
		if rule.OnExitCodes != nil {
			exitCodes(at.Field("onExitCodes"), rule.OnExitCodes, &spec.Template.Spec)
		}
		patterns := at.Field("onPodConditions")
		patterns.MaxItems(len(rule.OnPodConditions), 20)
		for j, pattern := range rule.OnPodConditions {
			patterns.Index(j).Field("type").QualifiedName(string(pattern.Type))
			check.OneOf(patterns.Index(j).Field("status"), pattern.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
	}
}

func exitCodes(at check.At, codes *batchv1.PodFailurePolicyOnExitCodesRequirement, pod *corev1.PodSpec) {
	check.RequiredOneOf(at.Field("operator"), codes.Operator, batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
	isNamed := func(c corev1.Container) bool { return c.Name == *codes.ContainerName }
	if codes.ContainerName != nil && !slices.ContainsFunc(pod.Containers, isNamed) && !slices.ContainsFunc(pod.InitContainers, isNamed) {
		at.Field("containerName").Invalid(*codes.ContainerName, "must be one of the container or initContainer names in the pod template")
	}
	list, seen := at.Field("values"), check.Seen[int32]{}
	list.MaxItems(len(codes.Values), 255)
	if len(codes.Values) == 0 || !slices.IsSorted(codes.Values) {
		list.Invalid(codes.Values, "must be at least one value, in order")
	}
	for i, code := range codes.Values {
		seen.Once(list.Index(i), code)
		if code == 0 && codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn {
			list.Index(i).Invalid(code, "must not be 0 for the In operator")
		}
	}
}

// ValidateChange refuses what the pods already made could not follow.
func ValidateChange(root check.At, job, old *batchv1.Job) {
	at, spec, was := root.Field("spec"), &job.Spec, &old.Spec
	switch {
	case !IsIndexed(spec):
		at.Field("completions").Immutable(spec.Completions, was.Completions)
	case spec.Completions != nil && !ptr.Equal(spec.Completions, was.Completions) && *spec.Completions != *spec.Parallelism:
		at.Field("completions").Invalid(spec.Completions, "can only be modified in tandem with spec.parallelism")
	}
	at.Field("selector").Immutable(spec.Selector, was.Selector)
	at.Field("completionMode").Immutable(spec.CompletionMode, was.CompletionMode)
	at.Field("podFailurePolicy").Immutable(spec.PodFailurePolicy, was.PodFailurePolicy)
	at.Field("backoffLimitPerIndex").Immutable(spec.BackoffLimitPerIndex, was.BackoffLimitPerIndex)
	at.Field("managedBy").Immutable(spec.ManagedBy, was.ManagedBy)
	at.Field("successPolicy").Immutable(spec.SuccessPolicy, was.SuccessPolicy)

	allowed := was.Template
	if *was.Suspend && old.Status.StartTime == nil { // a queue may still choose where the pods go
		allowed.Labels, allowed.Annotations = spec.Template.Labels, spec.Template.Annotations
		now, pod := &spec.Template.Spec, &allowed.Spec
		pod.NodeSelector, pod.Tolerations, pod.SchedulingGates = now.NodeSelector, now.Tolerations, now.SchedulingGates
		affinity, before := ptr.Deref(now.Affinity, corev1.Affinity{}), ptr.Deref(pod.Affinity, corev1.Affinity{})
		if affinity.NodeAffinity = before.NodeAffinity; check.Equal(affinity, before) {
			pod.Affinity = now.Affinity
		}
	}
	at.Field("template").Immutable(spec.Template, allowed)
}
