package kinds

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"skiff/master/kinds/check"
)

// rules makes a Validate function.
func rules[T Object](apply func(root check.At, obj T)) func(T) field.ErrorList {
	return func(obj T) field.ErrorList {
		return check.Run(func(root check.At) { apply(root, obj) })
	}
}

// changeRules makes a function that validates an update.
func changeRules[T Object](apply func(root check.At, obj, old T)) func(obj, old T) field.ErrorList {
	return func(obj, old T) field.ErrorList {
		return check.Run(func(root check.At) { apply(root, obj, old) })
	}
}

// stillValid makes an update obey the rules for a new object, and any further ones.
func stillValid[T Object](always func(root check.At, obj T), further ...func(root check.At, obj, old T)) func(obj, old T) field.ErrorList {
	return changeRules(func(root check.At, obj, old T) {
		always(root, obj)
		for _, apply := range further {
			apply(root, obj, old)
		}
	})
}

// anyPathSegment allows every name that can be part of a URL.
func anyPathSegment(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}

// prefixUnchecked lists the resources whose generateName upstream checks only on creation.
var prefixUnchecked = []string{"cronjobs", "customresourcedefinitions", "daemonsets", "deployments", "podtemplates", "resourcequotas", "resourceslices"}

// withMetadataRules adds, to every write of a kind, the rules that the library's check of metadata lacks.
func withMetadataRules(d *Declaration[Object]) {
	finalizers := func(root check.At, obj Object) {
		for i, name := range obj.GetFinalizers() {
			if !d.AnyFinalizer {
				root.Field("metadata", "finalizers").Index(i).QualifiedFinalizer(name)
			}
		}
	}
	extend := func(validate *func(obj, old Object) field.ErrorList, extra func(obj, old Object) field.ErrorList) {
		if own := *validate; own == nil {
			*validate = extra
		} else {
			*validate = func(obj, old Object) field.ErrorList { return append(extra(obj, old), own(obj, old)...) }
		}
	}
	own, ofFinalizers := d.Validate, rules(finalizers)
	if d.Validate = ofFinalizers; own != nil {
		d.Validate = func(obj Object) field.ErrorList { return append(ofFinalizers(obj), own(obj)...) }
	}
	extend(&d.ValidateUpdate, stillValid(finalizers, func(root check.At, obj, old Object) {
		if prefix := obj.GetGenerateName(); prefix != "" && prefix != old.GetGenerateName() && !slices.Contains(prefixUnchecked, d.Resource.Resource) {
			root.Field("metadata", "generateName").Problems(prefix, d.ValidName(prefix, true))
		}
	}))
	if d.Status != nil {
		extend(&d.Status.Validate, stillValid(finalizers))
	}
	for i := range d.Parts {
		extend(&d.Parts[i].Validate, stillValid(finalizers))
	}
}

var (
	inAll        = []string{"all"}
	readAndWrite = []string{"get", "patch", "update"}
)

// inert is the warning for a kind that is stored, and that nothing acts on.
func inert(consequence string) string { return "Skiff stores this object, but " + consequence }
