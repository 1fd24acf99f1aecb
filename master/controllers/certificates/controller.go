// Package certificates approves nodes' CertificateSigningRequests where RBAC
// allows, signs approved ones for the built-in signers, and deletes old ones.
package certificates

import (
	"context"
	"crypto/x509"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"skiff/internal/pki"
	"skiff/master/auth"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// How long a request is kept.
const (
	keptOnceAnswered = time.Hour
	keptUnanswered   = 24 * time.Hour
)

type request = certificatesv1.CertificateSigningRequest

type controller struct {
	requests   registry.Writer[*request]
	authority  *pki.Authority
	authorizer *auth.Authorizer
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host, authority *pki.Authority, rights *auth.Authorizer) {
	c := controller{registry.WriterOf(h.Actor("certificate-controller"), kinds.CertificateSigningRequests), authority, rights}
	loop := control.Watch(ctx, h, "certificates", 1, c.requests.View, c.sync)
	// The right to be approved may come after the request.
	for _, kind := range []*kinds.Kind{kinds.ClusterRoles.Kind, kinds.ClusterRoleBindings.Kind} {
		h.Store.Table(kind).OnChange(ctx, func(*store.Table, kinds.Object, kinds.Object) {
			for _, r := range c.requests.List("") {
				loop.Add(control.Key{Name: r.Name})
			}
		})
	}
}

func conditionOf(r *request, wanted certificatesv1.RequestConditionType) *certificatesv1.CertificateSigningRequestCondition {
	for i := range r.Status.Conditions {
		if condition := &r.Status.Conditions[i]; condition.Type == wanted && condition.Status == corev1.ConditionTrue {
			return condition
		}
	}
	return nil
}

func addCondition(r *request, conditionType certificatesv1.RequestConditionType, reason, message string) {
	r.Status.Conditions = append(r.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{Type: conditionType, Status: corev1.ConditionTrue, Reason: reason, Message: message})
}

// answer is nil while the request waits for an approver or a signer.
func answer(r *request) *certificatesv1.CertificateSigningRequestCondition {
	for _, refusal := range []certificatesv1.RequestConditionType{certificatesv1.CertificateDenied, certificatesv1.CertificateFailed} {
		if condition := conditionOf(r, refusal); condition != nil {
			return condition
		}
	}
	if len(r.Status.Certificate) == 0 {
		return nil
	}
	return conditionOf(r, certificatesv1.CertificateApproved)
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	r := c.requests.Get("", key.Name)
	if r == nil {
		return 0, nil
	}
	left, answered := time.Until(r.CreationTimestamp.Add(keptUnanswered)), answer(r)
	if answered != nil {
		left = time.Until(answered.LastUpdateTime.Add(keptOnceAnswered))
	}
	if left <= 0 {
		return 0, c.requests.Delete(ctx, r)
	}
	if policy, builtIn := signers[r.Spec.SignerName]; builtIn && answered == nil && len(r.Status.Certificate) == 0 {
		return left, c.advance(ctx, r, policy)
	}
	return left, nil
}

func (c controller) advance(ctx context.Context, r *request, policy signer) error {
	asked, err := kinds.ParseSigningRequest(r.Spec.Request)
	if err != nil {
		return err
	}
	terms, refusal := policy.terms(&r.Spec, asked)
	switch {
	case conditionOf(r, certificatesv1.CertificateApproved) == nil:
		if refusal == nil && r.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && c.mayHave(ctx, &r.Spec, asked) {
			_, err = c.requests.EditPart(ctx, "approval", r, func(r *request) {
				addCondition(r, certificatesv1.CertificateApproved, "AutoApproved", "RBAC lets the requester have this node's client certificate.")
			})
		}
	case refusal != nil:
		_, err = c.requests.EditStatus(ctx, r, func(r *request) {
			addCondition(r, certificatesv1.CertificateFailed, "SignerValidationFailure", refusal.Error())
		})
	default:
		// A node must not trade its certificate for one that outlives its Node.
		if uid := r.Spec.Extra[auth.JoinedAsKey]; len(uid) > 0 && asked.Subject.CommonName == r.Spec.Username {
			asked.Subject.SerialNumber = uid[0]
		}
		var certificate []byte
		if certificate, err = c.authority.SignRequest(asked, terms); err == nil {
			_, err = c.requests.EditStatus(ctx, r, func(r *request) { r.Status.Certificate = certificate })
		}
	}
	return err
}

func (c controller) mayHave(ctx context.Context, spec *certificatesv1.CertificateSigningRequestSpec, asked *x509.CertificateRequest) bool {
	may := func(subresource string) bool {
		return c.authorizer.Require(ctx, authorizer.AttributesRecord{
			User: &user.DefaultInfo{Name: spec.Username, UID: spec.UID, Groups: spec.Groups}, Verb: "create", ResourceRequest: true,
			APIGroup: certificatesv1.GroupName, Resource: kinds.CertificateSigningRequests.Resource.Resource, Subresource: subresource,
		}) == nil
	}
	return spec.Username == asked.Subject.CommonName && may("selfnodeclient") || may("nodeclient")
}
