package pods

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/images"
	"skiff/agent/references"
)

// ensureImage returns an image that the pod may use, pulling it as the policy says.
func (w *worker) ensureImage(ctx context.Context, pod *corev1.Pod, fieldPath, name string, policy corev1.PullPolicy) (images.Image, error) {
	full, err := images.Normalize(name)
	if err != nil {
		return images.Image{}, refusal{err, "InspectFailed", "InvalidImageName", name}
	}
	image, present := w.Images.Lookup(name)
	var credentials []images.Credential
	if !present || !image.Public || policy == corev1.PullAlways {
		credentials = w.credentials(ctx, pod, full)
	}
	if policy != corev1.PullAlways && present && image.Allows(credentials) {
		w.note(fieldPath, "Pulled", "Container image %q already present on machine", name)
		w.Images.NoteUse(image.ID)
		return image, nil
	}
	if policy == corev1.PullNever {
		return images.Image{}, refusal{fmt.Errorf("container image %q is not present with pull policy of Never", name), "ErrImageNeverPull", "ErrImageNeverPull", name}
	}
	w.note(fieldPath, "Pulling", "Pulling image %q", name)
	began := time.Now()
	if image, err = w.Images.Pull(ctx, full, credentials); err != nil {
		return images.Image{}, refusal{fmt.Errorf("failed to pull image %q: %w", name, err), "Failed", reasonPullFailed, name}
	}
	w.note(fieldPath, "Pulled", "Successfully pulled image %q in %s. Image size: %d bytes.", name, time.Since(began).Round(time.Millisecond), image.Size)
	return image, nil
}

// credentials are the pod's logins for an image. The pull may work without those that cannot be read.
func (w *worker) credentials(ctx context.Context, pod *corev1.Pod, fullName string) (all []images.Credential) {
	var missing []string
	for _, ref := range pod.Spec.ImagePullSecrets {
		if ref.Name == "" {
			continue
		}
		secret, err := w.objects.Secret(ctx, ref.Name)
		var found []images.Credential
		if err == nil {
			found, err = images.CredentialsFor(fullName, secret)
		}
		if errors.Is(err, references.ErrNotFound) {
			missing = append(missing, ref.Name)
		} else if err != nil {
			missing = append(missing, err.Error())
		}
		all = append(all, found...)
	}
	if len(missing) > 0 && ctx.Err() == nil {
		w.warn("", "FailedToRetrieveImagePullSecret", "Unable to retrieve some image pull secrets (%s); attempting to pull the image may not succeed.", strings.Join(missing, ", "))
	}
	return all
}
