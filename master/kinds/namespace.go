package kinds

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// Namespaces hold the namespaced objects, and go only once they are empty.
var Namespaces = declare(Declaration[*corev1.Namespace]{
	Traits: Traits{
		Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), ShortNames: []string{"ns"},
		NoDeleteCollection: true, ReturnDeleted: true,
	},
	ValidName: apivalidation.ValidateNamespaceName,
	Default: func(ns *corev1.Namespace) {
		labelWithName(ns)
		fill.Zero(&ns.Status.Phase, corev1.NamespaceActive)
	},
	PrepareCreate: func(ns *corev1.Namespace) {
		labelWithName(ns) // the name may only now have been generated
		ns.Status.Phase = corev1.NamespaceActive
		if !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
			ns.Spec.Finalizers = append(ns.Spec.Finalizers, corev1.FinalizerKubernetes)
		}
	},
	PrepareUpdate:  func(ns, old *corev1.Namespace) { ns.Spec.Finalizers = old.Spec.Finalizers },
	Validate:       rules(validateNamespace),
	ValidateUpdate: stillValid(validateNamespace),
	Status: &Status[*corev1.Namespace]{
		Validate: changeRules(func(root check.At, ns, _ *corev1.Namespace) {
			phase, when := corev1.NamespaceActive, "until the namespace is deleted"
			if ns.DeletionTimestamp != nil {
				phase, when = corev1.NamespaceTerminating, "once the namespace is deleted"
			}
			if ns.Status.Phase != phase {
				root.Field("status", "Phase").Invalidf(ns.Status.Phase, "must be %s %s", phase, when)
			}
		}),
	},
	Parts: []Part[*corev1.Namespace]{{
		Name: "finalize", Verbs: []string{"update"}, Ignores: []string{"status"},
		Prepare: func(ns, old *corev1.Namespace) { ns.Status = old.Status },
		Validate: stillValid(func(root check.At, ns *corev1.Namespace) {
			for i, name := range ns.Spec.Finalizers {
				validateSpecFinalizer(root.Field("spec", "finalizers").Index(i), name)
			}
		}),
	}},
	MarkDeleting: func(ns *corev1.Namespace) { ns.Status.Phase = corev1.NamespaceTerminating },
	Held:         func(ns *corev1.Namespace) bool { return len(ns.Spec.Finalizers) > 0 },
	Columns:      table(column("Status", "Whether the namespace is in use or being emptied.", namespacePhase)),
	Fields:       map[string]func(*corev1.Namespace) string{"status.phase": namespacePhase},
})

func namespacePhase(ns *corev1.Namespace) string { return string(ns.Status.Phase) }

func labelWithName(ns *corev1.Namespace) {
	if ns.Name != "" {
		fill.Entry(&ns.Labels, corev1.LabelMetadataName, ns.Name)
	}
}

func validateNamespace(root check.At, ns *corev1.Namespace) {
	for _, name := range ns.Spec.Finalizers {
		validateSpecFinalizer(root.Field("spec", "finalizers"), name)
	}
}

func validateSpecFinalizer(at check.At, name corev1.FinalizerName) {
	at.QualifiedName(string(name))
	at.QualifiedFinalizer(string(name))
}
