package kinds

import (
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

// qualifiedFinalizers holds for the kinds of the core group.
func qualifiedFinalizers(root check.At, obj Object) {
	for i, name := range obj.GetFinalizers() {
		root.Field("metadata", "finalizers").Index(i).QualifiedFinalizer(name)
	}
}

var (
	inAll        = []string{"all"}
	readAndWrite = []string{"get", "patch", "update"}
)

// inert is the warning for a kind that is stored, and that nothing acts on.
func inert(consequence string) string { return "Skiff stores this object, but " + consequence }
