package kinds

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

type (
	storageClass    = storagev1.StorageClass
	attributesClass = storagev1.VolumeAttributesClass
)

// StorageClasses describe the kinds of volume on offer.
var StorageClasses = declare(Declaration[*storageClass]{
	Traits: Traits{Resource: storagev1.SchemeGroupVersion.WithResource("storageclasses"), ShortNames: []string{"sc"}, ReturnDeleted: true},
	Default: func(c *storageClass) {
		fill.Nil(&c.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		fill.Nil(&c.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	},
	Validate: rules(validateStorageClass),
	ValidateUpdate: stillValid(validateStorageClass, func(root check.At, c, old *storageClass) {
		root.Field("parameters").ForbidIf(!maps.Equal(c.Parameters, old.Parameters), "updates to parameters are forbidden.")
		root.Field("provisioner").ForbidIf(c.Provisioner != old.Provisioner, "updates to provisioner are forbidden.")
		root.Field("reclaimPolicy").ForbidIf(*c.ReclaimPolicy != *old.ReclaimPolicy, "updates to reclaimPolicy are forbidden.")
		root.Field("volumeBindingMode").Immutable(c.VolumeBindingMode, old.VolumeBindingMode)
	}),
	Warnings: func(c, _ *storageClass) []string {
		var advice podspec.Advice
		for i, term := range c.AllowedTopologies {
			for j, requirement := range term.MatchLabelExpressions {
				advice.NodeLabel(field.NewPath("allowedTopologies").Index(i).Child("matchLabelExpressions").Index(j).Child("key"), requirement.Key)
			}
		}
		return advice
	},
	Columns: markDefault(table(
		column("Provisioner", "What makes its volumes.", func(c *storageClass) string { return c.Provisioner }),
		column("ReclaimPolicy", "What becomes of a released volume.", func(c *storageClass) string { return string(*c.ReclaimPolicy) }),
		column("VolumeBindingMode", "When a claim is bound.", func(c *storageClass) string { return string(*c.VolumeBindingMode) }),
		column("AllowVolumeExpansion", "Whether its volumes can grow.", func(c *storageClass) bool { return ptr.Deref(c.AllowVolumeExpansion, false) }).as("string"),
	), "storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"),
})

// VolumeAttributesClasses name settings that a volume can change to.
var VolumeAttributesClasses = declare(Declaration[*attributesClass]{
	Traits:   Traits{Resource: storagev1.SchemeGroupVersion.WithResource("volumeattributesclasses"), ShortNames: []string{"vac"}, ReturnDeleted: true},
	Validate: rules(validateAttributesClass),
	ValidateUpdate: stillValid(validateAttributesClass, func(root check.At, c, old *attributesClass) {
		root.Field("driverName").ForbidIf(c.DriverName != old.DriverName, "updates to driverName are forbidden.")
		root.Field("parameters").ForbidIf(!maps.Equal(c.Parameters, old.Parameters), "updates to parameters are forbidden.")
	}),
	Columns: table(column("DriverName", "The driver that applies the settings.", func(c *attributesClass) string { return c.DriverName })),
})

// markDefault adds "(default)" to the name of a class that has one of the annotations.
func markDefault[T Object](columns []Column[T], annotations ...string) []Column[T] {
	columns[0].Cell = func(class T) any {
		if slices.ContainsFunc(annotations, func(key string) bool { return class.GetAnnotations()[key] == "true" }) {
			return class.GetName() + " (default)"
		}
		return class.GetName()
	}
	return columns
}

func validateProvisioner(at check.At, name string) {
	if at.NotEmpty(name) {
		at.QualifiedName(strings.ToLower(name))
	}
}

func mapSize(entries map[string]string) (size int) {
	for key, value := range entries {
		size += len(key) + len(value)
	}
	return size
}

func validateParameters(at check.At, parameters map[string]string) {
	if _, found := parameters[""]; at.MaxLength(len(parameters), 512) && found {
		at.Invalid("", "a key can not be empty")
	}
	at.MaxLength(mapSize(parameters), 256<<10)
}

func validateAttributesClass(root check.At, c *attributesClass) {
	validateProvisioner(root.Field("driverName"), c.DriverName)
	at := root.Field("parameters")
	at.RequireIf(len(c.Parameters) == 0, "must have at least one key/value pair")
	validateParameters(at, c.Parameters)
}

func validateStorageClass(root check.At, c *storageClass) {
	validateProvisioner(root.Field("provisioner"), c.Provisioner)
	validateParameters(root.Field("parameters"), c.Parameters)
	if *c.ReclaimPolicy != "" {
		check.OneOf(root.Field("reclaimPolicy"), *c.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
	}
	check.OneOf(root.Field("volumeBindingMode"), *c.VolumeBindingMode, storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
	earlier := []map[string][]string{nil} // upstream refuses an empty term as a duplicate
	for i, term := range c.AllowedTopologies {
		list, wanted := root.Field("allowedTopologies").Index(i).Field("matchLabelExpressions"), map[string][]string{}
		for j, requirement := range term.MatchLabelExpressions {
			at, values := list.Index(j), check.Seen[string]{}
			at.Field("key").QualifiedName(requirement.Key)
			at.Field("values").RequireIf(len(requirement.Values) == 0, "")
			for k, value := range requirement.Values {
				values.Once(at.Field("values").Index(k), value)
			}
			if _, found := wanted[requirement.Key]; found {
				at.Field("key").Duplicate(requirement.Key)
			}
			wanted[requirement.Key] = check.Sorted(values)
		}
		if slices.ContainsFunc(earlier, func(other map[string][]string) bool { return maps.EqualFunc(other, wanted, slices.Equal) }) {
			list.Duplicate("")
		}
		earlier = append(earlier, wanted)
	}
}
