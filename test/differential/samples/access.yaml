apiVersion: v1
kind: ServiceAccount
metadata: {name: sample}
secrets: [{name: a}]
imagePullSecrets: [{name: a}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sample}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "sample:plain"}
rules: [{nonResourceURLs: [/healthz], verbs: [get]}, {apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "sample:aggregated"}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {example.com/part: "true"}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sample}
roleRef: {kind: Role, name: sample}
subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: a}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sample}
roleRef: {kind: ClusterRole, name: sample}
subjects: [{kind: Group, name: a}, {kind: ServiceAccount, name: a, namespace: a}]
---
apiVersion: authentication.k8s.io/v1
kind: TokenReview
spec: {token: not-a-token}
---
apiVersion: authentication.k8s.io/v1
kind: SelfSubjectReview
---
apiVersion: authorization.k8s.io/v1
kind: SubjectAccessReview
spec:
  user: a
  resourceAttributes: {verb: list, resource: pods, fieldSelector: {requirements: [{key: a, operator: In, values: [b]}]}, labelSelector: {rawSelector: a=b}}
---
apiVersion: authorization.k8s.io/v1
kind: LocalSubjectAccessReview
spec: {groups: [a], resourceAttributes: {namespace: differential, verb: get, resource: pods}}
---
apiVersion: authorization.k8s.io/v1
kind: SelfSubjectAccessReview
spec: {nonResourceAttributes: {verb: get, path: /healthz}}
---
apiVersion: authorization.k8s.io/v1
kind: SelfSubjectRulesReview
spec: {namespace: differential}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: sample}
spec:
  signerName: example.com/signer
  usages: [client auth]
  expirationSeconds: 3600
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUU1FUUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUNvd0JRWURLMlZ3QXlFQURwSys4MXM0d1FmeQpDckh2bnRIWnZ5bkV1Z3drU0RxSXZ5RHBaeTJwTEpHZ0FEQUZCZ01yWlhBRFFRQnVNSHVhMEJPcDEwMmxsdGpNCkE3SERPM0tlQTNWUDZMOU41anJPb3pwcHNzeDk0THBvSkhCQkppdXN6WDVjMEUyei9QRjNjeHVQUHRqZTUyL2kKZTljRQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
status: {conditions: [{type: Failed, status: "True"}]}
