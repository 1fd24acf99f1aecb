package kinds

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// Leases record who leads an election, and when a node was last heard.
var Leases = declare(Declaration[*coordinationv1.Lease]{
	Traits: Traits{
		Resource: coordinationv1.SchemeGroupVersion.WithResource("leases"), Namespaced: true,
		CreateOnUpdate: true, UpdateNeedsVersion: true, AnyFinalizer: true,
	},
	Default: func(lease *coordinationv1.Lease) { // coordinated leader election is off by default
		fill.Clear(&lease.Spec.Strategy)
		fill.Clear(&lease.Spec.PreferredHolder)
	},
	Validate:       rules(validateLease),
	ValidateUpdate: stillValid(validateLease),
	Columns: table(column("Holder", "Who holds the lease.", func(lease *coordinationv1.Lease) string {
		return ptr.Deref(lease.Spec.HolderIdentity, "")
	})),
})

func validateLease(root check.At, lease *coordinationv1.Lease) {
	check.OptionalAtLeast(root.Field("spec", "leaseDurationSeconds"), lease.Spec.LeaseDurationSeconds, 1)
	check.OptionalAtLeast(root.Field("spec", "leaseTransitions"), lease.Spec.LeaseTransitions, 0)
}
