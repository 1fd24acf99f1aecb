package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/downward"
	"skiff/agent/references"
)

const tokenTimeout = 10 * time.Second

// projection restates a volume whose files come from the API as a projected
// one. It returns nil for any other.
func projection(volume *corev1.Volume) *corev1.ProjectedVolumeSource {
	single := func(source corev1.VolumeProjection, mode *int32, user *int64) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}, DefaultMode: mode, DefaultUser: user}
	}
	switch {
	case volume.ConfigMap != nil:
		v := volume.ConfigMap
		source := &corev1.ConfigMapProjection{LocalObjectReference: v.LocalObjectReference, Items: v.Items, Optional: v.Optional}
		return single(corev1.VolumeProjection{ConfigMap: source}, v.DefaultMode, v.DefaultUser)
	case volume.Secret != nil:
		v := volume.Secret
		source := &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: v.SecretName}, Items: v.Items, Optional: v.Optional}
		return single(corev1.VolumeProjection{Secret: source}, v.DefaultMode, v.DefaultUser)
	case volume.DownwardAPI != nil:
		v := volume.DownwardAPI
		return single(corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: v.Items}}, v.DefaultMode, v.DefaultUser)
	default:
		return volume.Projected
	}
}

// file is one file of a volume. What is nil takes the volume's default.
type file struct {
	data []byte
	mode *int32
	user *int64
}

type files map[string]file

func (s *Set) project(ctx context.Context, pod *corev1.Pod, volume *corev1.Volume) error {
	source, all := projection(volume), files{}
	for _, part := range source.Sources {
		var err error
		switch {
		case part.ConfigMap != nil:
			err = s.addConfigMap(ctx, all, part.ConfigMap)
		case part.Secret != nil:
			err = s.addSecret(ctx, all, part.Secret)
		case part.DownwardAPI != nil:
			err = s.addFields(all, pod, part.DownwardAPI.Items)
		case part.ServiceAccountToken != nil:
			err = s.addToken(ctx, all, pod, part.ServiceAccountToken, source.DefaultUser)
		}
		if err != nil {
			return err
		}
	}
	group, settled := fsGroup(pod), files{}
	for path, f := range all {
		mode := *cmp.Or(f.mode, source.DefaultMode, new(corev1.ProjectedVolumeSourceDefaultMode))
		if group != nil {
			mode |= 0o440
		}
		settled[filepath.Clean(path)] = file{data: f.data, mode: &mode, user: cmp.Or(f.user, source.DefaultUser)}
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.tornDown {
		return nil
	}
	return publish(s.Path(volume), settled, group)
}

func (s *Set) addConfigMap(ctx context.Context, all files, source *corev1.ConfigMapProjection) error {
	object, err := s.Objects.ConfigMap(ctx, source.Name)
	if err != nil {
		return unlessOptional(err, source.Optional)
	}
	data := map[string][]byte{}
	maps.Copy(data, object.BinaryData)
	for key, text := range object.Data {
		data[key] = []byte(text)
	}
	return all.addKeys(data, source.Items, source.Optional, "configmap references non-existent config key")
}

func (s *Set) addSecret(ctx context.Context, all files, source *corev1.SecretProjection) error {
	object, err := s.Objects.Secret(ctx, source.Name)
	if err != nil {
		return unlessOptional(err, source.Optional)
	}
	return all.addKeys(object.Data, source.Items, source.Optional, "references non-existent secret key")
}

func unlessOptional(err error, optional *bool) error {
	if errors.Is(err, references.ErrNotFound) && ptr.Deref(optional, false) {
		return nil
	}
	return err
}

func (all files) addKeys(data map[string][]byte, items []corev1.KeyToPath, optional *bool, missing string) error {
	if len(items) == 0 {
		for key, value := range data {
			all[key] = file{data: value}
		}
	}
	for _, item := range items {
		if value, found := data[item.Key]; found {
			all[item.Path] = file{value, item.Mode, item.User}
		} else if !ptr.Deref(optional, false) {
			return fmt.Errorf("%s: %s", missing, item.Key)
		}
	}
	return nil
}

func (s *Set) addFields(all files, pod *corev1.Pod, items []corev1.DownwardAPIVolumeFile) (err error) {
	for _, item := range items {
		var text string
		if item.FieldRef != nil {
			text, err = downward.Field(pod, item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			text, err = downward.Resource(pod, "", item.ResourceFieldRef, s.Allocatable)
		}
		if err != nil {
			return err
		}
		all[item.Path] = file{[]byte(text), item.Mode, item.User}
	}
	return nil
}

type tokenKey struct {
	audience string
	seconds  int64
}

type token struct {
	text    string
	renewAt time.Time
}

func (s *Set) addToken(ctx context.Context, all files, pod *corev1.Pod, source *corev1.ServiceAccountTokenProjection, defaultUser *int64) error {
	text, err := s.token(ctx, pod, tokenKey{source.Audience, ptr.Deref(source.ExpirationSeconds, 3600)})
	if err != nil {
		return fmt.Errorf("failed to fetch token: %w", err)
	}
	f := file{data: []byte(text), user: cmp.Or(source.User, defaultUser, soleUser(pod))}
	if f.user != nil || fsGroup(pod) != nil {
		f.mode = new(int32(0o600))
	}
	all[source.Path] = f
	return nil
}

func (s *Set) token(ctx context.Context, pod *corev1.Pod, key tokenKey) (string, error) {
	s.mu.Lock()
	held := s.tokens[key]
	s.mu.Unlock()
	if time.Now().Before(held.renewAt) {
		return held.text, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &key.seconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if key.audience != "" {
		request.Spec.Audiences = []string{key.audience}
	}
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	issued, err := s.Accounts.CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	// The master may have shortened its life, and pods started together should not renew together.
	life := time.Duration(min(key.seconds, ptr.Deref(issued.Spec.ExpirationSeconds, key.seconds))) * time.Second
	held = token{issued.Status.Token, time.Now().Add(min(life/10*8, 24*time.Hour) - rand.N(10*time.Second))}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tokens == nil {
		s.tokens = map[tokenKey]token{}
	}
	s.tokens[key] = held
	return held.text, nil
}

// soleUser is the user that every container is set to run as, if there is one.
func soleUser(pod *corev1.Pod) (sole *int64) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		var user *int64
		if pod.Spec.SecurityContext != nil {
			user = pod.Spec.SecurityContext.RunAsUser
		}
		if container.SecurityContext != nil {
			user = cmp.Or(container.SecurityContext.RunAsUser, user)
		}
		if user == nil || sole != nil && *sole != *user {
			return nil
		}
		sole = user
	}
	return sole
}
