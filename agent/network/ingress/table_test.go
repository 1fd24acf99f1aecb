package ingress

import (
	"fmt"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

// rule takes paths of the form "TYPE PATH SERVICE".
func rule(host string, paths ...string) string {
	for i, p := range paths {
		words := strings.Fields(p)
		paths[i] = fmt.Sprintf("{pathType: %s, path: '%s', backend: {service: {name: %s}}}", words[0], words[1], words[2])
	}
	return fmt.Sprintf("{host: '%s', http: {paths: [%s]}}", host, strings.Join(paths, ", "))
}

func TestRouting(t *testing.T) {
	var ingresses []*networkingv1.Ingress
	for i, spec := range []string{
		"tls: [{secretName: own}], defaultBackend: {service: {name: rest-of-a}}, rules: [" + rule("a.example.com", "Prefix /app/ app", "Exact /app exact", "Prefix /app/admin admin", "Exact /dir/ dir") + "]",
		"tls: [{hosts: ['*.example.com'], secretName: wild}], rules: [" + rule("*.example.com", "ImplementationSpecific /wild wild") + ", " + rule("a.example.com", "Prefix /app usurper") + "]",
		"rules: [" + rule("", "Prefix /any any") + "]",
		"defaultBackend: {service: {name: last}}",
	} {
		ingresses = append([]*networkingv1.Ingress{{}}, ingresses...)
		if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "metadata: {creationTimestamp: '202%d-01-01T00:00:00Z'}\nspec: {%s}", i, spec), ingresses[0]); err != nil {
			t.Fatal(err)
		}
	}
	routes := newTable(ingresses)
	for request, want := range map[string]string{
		"a.example.com/app": "exact", "a.example.com/app/": "app", "A.Example.com./app/x": "app", "a.example.com/apple": "rest-of-a",
		"a.example.com/app/admin/x": "admin", "a.example.com/app//admin": "admin", "a.example.com/app/x/../admin": "admin", "a.example.com/app/../../any": "any",
		"a.example.com/dir/": "dir", "a.example.com/dir": "rest-of-a", "a.example.com/wild": "wild",
		"b.example.com/wild/x": "wild", "c.b.example.com/wild": "last", "example.com/wild": "last", "192.0.2.1/any": "any", "other/": "last",
	} {
		host, path, _ := strings.Cut(request, "/")
		if got := routes.find(host, tidy("/"+path)).service.Name; got != want {
			t.Errorf("%s goes to %s, not %s", request, got, want)
		}
	}
	for host, want := range map[string]string{"a.example.com": "own", "b.example.com": "wild", "example.com": "", "": ""} {
		if got := routes.secretFor(host).Name; got != want {
			t.Errorf("%s gets the Secret %q, not %q", host, got, want)
		}
	}
	if found := newTable(ingresses[2:3]).find("other", "/"); found != nil {
		t.Errorf("with no default backend, a request goes to %v", found)
	}
}
