package namespaces

import (
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/admission"
	"skiff/master/auth"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

type furnisher struct {
	namespaces store.View[*corev1.Namespace]
	accounts   registry.Writer[*corev1.ServiceAccount]
	configMaps registry.Writer[*corev1.ConfigMap]
	secrets    registry.Writer[*corev1.Secret]
	tokens     *auth.Tokens
	rootCA     []byte
}

// Start runs the controllers. Pods are given rootCA to recognise the API by.
func Start(ctx context.Context, h *control.Host, tokens *auth.Tokens, rootCA []byte) {
	empty(ctx, h)
	f := furnisher{
		namespaces: store.ViewOf(h.Store, kinds.Namespaces), tokens: tokens, rootCA: rootCA,
		accounts:   registry.WriterOf(h.Actor("service-account-controller"), kinds.ServiceAccounts),
		configMaps: registry.WriterOf(h.Actor("root-ca-cert-publisher"), kinds.ConfigMaps),
		secrets:    registry.WriterOf(h.Actor("token-controller"), kinds.Secrets),
	}
	byNamespace := control.Watch(ctx, h, "service-account", 4, f.namespaces, f.furnish)
	bySecret := control.NewLoop(ctx, h, "token", 1, f.fillToken)
	f.configMaps.OnChange(ctx, func(old, _ *corev1.ConfigMap) {
		if old != nil && old.Name == admission.RootCAConfigMap {
			byNamespace.Add(control.Key{Name: old.Namespace})
		}
	})
	f.secrets.OnChange(ctx, func(old, secret *corev1.Secret) {
		if secret != nil && secret.Type == corev1.SecretTypeServiceAccountToken {
			bySecret.Add(control.KeyOf(old, secret))
		}
	})
	f.accounts.OnChange(ctx, func(old, account *corev1.ServiceAccount) {
		changed := control.Latest(old, account)
		if account == nil && old.Name == admission.DefaultAccount {
			byNamespace.Add(control.Key{Name: old.Namespace})
		}
		for _, secret := range f.secrets.List(changed.Namespace) {
			if secret.Annotations[corev1.ServiceAccountNameKey] == changed.Name {
				bySecret.Add(control.KeyOf(secret, secret))
			}
		}
	})
}

// IsFurniture reports whether every namespace has such an object.
func IsFurniture(obj kinds.Object) bool {
	switch obj.(type) {
	case *corev1.ServiceAccount:
		return obj.GetName() == admission.DefaultAccount
	case *corev1.ConfigMap:
		return obj.GetName() == admission.RootCAConfigMap
	}
	return false
}

func (f furnisher) furnish(ctx context.Context, key control.Key) (time.Duration, error) {
	if namespace := f.namespaces.Get("", key.Name); namespace == nil || namespace.DeletionTimestamp != nil {
		return 0, nil
	}
	var accountErr, configErr error
	data := map[string]string{corev1.ServiceAccountRootCAKey: string(f.rootCA)}
	// The certificate comes first, since a pod is admitted as soon as the account exists.
	if existing := f.configMaps.Get(key.Name, admission.RootCAConfigMap); existing == nil {
		_, configErr = f.configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Name, Name: admission.RootCAConfigMap}, Data: data})
	} else if !maps.Equal(existing.Data, data) {
		_, configErr = f.configMaps.Edit(ctx, existing, func(configMap *corev1.ConfigMap) { configMap.Data = data })
	}
	if f.accounts.Absent(key.Name, admission.DefaultAccount) {
		_, accountErr = f.accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: key.Name, Name: admission.DefaultAccount}})
	}
	return 0, errors.Join(accountErr, configErr)
}

// fillToken gives a Secret that asks for one a token, and deletes it once its account has gone.
func (f furnisher) fillToken(ctx context.Context, key control.Key) (time.Duration, error) {
	secret := f.secrets.Get(key.Namespace, key.Name)
	if secret == nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return 0, nil
	}
	name, issuedFor := secret.Annotations[corev1.ServiceAccountNameKey], secret.Annotations[corev1.ServiceAccountUIDKey]
	account := f.accounts.Get(key.Namespace, name)
	if issuedFor != "" && (f.accounts.Absent(key.Namespace, name) || account != nil && string(account.UID) != issuedFor) {
		return 0, f.secrets.Delete(ctx, secret)
	}
	if account == nil {
		return 0, nil // it may come later in the same manifest
	}
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	data[corev1.ServiceAccountRootCAKey], data[corev1.ServiceAccountNamespaceKey] = f.rootCA, []byte(key.Namespace)
	if len(data[corev1.ServiceAccountTokenKey]) == 0 {
		token, err := f.tokens.IssueForSecret(account, secret.Name)
		if err != nil {
			return 0, err
		}
		data[corev1.ServiceAccountTokenKey] = []byte(token)
	}
	_, err := f.secrets.Edit(ctx, secret, func(secret *corev1.Secret) {
		secret.Data, secret.Annotations[corev1.ServiceAccountUIDKey] = data, string(account.UID)
	})
	return 0, err
}
