package kinds

import "strconv"

// Indexes that kinds declare, beyond the owner, label, field and claim indexes
// that the view keeps by itself.
const (
	// SubjectIndex finds role bindings by [SubjectKey].
	SubjectIndex = "subject"
)

// SubjectKey is the value in SubjectIndex for a user or group. A service
// account counts as the user system:serviceaccount:NAMESPACE:NAME. The
// namespace is the binding's, and empty for a ClusterRoleBinding.
func SubjectKey(bindingNamespace string, isGroup bool, name string) string {
	if isGroup {
		return bindingNamespace + "/g/" + name
	}
	return bindingNamespace + "/u/" + name
}

// ServiceAddressClaim is a Service's claim to a cluster IP, in canonical form.
func ServiceAddressClaim(address string) string { return "address/" + address }

// NodePortClaim is a Service's claim to a node port, for every protocol.
func NodePortClaim(port int32) string { return "port/" + strconv.Itoa(int(port)) }
