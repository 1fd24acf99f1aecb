package custom

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

type (
	crdType   = apiextensionsv1.CustomResourceDefinition
	condition = apiextensionsv1.CustomResourceDefinitionCondition
)

type controller struct {
	actor       registry.Actor
	definitions registry.Writer[*crdType]
}

// Start accepts definitions' names, and deletes a definition's objects before it.
func Start(ctx context.Context, h *control.Host, self user.Info) {
	actor := h.ActorAs(self, "kube-apiserver")
	c := controller{actor, registry.WriterOf(actor, kinds.CustomResourceDefinitions)}
	// One worker, so that two definitions cannot both take a name.
	loop := control.Watch(ctx, h, "crd", 1, c.definitions.View, c.sync)
	c.definitions.OnChange(ctx, func(old, crd *crdType) {
		if old == nil || crd != nil && reflect.DeepEqual(old.Status.AcceptedNames, crd.Status.AcceptedNames) {
			return
		}
		for _, other := range c.inGroup(old) {
			if !apihelpers.IsCRDConditionTrue(other, apiextensionsv1.NamesAccepted) {
				loop.Add(control.Key{Name: other.Name})
			}
		}
	})
	h.Store.OnChange(ctx, func(table *store.Table, _, obj kinds.Object) {
		if obj == nil && table.IsCustom() && table.Len() == 0 {
			loop.Add(control.Key{Name: table.Resource.String()})
		}
	})
}

func (c controller) inGroup(crd *crdType) []*crdType {
	return slices.DeleteFunc(c.definitions.List(""), func(other *crdType) bool { return other.Spec.Group != crd.Spec.Group || other.Name == crd.Name })
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	crd := c.definitions.Get("", key.Name)
	if crd == nil {
		return 0, nil
	}
	// Its objects can be deleted only while it is established.
	table := c.actor.Registry.Store.CustomTable(schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural})
	if crd.DeletionTimestamp != nil && (established(crd) || table.Len() == 0) {
		return 0, c.finalize(ctx, crd, table)
	}
	wanted := &crdType{ObjectMeta: crd.ObjectMeta, Spec: crd.Spec, Status: *crd.Status.DeepCopy()}
	acceptNames(wanted, c.inGroup(crd))
	if apihelpers.IsProtectedCommunityGroup(crd.Spec.Group) {
		apihelpers.SetCRDCondition(wanted, approval(crd))
	}
	if reflect.DeepEqual(wanted.Status, crd.Status) {
		return 0, nil
	}
	_, err := c.definitions.EditStatus(ctx, crd, func(crd *crdType) { crd.Status = wanted.Status })
	return 0, err
}

// acceptNames grants the names that no other definition in the group has.
func acceptNames(crd *crdType, others []*crdType) {
	var resources, kindNames []string
	for _, other := range others {
		taken := other.Status.AcceptedNames
		resources, kindNames = append(append(resources, taken.Plural, taken.Singular), taken.ShortNames...), append(kindNames, taken.Kind, taken.ListKind)
	}
	verdict := condition{Type: apiextensionsv1.NamesAccepted, Status: apiextensionsv1.ConditionTrue, Reason: "NoConflicts", Message: "no conflicts found"}
	free := func(role string, taken []string, names ...string) bool {
		index := slices.IndexFunc(names, func(name string) bool { return slices.Contains(taken, name) })
		if index >= 0 {
			verdict.Status, verdict.Reason, verdict.Message = apiextensionsv1.ConditionFalse, role+"Conflict", fmt.Sprintf("%q is already in use", names[index])
		}
		return index < 0
	}
	asked, accepted := crd.Spec.Names, &crd.Status.AcceptedNames
	if free("Plural", resources, asked.Plural) {
		accepted.Plural = asked.Plural
	}
	if free("Singular", resources, asked.Singular) {
		accepted.Singular = asked.Singular
	}
	if free("ShortNames", resources, asked.ShortNames...) {
		accepted.ShortNames = asked.ShortNames
	}
	if free("Kind", kindNames, asked.Kind) {
		accepted.Kind = asked.Kind
	}
	if free("ListKind", kindNames, asked.ListKind) {
		accepted.ListKind = asked.ListKind
	}
	accepted.Categories = asked.Categories
	apihelpers.SetCRDCondition(crd, verdict)
	if verdict.Status == apiextensionsv1.ConditionTrue {
		apihelpers.SetCRDCondition(crd, condition{Type: apiextensionsv1.Established, Status: verdict.Status, Reason: "InitialNamesAccepted", Message: "the initial names have been accepted"})
	} else if !established(crd) {
		apihelpers.SetCRDCondition(crd, condition{Type: apiextensionsv1.Established, Status: verdict.Status, Reason: "NotAccepted", Message: "not all names are accepted"})
	}
}

func approval(crd *crdType) condition {
	verdict := condition{Type: apiextensionsv1.KubernetesAPIApprovalPolicyConformant, Status: apiextensionsv1.ConditionFalse, Reason: "UnapprovedAnnotation"}
	var state apihelpers.APIApprovalState
	if state, verdict.Message = apihelpers.GetAPIApprovalState(crd.Annotations); state == apihelpers.APIApproved {
		verdict.Status, verdict.Reason = apiextensionsv1.ConditionTrue, "ApprovedAnnotation"
	}
	return verdict
}

// finalize relies on admission, which lets no object in once its definition is being deleted.
func (c controller) finalize(ctx context.Context, crd *crdType, table *store.Table) error {
	if !apihelpers.CRDHasFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer) {
		return nil
	}
	if resource := c.actor.Registry.ForTable(table); resource != nil {
		err := control.Each(table.Select(store.Query{}).Entries, func(entry *store.Entry) error {
			if entry.Err != nil {
				return entry.Err
			}
			return c.actor.Delete(ctx, resource, entry.Object, metav1.DeleteOptions{})
		})
		if err != nil || table.Len() > 0 {
			return err
		}
	}
	_, err := c.definitions.EditStatus(ctx, crd, func(crd *crdType) {
		apihelpers.CRDRemoveFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer)
	})
	return err
}
