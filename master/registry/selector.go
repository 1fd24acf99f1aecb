package registry

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"skiff/master/kinds"
	"skiff/master/store"
)

// selector picks the objects of a list or a watch.
type selector struct {
	// query finds the candidates in the view.
	query  store.Query
	fields []fieldTest
}

type fieldTest struct {
	read  func(kinds.Object) string
	value string
	equal bool
}

func newSelector(call *Call, options *metainternalversion.ListOptions) (selector, error) {
	resource := call.Resource
	s := selector{query: store.Query{Namespace: call.Namespace}}
	if options.LabelSelector != nil && !options.LabelSelector.Empty() {
		s.query.Labels = options.LabelSelector
	}
	if options.FieldSelector == nil {
		return s, nil
	}
	for _, term := range options.FieldSelector.Requirements() {
		test := fieldTest{resource.Fields[term.Field], term.Value, term.Operator != selection.NotEquals}
		switch term.Field {
		case "metadata.name":
			test.read = kinds.Object.GetName
			if test.equal && (call.Namespace != "" || !resource.Namespaced) {
				s.query.Name = term.Value
			}
		case "metadata.namespace":
			test.read = kinds.Object.GetNamespace
		case resource.IndexedField:
			if test.equal && resource.StoredAs == nil {
				s.query.Field = &term.Value
			}
		}
		if test.read == nil {
			return s, apierrors.NewBadRequest(fmt.Sprintf("field label not supported: %s", term.Field))
		}
		s.fields = append(s.fields, test)
	}
	return s, nil
}

func (s selector) selectsAll() bool { return s.query.Labels == nil && len(s.fields) == 0 }

func (s selector) matches(obj kinds.Object) bool {
	if s.query.Namespace != "" && obj.GetNamespace() != s.query.Namespace {
		return false
	}
	for _, test := range s.fields {
		if (test.read(obj) == test.value) != test.equal {
			return false
		}
	}
	return s.query.Labels == nil || s.query.Labels.Matches(labels.Set(obj.GetLabels()))
}
