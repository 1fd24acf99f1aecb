# These get stored, so they match only a group that has no objects, and name only a Service that does not exist.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: sample}
webhooks:
- name: mutate.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: differential, name: absent, path: /mutate}}
  rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [things, things/status]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: sample}
webhooks:
- name: validate.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: differential, name: absent}}
  rules: [{operations: ["*"], apiGroups: [absent.example.com], apiVersions: ["*"], resources: ["*"]}]
  matchConditions: [{name: named, expression: "request.name != ''"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sample}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [things], resourceNames: [a]}]
  matchConditions: [{name: named, expression: "request.name != ''"}]
  variables: [{name: size, expression: object.spec.size}]
  validations: [{expression: variables.size < int(params.data.most), messageExpression: "'too big'", reason: Forbidden}]
  auditAnnotations: [{key: size, valueExpression: string(variables.size)}]
status: {typeChecking: {expressionWarnings: [{fieldRef: "spec.validations[0].expression", warning: a}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sample}
spec:
  policyName: absent
  validationActions: [Deny, Audit]
  paramRef: {name: a, parameterNotFoundAction: Deny}
  matchResources: {namespaceSelector: {matchLabels: {a: b}}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.example.com}
spec: {group: local.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 10}
status: {conditions: [{type: Available, status: "False", reason: Gone}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: boats.differential.example.com}
spec:
  group: differential.example.com
  scope: Namespaced
  names: {kind: Boat, plural: boats, shortNames: [bt]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}, scale: {specReplicasPath: .spec.oars, statusReplicasPath: .status.oars}}
    additionalPrinterColumns: [{name: Oars, type: integer, jsonPath: .spec.oars}]
    selectableFields: [{jsonPath: .spec.hull}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            required: [hull]
            x-kubernetes-validations: [{rule: self.oars % 2 == 0, message: oars come in pairs}]
            properties:
              oars: {type: integer, minimum: 0, default: 2}
              hull: {type: string, enum: [wood, steel], x-kubernetes-validations: [{rule: self == oldSelf}]}
              crew: {type: array, x-kubernetes-list-type: set, items: {type: string, maxLength: 20}}
          status: {type: object, properties: {oars: {type: integer}}}
status: {storedVersions: [v1], acceptedNames: {kind: Boat, plural: boats}}
---
apiVersion: differential.example.com/v1
kind: Boat
metadata: {name: sample}
spec: {hull: wood, crew: [a]}
status: {oars: 2}
