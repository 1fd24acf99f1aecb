package kinds

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
	"skiff/master/kinds/volumes"
)

type statefulSet = appsv1.StatefulSet

// StatefulSets run pods that each keep a name and their volumes.
var StatefulSets = declare(Declaration[*statefulSet]{
	Traits: Traits{
		Resource: appsv1.SchemeGroupVersion.WithResource("statefulsets"), Namespaced: true,
		ShortNames: []string{"sts"}, Categories: inAll,
	},
	ValidName:     apivalidation.NameIsDNSLabel,
	Default:       defaultStatefulSet,
	Restore:       typeClaimTemplates,
	NewGeneration: func(s, old *statefulSet) bool { return !check.Same(&s.Spec, &old.Spec) },
	Validate: rules(func(root check.At, s *statefulSet) {
		validateStatefulSet(root, s)
		root.Field("spec", "serviceName").OptionalDNSLabel(s.Spec.ServiceName)
		for i := range s.Spec.VolumeClaimTemplates {
			volumes.ValidateClaim(root.Field("spec", "volumeClaimTemplates").Index(i).Field("spec"), &s.Spec.VolumeClaimTemplates[i].Spec)
		}
	}),
	ValidateUpdate: stillValid(validateStatefulSet, func(root check.At, s, old *statefulSet) {
		fixed := func(spec *appsv1.StatefulSetSpec) *appsv1.StatefulSetSpec {
			return &appsv1.StatefulSetSpec{
				Selector: spec.Selector, VolumeClaimTemplates: spec.VolumeClaimTemplates, ServiceName: spec.ServiceName, PodManagementPolicy: spec.PodManagementPolicy,
			}
		}
		root.Field("spec").ForbidIf(!check.Same(fixed(&s.Spec), fixed(&old.Spec)), "updates to statefulset spec for fields other than 'replicas', 'ordinals', "+
			"'template', 'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden")
	}),
	Warnings: templateWarnings(func(s *statefulSet) *corev1.PodTemplateSpec { return &s.Spec.Template }, "spec", "template"),
	Status: &Status[*statefulSet]{Validate: changeRules(func(root check.At, s, old *statefulSet) {
		at, status := root.Field("status"), &s.Status
		counts := replicaCounts{status.ObservedGeneration, status.Replicas, status.ReadyReplicas, status.AvailableReplicas}
		counts.validate(at)
		counts.part(at.Field("currentReplicas"), status.CurrentReplicas)
		counts.part(at.Field("updatedReplicas"), status.UpdatedReplicas)
		validateCollisions(at, status.CollisionCount, old.Status.CollisionCount)
	})},
	Scale: &Scale[*statefulSet]{
		Get: func(s *statefulSet) (int32, int32, string) {
			return *s.Spec.Replicas, s.Status.Replicas, selectorText(s.Spec.Selector)
		},
		Set: func(s *statefulSet, replicas int32) { s.Spec.Replicas = &replicas },
	},
	Columns: table(
		column("Ready", "How many of the wanted pods are ready.", func(s *statefulSet) string { return ratio(s.Status.ReadyReplicas, *s.Spec.Replicas) }),
		containersColumn(statefulSetPod), imagesColumn(statefulSetPod),
	),
})

func statefulSetPod(s *statefulSet) *corev1.PodSpec { return &s.Spec.Template.Spec }

