package bootstrap

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"skiff/master/auth"
)

// The roles have upstream's names and rights, since charts bind to them.

const (
	read      = "get list watch"
	write     = "create delete deletecollection patch update"
	readWrite = read + " " + write
)

// controllerRole starts the name of the role of a controller's own account. A cloud controller manager takes three of those.
const controllerRole = "system:controller:"

func urls(verb, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: strings.Fields(paths)}
}

// userRules is what view, edit and admin each add to the one before.
func userRules() map[string][]rbacv1.PolicyRule {
	rule := auth.Rule
	return map[string][]rbacv1.PolicyRule{
		"view": {
			rule(read, "core", `bindings configmaps endpoints events limitranges namespaces namespaces/status persistentvolumeclaims
				persistentvolumeclaims/status pods pods/log pods/status replicationcontrollers replicationcontrollers/scale
				replicationcontrollers/status resourcequotas resourcequotas/status serviceaccounts services services/status`),
			rule(read, "apps", `controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status replicasets
				replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status`),
			rule(read, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
			rule(read, "batch", "cronjobs cronjobs/status jobs jobs/status"),
			rule(read, "discovery.k8s.io", "endpointslices"),
			rule(read, "events.k8s.io", "events"),
			rule(read, "extensions", "daemonsets deployments ingresses networkpolicies replicasets"),
			rule(read, "metrics.k8s.io", "nodes pods"),
			rule(read, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
			rule(read, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
			rule(read, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"),
		},
		"edit": {
			rule(readWrite, "core", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
			rule(write, "core", "configmaps events persistentvolumeclaims pods replicationcontrollers replicationcontrollers/scale serviceaccounts services"),
			rule("create", "core", "pods/eviction serviceaccounts/token"),
			rule("impersonate", "core", "serviceaccounts"),
			rule(write, "apps", "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets statefulsets/scale"),
			rule(write, "autoscaling", "horizontalpodautoscalers"),
			rule(write, "batch", "cronjobs jobs"),
			rule(readWrite, "coordination.k8s.io", "leases"),
			rule(write, "events.k8s.io", "events"),
			rule(write, "extensions", "daemonsets deployments ingresses networkpolicies replicasets"),
			rule(write, "networking.k8s.io", "ingresses networkpolicies"),
			rule(write, "policy", "poddisruptionbudgets"),
			rule(write, "resource.k8s.io", "resourceclaims resourceclaimtemplates"),
		},
		"admin": {
			rule("create", "authorization.k8s.io", "localsubjectaccessreviews"),
			rule(readWrite, rbacv1.GroupName, "rolebindings roles"),
		},
	}
}

func systemRules() map[string][]rbacv1.PolicyRule {
	rule := auth.Rule
	const certificates, signing = "certificates.k8s.io", "system:certificates.k8s.io:"
	reportEvents := rule("create patch update", "core events.k8s.io", "events")
	reviewTokens, reviewAccess := rule("create", "authentication.k8s.io", "tokenreviews"), rule("create", "authorization.k8s.io", "subjectaccessreviews")
	return map[string][]rbacv1.PolicyRule{
		"cluster-admin":             {rule("*", "*", "*"), urls("*", "*")},
		"system:auth-delegator":     {reviewTokens, reviewAccess},
		"system:discovery":          {urls("get", "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/")},
		"system:public-info-viewer": {urls("get", "/healthz /livez /readyz /version /version/")},
		"system:basic-user": {
			rule("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
			rule("create", "authentication.k8s.io", "selfsubjectreviews"),
		},
		"system:monitoring": {urls("get", "/healthz /healthz/* /livez /livez/* /metrics /readyz /readyz/*"), rule("get", "core", "nodes/metrics")},
		"system:service-account-issuer-discovery": {
			urls("get", "/.well-known/openid-configuration /.well-known/openid-configuration/ /openid/v1/jwks /openid/v1/jwks/"),
		},
		"system:kubelet-api-admin": {
			rule(read+" proxy", "core", "nodes"),
			rule("*", "core", "nodes/configz nodes/healthz nodes/log nodes/metrics nodes/pods nodes/proxy nodes/stats"),
		},
		signing + "certificatesigningrequests:nodeclient":     {rule("create", certificates, "certificatesigningrequests/nodeclient")},
		signing + "certificatesigningrequests:selfnodeclient": {rule("create", certificates, "certificatesigningrequests/selfnodeclient")},
		signing + "kube-apiserver-client-approver":            {rule("approve", certificates, "signers", "kubernetes.io/kube-apiserver-client")},
		signing + "kube-apiserver-client-kubelet-approver":    {rule("approve", certificates, "signers", "kubernetes.io/kube-apiserver-client-kubelet")},
		signing + "kubelet-serving-approver":                  {rule("approve", certificates, "signers", "kubernetes.io/kubelet-serving")},
		"system:node-bootstrapper":                            {rule("create "+read, certificates, "certificatesigningrequests")},
		"system:kube-dns":                                     {rule("list watch", "core", "endpoints services")},
		"system:kube-aggregator":                              {rule(read, "core", "endpoints services")},
		"system:heapster":                                     {rule(read, "core", "events namespaces nodes pods"), rule(read, "extensions", "deployments")},
		"system:node-problem-detector":                        {rule("get", "core", "nodes"), rule("patch", "core", "nodes/status"), reportEvents},
		controllerRole + "node-controller": {
			rule(read+" delete patch update", "core", "nodes"), rule("patch update", "core", "nodes/status pods/status"), rule(read+" delete", "core", "pods"), reportEvents,
		},
		controllerRole + "route-controller": {rule("list watch", "core", "nodes"), rule("patch", "core", "nodes/status"), reportEvents},
		controllerRole + "service-controller": {
			rule(read, "core", "services"), rule("patch update", "core", "services/status"), rule("list watch", "core", "nodes"), reportEvents,
		},
		"system:node-proxier": {
			rule("list watch", "core", "endpoints services"), rule(read, "core", "nodes"), reportEvents,
			rule("list watch", "discovery.k8s.io", "endpointslices"), rule("list watch", "networking.k8s.io", "servicecidrs"),
		},
		"system:persistent-volume-provisioner": {
			rule(read+" create delete", "core", "persistentvolumes"), rule(read+" update", "core", "persistentvolumeclaims"),
			rule(read, "storage.k8s.io", "storageclasses"), rule("watch", "core", "events"), reportEvents,
		},
		"system:volume-scheduler": {
			rule(read+" patch update", "core", "persistentvolumeclaims persistentvolumes"), rule(read, "storage.k8s.io", "storageclasses"),
		},
		"system:kube-scheduler": {
			reportEvents, reviewTokens, reviewAccess,
			rule("create", "coordination.k8s.io", "leases"), rule(read+" update", "coordination.k8s.io", "leases", "kube-scheduler"),
			rule(read, "core", "namespaces nodes persistentvolumeclaims persistentvolumes pods replicationcontrollers services"),
			rule("delete", "core", "pods"), rule("create", "core", "bindings pods/binding"),
			rule("patch update", "core", "pods/status"), rule("update", "core", "pods/finalizers"),
			rule(read, "apps", "replicasets statefulsets"), rule(read, "policy", "poddisruptionbudgets"),
			rule(read, "storage.k8s.io", "csidrivers csinodes csistoragecapacities volumeattachments"),
			rule(read, "resource.k8s.io", "deviceclasses devicetaintrules resourceslices"),
			rule(read+" patch update", "resource.k8s.io", "resourceclaims resourceclaims/status"),
		},
	}
}
