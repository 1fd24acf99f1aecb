apiVersion: v1
kind: PersistentVolume
metadata: {name: csi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce, ReadOnlyMany]
  claimRef: {namespace: a, name: b}
  volumeAttributesClassName: fast
  csi: {driver: csi.example.com, volumeHandle: a, nodePublishSecretRef: {name: a, namespace: a}}
status: {phase: Available}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: local}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOncePod]
  local: {path: /mnt/a}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: iscsi}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  iscsi: {targetPortal: a, iqn: "iqn.2020-01.com.example:a", lun: 0, secretRef: {name: a, namespace: a}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: sample}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: fast
  volumeName: a
  resources: {requests: {storage: 1Gi}}
  dataSource: {kind: PersistentVolumeClaim, name: other}
status: {phase: Bound, accessModes: [ReadWriteOnce], capacity: {storage: 2Gi}, allocatedResourceStatuses: {storage: NodeResizePending}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: sample, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: csi.example.com
parameters: {a: b}
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: sample}
driverName: csi.example.com
parameters: {iops: "500"}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: csi.example.com}
spec: {tokenRequests: [{audience: a, expirationSeconds: 600}]}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: sample}
spec: {drivers: [{name: csi.example.com, nodeID: a, topologyKeys: [zone], allocatable: {count: 5}}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: sample}
storageClassName: fast
capacity: 1Ti
nodeTopology: {matchLabels: {zone: a}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: named}
spec: {attacher: csi.example.com, nodeName: a, source: {persistentVolumeName: a}}
status: {attached: true, attachError: {message: a}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: inline}
spec:
  attacher: csi.example.com
  nodeName: a
  source: {inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: csi.example.com, volumeHandle: a}}}
