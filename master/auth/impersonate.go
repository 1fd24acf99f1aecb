package auth

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Impersonate returns the user that a request's headers ask to act as, or
// caller if there are none. It removes those headers.
func (a *Authorizer) Impersonate(ctx context.Context, caller user.Info, header http.Header) (user.Info, error) {
	wanted := takeImpersonation(header)
	if wanted == nil {
		return caller, nil
	}
	if wanted.Name == "" {
		return nil, apierrors.NewBadRequest("a request that impersonates groups, a UID or extras must also impersonate a user")
	}
	rights := []authorizer.AttributesRecord{{Resource: "users", Name: wanted.Name}}
	for _, group := range wanted.Groups {
		rights = append(rights, authorizer.AttributesRecord{Resource: "groups", Name: group})
	}
	if namespace, name, err := serviceaccount.SplitUsername(wanted.Name); err == nil {
		rights[0] = authorizer.AttributesRecord{Resource: "serviceaccounts", Namespace: namespace, Name: name}
		if len(wanted.Groups) == 0 {
			wanted.Groups = serviceaccount.MakeGroupNames(namespace)
		}
	}
	if wanted.UID != "" {
		rights = append(rights, authorizer.AttributesRecord{APIGroup: authenticationv1.GroupName, Resource: "uids", Name: wanted.UID})
	}
	for key, values := range wanted.Extra {
		for _, value := range values {
			rights = append(rights, authorizer.AttributesRecord{APIGroup: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value})
		}
	}
	for _, right := range rights {
		right.User, right.Verb, right.ResourceRequest = caller, "impersonate", true
		if err := a.Require(ctx, right); err != nil {
			return nil, err
		}
	}
	if wanted.Name == user.Anonymous {
		wanted.Groups = append(wanted.Groups, user.AllUnauthenticated)
	}
	wanted.Groups = withAuthenticated(wanted.Groups)
	return wanted, nil
}

func takeImpersonation(header http.Header) (wanted *user.DefaultInfo) {
	for name, values := range header {
		if !strings.HasPrefix(name, "Impersonate-") {
			continue
		}
		delete(header, name)
		if wanted == nil {
			wanted = &user.DefaultInfo{Extra: map[string][]string{}}
		}
		switch extra, isExtra := strings.CutPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix); {
		case name == authenticationv1.ImpersonateUserHeader:
			wanted.Name = values[0]
		case name == authenticationv1.ImpersonateGroupHeader:
			wanted.Groups = values
		case name == authenticationv1.ImpersonateUIDHeader:
			wanted.UID = values[0]
		case isExtra:
			key := strings.ToLower(extra)
			if unescaped, err := url.PathUnescape(key); err == nil {
				key = unescaped
			}
			wanted.Extra[key] = values
		}
	}
	return wanted
}
