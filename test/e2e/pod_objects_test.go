//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"skiff/test/harness"
)

// podKind is a kind of object that pods or nodes use, with an example's fields.
type podKind struct{ groupVersion, resource, fields string }

// objects finds the kind through discovery. It returns a maker of examples, which have the label "space".
func (s podSpace) objects(k podKind) (objects dynamic.ResourceInterface, example func(name string) *unstructured.Unstructured) {
	s.Helper()
	version, err := schema.ParseGroupVersion(k.groupVersion)
	s.check(err)
	groups, err := s.client.Discovery().ServerGroups()
	s.check(err)
	s.contains("versions", fmt.Sprintln(metav1.ExtractGroupVersions(groups)), k.groupVersion)
	served, err := s.client.Discovery().ServerResourcesForGroupVersion(k.groupVersion)
	s.check(err)
	i := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == k.resource })
	if i < 0 {
		s.Fatalf("%s has no %s", k.groupVersion, k.resource)
	}
	all := dynamic.NewForConfigOrDie(s.config).Resource(version.WithResource(k.resource))
	if objects = all; served.APIResources[i].Namespaced {
		objects = all.Namespace(s.namespace)
	}
	return objects, func(name string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		s.check(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {space: %s}}, %s}",
			k.groupVersion, served.APIResources[i].Kind, name, s.namespace, k.fields), object))
		return object
	}
}

