package join

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/joining"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

// ExpireTokens deletes each token's Secret once it has expired.
func ExpireTokens(ctx context.Context, h *control.Host) {
	secrets := registry.WriterOf(h.Actor("token-cleaner"), kinds.Secrets)
	loop := control.NewLoop(ctx, h, "join-tokens", 1, func(ctx context.Context, name string) (time.Duration, error) {
		secret := secrets.Get(joining.Namespace, name)
		grant, found := joining.GrantIn(secret)
		if !found {
			return 0, nil
		}
		if left := time.Until(grant.Expires); left > 0 {
			return left, nil
		}
		return 0, secrets.Delete(ctx, secret)
	})
	secrets.OnChange(ctx, func(_, secret *corev1.Secret) {
		if _, found := joining.GrantIn(secret); found {
			loop.Add(secret.Name)
		}
	})
}