func defaultStatefulSet(s *statefulSet) {
	spec, strategy := &s.Spec, &s.Spec.UpdateStrategy
	fill.Nil(&spec.Replicas, 1)
	fill.Nil(&spec.RevisionHistoryLimit, 10)
	fill.Zero(&spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	if strategy.Type == "" {
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		fill.Nil(&strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && strategy.RollingUpdate != nil {
		fill.Nil(&strategy.RollingUpdate.Partition, 0)
		fill.Nil(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
	}
	fill.Nil(&spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	fill.Zero(&spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	fill.Zero(&spec.PersistentVolumeClaimRetentionPolicy.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	podspec.Default(&spec.Template.Spec)
	for i := range spec.VolumeClaimTemplates {
		defaultClaim(&spec.VolumeClaimTemplates[i])
	}
	typeClaimTemplates(s)
}

func typeClaimTemplates(s *statefulSet) {
	for i := range s.Spec.VolumeClaimTemplates {
		fill.Set(&s.Spec.VolumeClaimTemplates[i].TypeMeta, metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"})
	}
}

func validateStatefulSet(root check.At, s *statefulSet) {
	at, spec := root.Field("spec"), &s.Spec
	if policy := spec.PodManagementPolicy; policy != appsv1.OrderedReadyPodManagement && policy != appsv1.ParallelPodManagement {
		at.Field("podManagementPolicy").Invalid(policy, "must be 'OrderedReady' or 'Parallel'")
	}
	validateStatefulStrategy(at.Field("updateStrategy"), spec.UpdateStrategy)
	const retain, remove = appsv1.RetainPersistentVolumeClaimRetentionPolicyType, appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	check.OneOf(at.Field("persistentVolumeClaimRetentionPolicy", "whenDeleted"), spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted, retain, remove)
	check.OneOf(at.Field("persistentVolumeClaimRetentionPolicy", "whenScaled"), spec.PersistentVolumeClaimRetentionPolicy.WhenScaled, retain, remove)
	check.OptionalAtLeast(at.Field("replicas"), spec.Replicas, 0)
	check.AtLeast(at.Field("minReadySeconds"), spec.MinReadySeconds, 0)
	if spec.Ordinals != nil {
		check.AtLeast(at.Field("ordinals", "start"), spec.Ordinals.Start, 0)
	}
	validateReplicated(at, podTemplateOf(spec), validateSelector(at, spec.Selector))
}

// podTemplateOf adds what the controller will: a volume for each claim, and the pod's names.
func podTemplateOf(spec *appsv1.StatefulSetSpec) *corev1.PodTemplateSpec {
	template := spec.Template
	template.Spec.Hostname, template.Spec.Subdomain, template.Spec.Volumes = "", "", nil
	claimed := check.Seen[string]{}
	for _, c := range spec.VolumeClaimTemplates {
		if source := (corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.Name}}); claimed.Add(c.Name) {
			template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: c.Name, VolumeSource: source})
		}
	}
	own := slices.DeleteFunc(slices.Clone(spec.Template.Spec.Volumes), func(v corev1.Volume) bool { return claimed.Has(v.Name) })
	template.Spec.Volumes = append(template.Spec.Volumes, own...)
	return &template
}

func validateStatefulStrategy(at check.At, strategy appsv1.StatefulSetUpdateStrategy) {
	switch rolling := strategy.RollingUpdate; {
	case strategy.Type != appsv1.OnDeleteStatefulSetStrategyType && strategy.Type != appsv1.RollingUpdateStatefulSetStrategyType:
		at.Invalid(strategy, "must be 'RollingUpdate' or 'OnDelete'")
	case rolling == nil:
	case strategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		at.Field("rollingUpdate").Invalid(rolling, "only allowed for updateStrategy 'RollingUpdate'")
	default:
		check.OptionalAtLeast(at.Field("rollingUpdate", "partition"), rolling.Partition, 0)
		if at := at.Field("rollingUpdate", "maxUnavailable"); at.Portion(*rolling.MaxUnavailable) == 0 {
			at.Invalid(rolling.MaxUnavailable, "cannot be 0")
		}
	}
}

type revision = appsv1.ControllerRevision

// ControllerRevisions keep the past templates of StatefulSets and DaemonSets.
var ControllerRevisions = declare(Declaration[*revision]{
	Traits: Traits{Resource: appsv1.SchemeGroupVersion.WithResource("controllerrevisions"), Namespaced: true},
	Validate: rules(func(root check.At, r *revision) {
		check.AtLeast(root.Field("revision"), r.Revision, 0)
		root.Field("data").JSONObject(r.Data.Raw)
	}),
	ValidateUpdate: changeRules(func(root check.At, r, old *revision) {
		check.AtLeast(root.Field("revision"), r.Revision, 0)
		root.Field("data").Immutable(r.Data, old.Data)
	}),
	Columns: table(
		column("Controller", "The object whose past it is.", func(r *revision) string {
			return orElse(metav1.GetControllerOf(r), func(owner metav1.OwnerReference) string {
				return strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
			}, none)
		}),
		column("Revision", "Its number.", func(r *revision) int64 { return r.Revision }).as("string"),
	),
})
