package kinds

import (
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds/check"
)

type migration = migrationv1.StorageVersionMigration

// StorageVersionMigrations ask for every object of a resource to be stored afresh.
var StorageVersionMigrations = declare(Declaration[*migration]{
	Traits: Traits{
		Resource: migrationv1.SchemeGroupVersion.WithResource("storageversionmigrations"), UpdateNeedsVersion: true,
		Inert: inert("does not migrate stored objects yet"),
	},
	Validate: rules(func(root check.At, m *migration) {
		root.Field("spec", "resource", "resource").RequiredDNSLabel(m.Spec.Resource.Resource)
		root.Field("spec", "resource", "group").OptionalDNSSubdomain(m.Spec.Resource.Group)
	}),
	ValidateUpdate: changeRules(func(root check.At, m, old *migration) { root.Field("spec").Immutable(m.Spec, old.Spec) }),
	Status: &Status[*migration]{Prepare: keepMetadata[*migration], Validate: changeRules(func(root check.At, m, old *migration) {
		root.Field("status", "conditions").Conditions(m.Status.Conditions)
		if old.Status.ResourceVersion != "" {
			root.Field("status", "resourceVersion").Immutable(m.Status.ResourceVersion, old.Status.ResourceVersion)
		}
	})},
	Columns: []Column[*migration]{nameColumn[*migration](), column("Resource", "What is migrated.", func(m *migration) string {
		return schema.GroupResource(m.Spec.Resource).String()
	})},
})
