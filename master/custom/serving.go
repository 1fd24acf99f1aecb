package custom

import (
	"context"
	"reflect"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apimachinery/pkg/runtime"

	"skiff/master/kinds"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/store"
)

// Serve keeps the registry's custom resources in step with their definitions.
// A definition is served before the write that establishes it returns.
func Serve(ctx context.Context, r *registry.Registry, network *reach.Network, changed func()) {
	factory := sync.OnceValues(func() (*conversion.CRConverterFactory, error) {
		return conversion.NewCRConverterFactory(network, network.ForWebhooks)
	})
	converterFor := func(crd *apiextensionsv1.CustomResourceDefinition) (runtime.ObjectConvertor, error) {
		converters, err := factory()
		if err != nil {
			return nil, err
		}
		_, inPlace, err := converters.NewConverter(crd)
		return inPlace, err
	}
	current := map[string]*definition{}
	store.ViewOf(r.Store, kinds.CustomResourceDefinitions).OnChange(ctx, func(old, crd *apiextensionsv1.CustomResourceDefinition) {
		if established(old) && established(crd) && reflect.DeepEqual(old.Spec, crd.Spec) && reflect.DeepEqual(old.Status.AcceptedNames, crd.Status.AcceptedNames) {
			return
		}
		if established(old) {
			defer close(current[old.Name].retired)
		}
		switch {
		case established(crd):
			current[crd.Name] = newDefinition(crd, r.Store.Revision()+1, converterFor)
			all, served := current[crd.Name].resources(r.Store)
			r.SetCustom(crd.Name, all, served)
		case established(old):
			delete(current, old.Name)
			r.SetCustom(old.Name, nil, nil)
		default:
			return
		}
		changed()
	})
}

func established(crd *apiextensionsv1.CustomResourceDefinition) bool {
	return crd != nil && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
}
