apiVersion: v1
kind: PodTemplate
metadata: {name: sample}
template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: app}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: sample}
spec:
  replicas: 0
  template: {metadata: {labels: {app: rc}}, spec: {containers: [{name: main, image: app}]}}
status: {replicas: 2, readyReplicas: 1, availableReplicas: 1}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: sample}
spec:
  replicas: 0
  selector: {matchExpressions: [{key: app, operator: In, values: [rs]}]}
  template: {metadata: {labels: {app: rs}}, spec: {containers: [{name: main, image: app}]}}
status: {replicas: 2, readyReplicas: 1, availableReplicas: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sample, annotations: {deployment.kubernetes.io/revision: "1"}} # or a controller would add it
spec:
  selector: {matchLabels: {app: deployment}}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template: {metadata: {labels: {app: deployment}}, spec: {containers: [{name: main, image: app}]}}
status: {replicas: 2, updatedReplicas: 2, readyReplicas: 1, availableReplicas: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sample}
spec:
  serviceName: sample
  selector: {matchLabels: {app: stateful}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  template:
    metadata: {labels: {app: stateful}}
    spec: {containers: [{name: main, image: app, volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
status: {replicas: 2, readyReplicas: 1, availableReplicas: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: sample}
spec:
  selector: {matchLabels: {app: daemon}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template: {metadata: {labels: {app: daemon}}, spec: {nodeSelector: {a: b}, containers: [{name: main, image: app}]}}
status: {currentNumberScheduled: 1, desiredNumberScheduled: 2, numberMisscheduled: 0, numberReady: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: sample}
revision: 1
data: {spec: {}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: plain}
spec:
  managedBy: example.com/queue # or a controller would start it
  template: {spec: {restartPolicy: OnFailure, containers: [{name: main, image: app}]}}
status:
  succeeded: 1
  startTime: "2020-01-01T00:00:00Z"
  completionTime: "2020-01-01T00:01:00Z"
  conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  suspend: true
  completionMode: Indexed
  completions: 5
  parallelism: 5
  backoffLimitPerIndex: 1
  maxFailedIndexes: 2
  managedBy: example.com/queue
  successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
  podFailurePolicy:
    rules:
    - {action: FailIndex, onExitCodes: {containerName: main, operator: In, values: [1, 42]}}
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template: {metadata: {labels: {app: job}}, spec: {restartPolicy: Never, containers: [{name: main, image: app}]}}
status: {active: 2, ready: 1, completedIndexes: 0-1, failedIndexes: "3", uncountedTerminatedPods: {succeeded: [a], failed: [b]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: sample}
spec:
  schedule: "*/5 * * * *"
  timeZone: Europe/Oslo
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: app}]}}}}
status: {active: [{name: a}], lastScheduleTime: "2020-01-01T00:00:00Z"}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: older}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 5, targetCPUUtilizationPercentage: 50}
status: {currentReplicas: 1, desiredReplicas: 2, currentCPUUtilizationPercentage: 70}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: sample}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}
  minReplicas: 2
  maxReplicas: 5
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
  - {type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: "5"}}}
  - {type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 1k}}}
  - {type: Object, object: {describedObject: {kind: Service, name: a}, metric: {name: hits}, target: {type: Value, value: "9"}}}
  - {type: ContainerResource, containerResource: {name: memory, container: main, target: {type: AverageValue, averageValue: 1Gi}}}
  behavior:
    scaleUp: {policies: [{type: Pods, value: 1, periodSeconds: 60}]}
    scaleDown: {stabilizationWindowSeconds: 60, policies: [{type: Percent, value: 10, periodSeconds: 60}]}
status:
  desiredReplicas: 2
  currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 70, averageValue: 70m}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sample}
spec: {minAvailable: 50%, selector: {matchLabels: {app: none}}}
status:
  currentHealthy: 2
  desiredHealthy: 1
  disruptionsAllowed: 1
  expectedPods: 2
  conditions: [{type: DisruptionAllowed, status: "True", reason: SufficientPods, message: "", lastTransitionTime: "2020-01-01T00:00:00Z"}]
