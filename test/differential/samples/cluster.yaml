apiVersion: v1
kind: Namespace
metadata: {name: differential-sample}
spec: {finalizers: [example.com/hold]}
status: {phase: Active}
---
apiVersion: v1
kind: Node
metadata: {name: sample, labels: {node-role.kubernetes.io/worker: ""}}
spec:
  podCIDR: 10.244.200.0/24
  podCIDRs: [10.244.200.0/24]
  providerID: a
  taints: [{key: example.com/taint, value: a, effect: NoSchedule}]
status:
  capacity: {cpu: "2", pods: "110"}
  addresses: [{type: InternalIP, address: 192.0.2.10}]
  conditions: [{type: Ready, status: "False"}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
data: {a: b}
binaryData: {c: ZA==}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: frozen}
immutable: true
data: {a: b}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
type: kubernetes.io/basic-auth
immutable: true
stringData: {username: a}
---
apiVersion: v1
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
data: {.dockerconfigjson: e30=}
---
apiVersion: v1
kind: Event
metadata: {name: older}
involvedObject: {kind: Pod, namespace: differential, name: a}
reason: Started
message: It started.
source: {component: a, host: b}
lastTimestamp: "2020-01-01T00:00:00Z"
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: sample}
regarding: {kind: Pod, namespace: differential, name: a}
eventTime: "2020-01-01T00:00:00.000000Z"
series: {count: 2, lastObservedTime: "2020-01-01T00:01:00.000000Z"}
type: Normal
reason: Started
action: Start
reportingController: example.com/controller
reportingInstance: a
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: sample}
spec: {holderIdentity: a, leaseDurationSeconds: 15}
---
apiVersion: v1
kind: LimitRange
metadata: {name: sample}
spec:
  limits:
  - {type: Container, min: {cpu: 100m}, max: {cpu: "4"}, default: {cpu: "1"}, defaultRequest: {cpu: 500m}, maxLimitRequestRatio: {cpu: "4"}}
  - {type: Pod, max: {memory: 1Gi}}
  - {type: PersistentVolumeClaim, min: {storage: 1Gi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: sample}
spec:
  hard: {pods: "5", limits.cpu: "4"}
  scopes: [Terminating]
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}
status: {hard: {pods: "5", limits.cpu: "4"}, used: {pods: "1"}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: sample}
value: 1000
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sample}
handler: crun
overhead: {podFixed: {cpu: 100m}}
scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: sample}
spec:
  priorityLevelConfiguration: {name: sample}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{kind: User, user: {name: a}}, {kind: Group, group: {name: a}}, {kind: ServiceAccount, serviceAccount: {namespace: a, name: a}}]
    resourceRules: [{verbs: [get], apiGroups: [""], resources: [pods], namespaces: [a]}]
    nonResourceRules: [{verbs: [get], nonResourceURLs: [/healthz/*]}]
status: {conditions: [{type: Dangling, status: "True"}]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: sample}
spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {queues: 16}}}}
