package admission

import (
	"context"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"skiff/master/kinds"
	"skiff/master/registry"
)

// recordRequester overwrites what the request claims, since approvers go by it.
func recordRequester(spec *certificatesv1.CertificateSigningRequestSpec, who user.Info) {
	spec.Username, spec.UID, spec.Groups, spec.Extra = who.GetName(), who.GetUID(), who.GetGroups(), map[string]certificatesv1.ExtraValue{}
	for key, values := range who.GetExtra() {
		spec.Extra[key] = values
	}
}

// refuseAdministratorCertificates keeps an approver from making an identity that no rule can limit or revoke.
func refuseAdministratorCertificates(_ context.Context, request *registry.Request) error {
	obj, isSigning := request.New.(*certificatesv1.CertificateSigningRequest)
	if !isSigning || request.Operation != admission.Create || obj.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
		return nil
	}
	if asked, err := kinds.ParseSigningRequest(obj.Spec.Request); err == nil && slices.Contains(asked.Subject.Organization, user.SystemPrivilegedGroup) {
		return forbid(request, "use of %s signer with %s group is not allowed", obj.Spec.SignerName, user.SystemPrivilegedGroup)
	}
	return nil
}

// checkSigner lets a user approve or sign only for the signers that RBAC names.
func (c *Chain) checkSigner(ctx context.Context, request *registry.Request) error {
	obj, isSigning := request.New.(*certificatesv1.CertificateSigningRequest)
	old, isUpdate := request.Old.(*certificatesv1.CertificateSigningRequest)
	if !isSigning || !isUpdate || request.Name == "" || request.Internal() || equality.Semantic.DeepEqual(obj.Status, old.Status) {
		return nil
	}
	verb := "sign"
	if request.Name == "approval" {
		verb = "approve"
	}
	domain, _, _ := strings.Cut(old.Spec.SignerName, "/")
	if slices.ContainsFunc([]string{old.Spec.SignerName, domain + "/*"}, func(name string) bool {
		return c.Authorizer.Require(ctx, authorizer.AttributesRecord{
			User: request.User, Verb: verb, APIGroup: certificatesv1.GroupName, Resource: "signers", Name: name, ResourceRequest: true,
		}) == nil
	}) {
		return nil
	}
	return forbid(request, "user not permitted to %s requests with signerName %q", verb, old.Spec.SignerName)
}