// everyVerb takes objects of the kind through their life. The change is a merge patch, in YAML.
func (k podKind) everyVerb(s podSpace, change, shows string) {
	objects, example := s.objects(k)
	ctx, ours := s.Context(), metav1.ListOptions{LabelSelector: "space=" + s.namespace}
	a, b, c := s.namespace+"-a", s.namespace+"-b", s.namespace+"-c"
	names := func(options metav1.ListOptions) string {
		list, err := objects.List(ctx, options)
		s.check(err)
		var all []string
		for _, item := range list.Items {
			all = append(all, strings.TrimPrefix(item.GetName(), s.namespace+"-"))
		}
		return fmt.Sprint(all)
	}
	changes, err := objects.Watch(ctx, metav1.ListOptions{LabelSelector: ours.LabelSelector, ResourceVersion: "0", TimeoutSeconds: new(int64(harness.Patience.Seconds()))})
	s.check(err)
	defer changes.Stop()
	for _, name := range []string{a, b, c} {
		_, err := objects.Create(ctx, example(name), metav1.CreateOptions{})
		s.check(err)
	}
	s.equal("first event", string((<-changes.ResultChan()).Type), "ADDED")
	s.equal("list", names(ours), "[a b c]")

	patch, err := yaml.YAMLToJSON([]byte("{metadata: {labels: {changed: patch}}, " + change + "}"))
	s.check(err)
	_, err = objects.Patch(ctx, a, types.MergePatchType, patch, metav1.PatchOptions{})
	s.check(err)
	s.eventually(func() error {
		object, err := objects.Get(ctx, a, metav1.GetOptions{})
		s.check(err)
		s.contains("patched", fmt.Sprint(object.Object), "changed:patch", shows)
		object.SetLabels(map[string]string{"space": s.namespace, "changed": "update"})
		_, err = objects.Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
	updated := metav1.ListOptions{LabelSelector: ours.LabelSelector + ",changed=update"}
	s.equal("updated", names(updated), "[a]")

	s.check(objects.DeleteCollection(ctx, metav1.DeleteOptions{}, updated))
	s.awaitText("list", func() string { return names(ours) }, "[b c]")
	s.check(errors.Join(objects.Delete(ctx, b, metav1.DeleteOptions{}), objects.Delete(ctx, c, metav1.DeleteOptions{})))
	s.awaitText("list", func() string { return names(ours) }, "[]")
	if _, err := objects.Get(ctx, b, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		s.Errorf("reading a deleted object: %v", err)
	}
}

func podKindCase(groupVersion, resource, fields, change, shows string) func(podSpace) {
	return func(s podSpace) { podKind{groupVersion, resource, fields}.everyVerb(s, change, shows) }
}

const (
	podDevices = "resource.k8s.io/v1"
	podClaim   = "devices: {requests: [{name: one, exactly: {deviceClassName: any}}]}"
)

var podObjectCases = podCases{
	"object-config-map":   podKindCase("v1", "configmaps", "data: {key: old}", "data: {key: new}", "key:new"),
	"object-secret":       podKindCase("v1", "secrets", "data: {key: b2xk}", "data: {key: bmV3}", "key:bmV3"),
	"object-node":         podKindCase("v1", "nodes", "spec: {unschedulable: true}", "", "unschedulable:true"),
	"object-pod-template": podKindCase("v1", "podtemplates", "template: {spec: {containers: [{name: a, image: a}]}}", "template: {metadata: {annotations: {key: new}}}", "key:new"),
	"object-lease":        podKindCase("coordination.k8s.io/v1", "leases", "spec: {holderIdentity: old, leaseDurationSeconds: 30}", "spec: {holderIdentity: new}", "holderIdentity:new leaseDurationSeconds:30"),

	"object-runtime-class":  podKindCase("node.k8s.io/v1", "runtimeclasses", "handler: box", "overhead: {podFixed: {cpu: 1m}}", "cpu:1m"),
	"object-device-class":   podKindCase(podDevices, "deviceclasses", "spec: {}", `spec: {selectors: [{cel: {expression: "true"}}]}`, "expression:true"),
	"object-resource-claim": podKindCase(podDevices, "resourceclaims", "spec: {"+podClaim+"}", "", "deviceClassName:any"),
	"object-claim-template": podKindCase(podDevices, "resourceclaimtemplates", "spec: {spec: {"+podClaim+"}}", "", "deviceClassName:any"),
	"object-resource-slice": podKindCase(podDevices, "resourceslices", "spec: {driver: example.com, allNodes: true, pool: {name: p, resourceSliceCount: 1}}", "spec: {devices: [{name: one}]}", "name:one"),

	"since-1.37-object-device-taint-rule": podKindCase(podDevices, "devicetaintrules", "spec: {taint: {key: example.com/old, effect: NoSchedule}}", "spec: {taint: {value: new}}", "value:new"),

	"keys-and-immutable-data": func(s podSpace) {
		for _, kind := range []string{"configmaps", "secrets"} {
			objects, example := s.objects(podKind{"v1", kind, `data: {"": YQ==}`})
			if _, err := objects.Create(s.Context(), example("empty"), metav1.CreateOptions{}); !apierrors.IsInvalid(err) {
				s.Errorf("%s with an empty key: %v", kind, err)
			}
			_, example = s.objects(podKind{"v1", kind, `data: {key: YQ==}`})
			_, err := objects.Create(s.Context(), example("a"), metav1.CreateOptions{})
			s.check(err)
			for _, step := range []struct {
				patch   string
				refused bool
			}{
				{`{"data":{"key":"Yg=="}}`, false}, {`{"immutable":true}`, false},
				{`{"data":{"key":"Yw=="}}`, true}, {`{"immutable":false}`, true}, {`{"metadata":{"labels":{"a":"b"}}}`, false},
			} {
				if _, err := objects.Patch(s.Context(), "a", types.MergePatchType, []byte(step.patch), metav1.PatchOptions{}); apierrors.IsInvalid(err) != step.refused || err != nil && !step.refused {
					s.Errorf("%s of %s: %v", step.patch, kind, err)
				}
			}
			s.check(objects.Delete(s.Context(), "a", metav1.DeleteOptions{}))
		}
	},
	"runtime-classes-admit-pods": func(s podSpace) {
		classes := s.client.NodeV1().RuntimeClasses()
		submit := func(class string) (*corev1.Pod, error) {
			pod := s.podFrom("", `{runtimeClassName: `+class+`, containers: [{}]}`)
			pod.GenerateName, pod.Labels = "p-", nil
			return s.pods().Create(s.Context(), pod, metav1.CreateOptions{})
		}
		refused := func(class string) error {
			if _, err := submit(class); !apierrors.IsForbidden(err) {
				return fmt.Errorf("a pod of the missing class %s got %v", class, err) //nolint:errorlint // it may be nil
			}
			return nil
		}
		s.check(refused("absent"))
		for want, overhead := range map[string]*nodev1.Overhead{"0": nil, "10m": {PodFixed: corev1.ResourceList{"cpu": resource.MustParse("10m")}}} {
			class, err := classes.Create(s.Context(), &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{GenerateName: "class-"}, Handler: "box", Overhead: overhead}, metav1.CreateOptions{})
			s.check(err)
			pod, err := submit(class.Name)
			s.check(err)
			s.equal("overhead", s.await(pod.Name, podHasCondition("PodScheduled=True")).Spec.Overhead.Cpu().String(), want)
			s.check(classes.Delete(s.Context(), class.Name, metav1.DeleteOptions{}))
			s.eventually(func() error { return refused(class.Name) })
		}
	},
	"taints-evict-when-tolerations-run-out": func(s podSpace) {
		// Nothing runs on these nodes. An eviction shows as the pod's deletion time.
		nodes, example := s.objects(podKind{"v1", "nodes", "spec: {unschedulable: true}"})
		taint := func(node, taints string) {
			_, err := nodes.Patch(s.Context(), s.namespace+node, types.MergePatchType, []byte(`{"spec":{"taints":[`+taints+`]}}`), metav1.PatchOptions{})
			s.check(err)
		}
		for _, node := range []string{"-kept", "-lifted"} {
			_, err := nodes.Create(s.Context(), example(s.namespace+node), metav1.CreateOptions{})
			s.check(err)
			s.Cleanup(func() { s.check(nodes.Delete(context.Background(), s.namespace+node, metav1.DeleteOptions{})) })
		}
		for name, c := range map[string]struct {
			node    string
			seconds int
		}{"witness": {"-lifted", 1}, "spared": {"-lifted", 8}, "brief": {"-kept", 1}, "longer": {"-kept", 10}, "patient": {"-kept", 3600}} {
			s.create(name, fmt.Sprintf(`{nodeName: %s, tolerations: [{key: example.com/out, operator: Equal, value: now, effect: NoExecute, tolerationSeconds: %d}], containers: [{}]}`, s.namespace+c.node, c.seconds))
		}
		evicted := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }
		const out = `{"key":"example.com/out","value":"now","effect":"NoExecute"}`
		taint("-lifted", out)
		s.await("witness", evicted)
		taint("-lifted", "")
		taint("-kept", out)
		brief, longer := s.await("brief", evicted), s.await("longer", evicted)
		if !brief.DeletionTimestamp.Before(longer.DeletionTimestamp) {
			s.Errorf("the brief pod goes at %s, and the other at %s", brief.DeletionTimestamp, longer.DeletionTimestamp)
		}
		for _, name := range []string{"spared", "patient"} {
			if evicted(s.await(name, func(*corev1.Pod) bool { return true })) {
				s.Errorf("pod %s was evicted", name)
			}
		}
	},
}
