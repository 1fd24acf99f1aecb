package kinds

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
)

// test/differential compares most rules with upstream's. These are the ones that it cannot reach.

func decode(t testing.TB, kind *Kind, text string) Object {
	t.Helper()
	obj := kind.New()
	if err := yaml.UnmarshalStrict([]byte(text), obj); err != nil {
		t.Fatal(err)
	}
	if kind.Default != nil {
		kind.Default(obj)
	}
	return obj
}

func faults(errs field.ErrorList) string {
	var found []string
	for _, err := range errs {
		found = append(found, err.Field+":"+strings.TrimPrefix(string(err.Type), "FieldValue"))
	}
	slices.Sort(found)
	return strings.Join(slices.Compact(found), " ")
}

// credentials returns a signing request, and a certificate for its key that is valid on 1 January 2030.
func credentials(t *testing.T, isCA bool) (request, certificate string) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	stub, err := x509.CreateCertificateRequest(nil, &x509.CertificateRequest{}, key)
	if err != nil {
		t.Fatal(err)
	}
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: start, NotAfter: start.Add(12 * time.Hour), IsCA: isCA, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return base64.StdEncoding.EncodeToString(stub), fmt.Sprintf("%q", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func podCertificateSpec(request string) string {
	return "spec: {signerName: example.com/a, podName: a, podUID: a, serviceAccountName: a, serviceAccountUID: a, nodeName: a, nodeUID: a, stubPKCS10Request: " + request + "}\n"
}

func TestRulesThatAnOlderServerCannotConfirm(t *testing.T) {
	request, authority := credentials(t, true)
	_, leaf := credentials(t, false)
	policy := func(operation, mutation string) string {
		return `spec: {reinvocationPolicy: Never, mutations: [` + mutation + `],
  matchConstraints: {resourceRules: [{operations: [` + operation + `], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}}`
	}
	const label = `{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'a': 'b'}}}"}}`
	for name, test := range map[string]struct {
		kind       *Kind
		text, want string
	}{
		"policy":                            {MutatingAdmissionPolicies.Kind, policy("CREATE", label), ""},
		"policy on deletes":                 {MutatingAdmissionPolicies.Kind, policy("DELETE", label), "spec.matchConstraints.resourceRules[0].operations[0]:NotSupported"},
		"policy that yields no patch":       {MutatingAdmissionPolicies.Kind, policy("CREATE", `{patchType: JSONPatch, jsonPatch: {expression: "1"}}`), "spec.mutations[0].jsonPatch.expression:Invalid"},
		"policy without its patch":          {MutatingAdmissionPolicies.Kind, policy("CREATE", `{patchType: JSONPatch}`), "spec.mutations[0].jsonPatch:Required"},
		"binding without a policy":          {MutatingAdmissionPolicyBindings.Kind, "spec: {}", "spec.policyName:Required"},
		"bundle":                            {ClusterTrustBundles.Kind, `{metadata: {name: "example.com:a:one"}, spec: {signerName: example.com/a, trustBundle: ` + authority + "}}", ""},
		"bundle not named after its signer": {ClusterTrustBundles.Kind, "{metadata: {name: one}, spec: {signerName: example.com/a, trustBundle: " + authority + "}}", "metadata.name:Invalid"},
		"bundle of a leaf":                  {ClusterTrustBundles.Kind, "{metadata: {name: one}, spec: {trustBundle: " + leaf + "}}", "spec.trustBundle:Invalid"},
		"pod certificate":                   {PodCertificateRequests.Kind, podCertificateSpec(request), ""},
		"pod certificate without a key":     {PodCertificateRequests.Kind, podCertificateSpec("YQ=="), "spec.stubPKCS10Request:Invalid"},
		"taint rule":                        {DeviceTaintRules.Kind, "spec: {deviceSelector: {driver: example.com}, taint: {key: a, effect: None}}", ""},
		"taint rule with a node's effect":   {DeviceTaintRules.Kind, "spec: {taint: {key: a, effect: PreferNoSchedule}}", "spec.taint.effect:NotSupported"},
		"definition with selectable fields and a reference": {CustomResourceDefinitions.Kind, `{metadata: {name: as.example.com}, status: {storedVersions: [v1]},
  spec: {group: example.com, scope: Cluster, names: {kind: A, plural: as},
    versions: [{name: v1, storage: true, selectableFields: [{jsonPath: .a}], schema: {openAPIV3Schema: {type: object, $ref: a}}}]}}`,
			"spec.validation.openAPIV3Schema.$ref:Forbidden"},
		"migration":            {StorageVersionMigrations.Kind, "spec: {resource: {group: apps, resource: deployments}}", ""},
		"migration of nothing": {StorageVersionMigrations.Kind, "spec: {}", "spec.resource.resource:Required"},
	} {
		t.Run(name, func(t *testing.T) {
			if errs := test.kind.Validate(decode(t, test.kind, test.text)); faults(errs) != test.want {
				t.Errorf("got %v, want %q", errs, test.want)
			}
		})
	}
}

func TestIssuedPodCertificateMustMatchItsTimes(t *testing.T) {
	request, certificate := credentials(t, false)
	kind := PodCertificateRequests.Kind
	issued := func(notAfter string) Object {
		return decode(t, kind, podCertificateSpec(request)+`status: {certificateChain: `+certificate+`, notAfter: "`+notAfter+`",
  notBefore: "2030-01-01T00:00:00Z", beginRefreshAt: "2030-01-01T06:00:00Z",
  conditions: [{type: Issued, status: "True", reason: Signed, lastTransitionTime: "2030-01-01T00:00:00Z"}]}`)
	}
	pending, right, wrong := decode(t, kind, podCertificateSpec(request)), issued("2030-01-01T12:00:00Z"), issued("2030-01-02T00:00:00Z")
	got := []string{faults(kind.Status.Validate(right, pending)), faults(kind.Status.Validate(wrong, pending)), faults(kind.Status.Validate(pending, right))}
	if diff := cmp.Diff([]string{"", "status.notAfter:Invalid", "status:Invalid"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestBoundClaimCanGrowButNotShrink(t *testing.T) {
	kind := PersistentVolumeClaims.Kind
	sized := func(size string) Object {
		return decode(t, kind, "{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: "+size+"}}}, status: {phase: Bound, capacity: {storage: 2Gi}}}")
	}
	for size, want := range map[string]string{"3Gi": "", "1Gi": "spec.resources.requests.storage:Forbidden"} {
		if got := faults(kind.ValidateUpdate(sized(size), sized("2Gi"))); got != want {
			t.Errorf("to %s: got %q, want %q", size, got, want)
		}
	}
}

func TestAutoscalerLosesNothingThroughV1(t *testing.T) {
	stored := decode(t, HorizontalPodAutoscalers.Kind, `
metadata: {annotations: {note: kept}}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}
  maxReplicas: 5
  behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
  metrics:
  - {type: External, external: {metric: {name: queue}, target: {type: Value, value: "5"}}}
  - {type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 1k}}}
  - {type: Object, object: {describedObject: {kind: Service, name: a}, metric: {name: hits}, target: {type: AverageValue, averageValue: "9"}}}
  - {type: ContainerResource, containerResource: {name: memory, container: a, target: {type: Utilization, averageUtilization: 5}}}
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
status:
  conditions: [{type: AbleToScale, status: "True"}]
  currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 70, averageValue: 70m}}}]`)
	conversion := HorizontalPodAutoscalersV1.StoredAs
	if diff := cmp.Diff(encode(t, stored), encode(t, conversion.ToStored(conversion.FromStored(stored)))); diff != "" {
		t.Error(diff)
	}
}

func TestServiceClaimsEachAddressAndPortOnce(t *testing.T) {
	service := decode(t, Services.Kind, `spec: {clusterIPs: [10.96.0.007], healthCheckNodePort: 30001,
  ports: [{port: 53, nodePort: 30053}, {port: 53, protocol: UDP, nodePort: 30053}, {port: 80}]}`)
	want := []string{ServiceAddressClaim("10.96.0.7"), NodePortClaim(30053), NodePortClaim(30001)}
	if diff := cmp.Diff(want, Services.Claims(service)); diff != "" {
		t.Error(diff)
	}
}

func BenchmarkPodCreate(b *testing.B) {
	pod := decode(b, Pods.Kind, `
metadata: {name: web-5d8c7b9f6-x2x4z, labels: {app: web}}
spec:
  serviceAccountName: default
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  containers:
  - name: web
    image: example.com/web:1
    ports: [{containerPort: 80}]
    resources: {requests: {cpu: 100m, memory: 64Mi}}
    volumeMounts: [{name: kube-api-access-abcde, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
  volumes:
  - name: kube-api-access-abcde
    projected:
      sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}`).(*corev1.Pod)
	b.ReportAllocs()
	for b.Loop() {
		Pods.Default(pod)
		Pods.PrepareCreate(pod)
		if errs := Pods.Validate(pod); len(errs) > 0 {
			b.Fatal(errs)
		}
		Pods.Warnings(pod, nil)
	}
}
