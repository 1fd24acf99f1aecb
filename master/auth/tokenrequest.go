package auth

import (
	"context"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// Lifetimes of tokens, in seconds.
const (
	defaultLifetime = 60 * 60
	minLifetime     = 10 * 60
	maxLifetime     = 1 << 32
	// PodTokenLifetime is what the token in every pod asks for. As upstream, it
	// is given a year, for the sake of programs that read it only once.
	PodTokenLifetime = 3607
	extendedLifetime = 365 * 24 * 60 * 60
)

var tokenRequestKind = authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")

// issue answers the token subresource of a service account.
func (t *Tokens) issue(_ context.Context, call *registry.Call, obj kinds.Object) (runtime.Object, error) {
	request := obj.(*authenticationv1.TokenRequest)
	account := store.ViewOf(t.store, kinds.ServiceAccounts).Get(call.Namespace, call.Object)
	if account == nil {
		return nil, apierrors.NewNotFound(call.Resource.GroupResource(), call.Object)
	}
	if request.Name != "" && request.Name != account.Name {
		return nil, apierrors.NewInvalid(tokenRequestKind.GroupKind(), call.Object, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "name"), request.Name, "must match the service account name if specified"),
		})
	}
	lifetime := ptr.Deref(request.Spec.ExpirationSeconds, defaultLifetime)
	if lifetime < minLifetime || lifetime > maxLifetime {
		return nil, apierrors.NewInvalid(tokenRequestKind.GroupKind(), call.Object, field.ErrorList{
			field.Invalid(field.NewPath("spec", "expirationSeconds"), lifetime, "may not specify a duration less than 10 minutes or larger than 2^32 seconds"),
		})
	}
	bound := &boundTo{Namespace: account.Namespace, Account: reference{account.Name, account.UID}}
	if err := t.bind(bound, request.Spec.BoundObjectRef); err != nil {
		return nil, err
	}
	if len(request.Spec.Audiences) == 0 {
		request.Spec.Audiences = []string{Issuer}
	}
	now := time.Now()
	request.Name, request.CreationTimestamp, request.Spec.ExpirationSeconds = account.Name, metav1.NewTime(now), &lifetime
	request.Status = authenticationv1.TokenRequestStatus{ExpirationTimestamp: metav1.NewTime(now.Add(time.Duration(lifetime) * time.Second))}
	expiry := request.Status.ExpirationTimestamp.Time
	if lifetime == PodTokenLifetime && bound.Pod.Name != "" && len(request.Spec.Audiences) == 1 && request.Spec.Audiences[0] == Issuer {
		expiry = now.Add(extendedLifetime * time.Second)
	}
	if call.DryRun {
		return request, nil
	}
	var err error
	request.Status.Token, err = jwt.Signed(t.signer).Claims(claims{Bound: bound, Claims: jwt.Claims{
		Issuer: Issuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name), Audience: request.Spec.Audiences,
		ID: string(uuid.NewUUID()), IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(expiry),
	}}).Claims(listedAudiences{request.Spec.Audiences}).Serialize()
	return request, err
}

func (t *Tokens) bind(bound *boundTo, wanted *authenticationv1.BoundObjectReference) error {
	if wanted == nil {
		return nil
	}
	kind, namespace, claim := kinds.Pods.Kind, bound.Namespace, &bound.Pod
	switch wanted.Kind {
	case "Pod":
	case "Secret":
		kind, claim = kinds.Secrets.Kind, &bound.Secret
	case "Node":
		kind, namespace, claim = kinds.Nodes.Kind, "", &bound.Node
	default:
		return apierrors.NewBadRequest(fmt.Sprintf("cannot bind token to object of type %s", wanted.Kind))
	}
	entry := t.store.Table(kind).Get(namespace, wanted.Name)
	if entry == nil || entry.Object == nil {
		return apierrors.NewNotFound(kind.Resource.GroupResource(), wanted.Name)
	}
	if *claim = (reference{wanted.Name, entry.Object.GetUID()}); wanted.UID != "" && wanted.UID != claim.UID {
		return apierrors.NewConflict(kind.Resource.GroupResource(), wanted.Name, fmt.Errorf("the UID in the bound object reference (%s) does not match the UID in record", wanted.UID))
	}
	if pod, ok := entry.Object.(*corev1.Pod); ok {
		if pod.Spec.ServiceAccountName != bound.Account.Name {
			return apierrors.NewBadRequest(fmt.Sprintf("cannot bind token for serviceaccount %q to pod running with different serviceaccount name.", bound.Account.Name))
		}
		bound.Node.Name = pod.Spec.NodeName
		if node := store.ViewOf(t.store, kinds.Nodes).Get("", pod.Spec.NodeName); node != nil {
			bound.Node.UID = node.UID
		}
	}
	return nil
}

// listedAudiences is always a list, as in Kubernetes' tokens. The library writes a lone one as a string.
type listedAudiences struct {
	Audiences []string `json:"aud"`
}
