package translate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/downward"
	"skiff/agent/references"
)

// Env is a container's variables.
type Env map[string]string

// Sources is where the values of variables come from.
type Sources struct {
	Objects     references.Source
	Services    []*corev1.Service
	Allocatable corev1.ResourceList
	// ReadFile reads a file in one of the pod's volumes.
	ReadFile func(volume, path string) ([]byte, error)
}

// Environment works out a container's variables. Addresses come from the pod's status.
func Environment(ctx context.Context, pod *corev1.Pod, container *corev1.Container, sources Sources) (Env, error) {
	env := serviceLinks(pod, sources.Services)
	for _, from := range container.EnvFrom {
		var values Env
		var optional *bool
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			values, err = sources.configMap(ctx, ref.Name)
			optional = ref.Optional
		} else if ref := from.SecretRef; ref != nil {
			values, err = sources.secret(ctx, ref.Name)
			optional = ref.Optional
		}
		if err != nil && !excused(err, optional) {
			return nil, err
		}
		for key, value := range values {
			env[from.Prefix+key] = value
		}
	}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil || variable.Value != "" {
			env[variable.Name] = env.expand(variable.Value)
			continue
		}
		value, found, err := sources.value(ctx, pod, container.Name, variable.ValueFrom)
		if err != nil {
			return nil, err
		}
		if found {
			env[variable.Name] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if strings.ContainsRune(env[name], 0) {
			return nil, fmt.Errorf("environment variable %s contains a NUL byte", name)
		}
	}
	return env, nil
}

func excused(err error, optional *bool) bool {
	return errors.Is(err, references.ErrNotFound) && ptr.Deref(optional, false)
}

func (s Sources) configMap(ctx context.Context, name string) (Env, error) {
	object, err := s.Objects.ConfigMap(ctx, name)
	if err != nil {
		return nil, err
	}
	return object.Data, nil
}

func (s Sources) secret(ctx context.Context, name string) (Env, error) {
	object, err := s.Objects.Secret(ctx, name)
	if err != nil {
		return nil, err
	}
	values := Env{}
	for key, value := range object.Data {
		values[key] = string(value)
	}
	return values, nil
}

func (s Sources) value(ctx context.Context, pod *corev1.Pod, container string, from *corev1.EnvVarSource) (value string, found bool, err error) {
	var values Env
	var key, place string
	var optional *bool
	switch {
	case from.FieldRef != nil:
		value, err = downward.Field(pod, from.FieldRef.FieldPath)
		return value, true, err
	case from.ResourceFieldRef != nil:
		value, err = downward.Resource(pod, container, from.ResourceFieldRef, s.Allocatable)
		return value, true, err
	case from.ConfigMapKeyRef != nil:
		ref := from.ConfigMapKeyRef
		values, err = s.configMap(ctx, ref.Name)
		key, optional, place = ref.Key, ref.Optional, "ConfigMap "+pod.Namespace+"/"+ref.Name
	case from.SecretKeyRef != nil:
		ref := from.SecretKeyRef
		values, err = s.secret(ctx, ref.Name)
		key, optional, place = ref.Key, ref.Optional, "Secret "+pod.Namespace+"/"+ref.Name
	case from.FileKeyRef != nil:
		ref := from.FileKeyRef
		values, err = s.file(ref.VolumeName, ref.Path)
		key, optional, place = ref.Key, ref.Optional, "file "+ref.Path+" of volume "+ref.VolumeName
	}
	if err != nil && !excused(err, optional) {
		return "", false, err
	}
	if value, found = values[key]; !found && !ptr.Deref(optional, false) {
		return "", false, fmt.Errorf("couldn't find key %s in %s", key, place)
	}
	return value, found, nil
}

// file reads lines of NAME='value', where a value may span lines.
func (s Sources) file(volume, path string) (Env, error) {
	data, err := s.ReadFile(volume, path)
	if errors.Is(err, fs.ErrNotExist) {
		err = references.ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("file %s of volume %s: %w", path, volume, err)
	}
	values := Env{}
	for rest := strings.TrimPrefix(string(data), "\ufeff"); ; {
		if rest = strings.TrimLeft(rest, " \t\r\n"); rest == "" {
			return values, nil
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, quoted, assigned := strings.Cut(rest, "='")
		value, after, closed := strings.Cut(quoted, "'")
		if !assigned || !closed || strings.ContainsAny(name, "=\n") {
			return nil, fmt.Errorf("file %s of volume %s: each line must read NAME='value'", path, volume)
		}
		values[name], rest = value, after
	}
}

func (e Env) expand(text string) string {
	return Expand(text, func(name string) (string, bool) {
		value, defined := e[name]
		return value, defined
	})
}

// Expand replaces each $(NAME) that is defined. $$ stands for one dollar sign.
func Expand(text string, lookUp func(name string) (value string, defined bool)) string {
	var result strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		result.WriteString(before)
		if !found {
			return result.String()
		}
		name, rest, closed := strings.Cut(after, ")")
		if name, opened := strings.CutPrefix(name, "("); opened && closed {
			value, defined := lookUp(name)
			if !defined {
				value = "$(" + name + ")"
			}
			result.WriteString(value)
			text = rest
		} else {
			result.WriteByte('$')
			text = strings.TrimPrefix(after, "$")
		}
	}
}

// ExpandAll expands each word of a command.
func (e Env) ExpandAll(words []string) (expanded []string) {
	for _, word := range words {
		expanded = append(expanded, e.expand(word))
	}
	return expanded
}

func serviceLinks(pod *corev1.Pod, services []*corev1.Service) Env {
	env := Env{}
	// The pod's own namespace goes second, so that it wins.
	for _, service := range services {
		if service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes" {
			env.link(service)
		}
	}
	for _, service := range services {
		if service.Namespace == pod.Namespace && ptr.Deref(pod.Spec.EnableServiceLinks, true) {
			env.link(service)
		}
	}
	return env
}

func (e Env) link(service *corev1.Service) {
	address := service.Spec.ClusterIP
	if address == "" || address == corev1.ClusterIPNone {
		return
	}
	variable := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	prefix := variable(service.Name)
	e[prefix+"_SERVICE_HOST"] = address
	for i, port := range service.Spec.Ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(port.Protocol))
		url := protocol + "://" + net.JoinHostPort(address, number)
		if i == 0 {
			e[prefix+"_SERVICE_PORT"], e[prefix+"_PORT"] = number, url
		}
		if port.Name != "" {
			e[prefix+"_SERVICE_PORT_"+variable(port.Name)] = number
		}
		link := prefix + "_PORT_" + number + "_" + string(port.Protocol)
		e[link], e[link+"_PROTO"], e[link+"_PORT"], e[link+"_ADDR"] = url, protocol, number, address
	}
}
