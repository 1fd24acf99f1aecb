apiVersion: v1
kind: Pod
metadata: {name: plain, labels: {app: plain}, annotations: {note: plain}}
spec:
  containers:
  - name: main
    image: example.com/app:1
    resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: "1", memory: 128Mi}}
    resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
  initContainers:
  - {name: setup, image: example.com/setup}
status:
  phase: Running
  qosClass: Burstable
  hostIP: 192.0.2.10
  hostIPs: [{ip: 192.0.2.10}]
  podIP: 10.244.0.5
  podIPs: [{ip: 10.244.0.5}]
  conditions: [{type: Ready, status: "True"}, {type: Initialized, status: "True"}]
  initContainerStatuses:
  - {name: setup, image: a, imageID: a, ready: true, restartCount: 0, state: {terminated: {exitCode: 0}}}
  containerStatuses:
  - name: main
    image: a
    imageID: a
    ready: true
    restartCount: 2
    state: {running: {startedAt: "2020-01-01T00:01:00Z"}}
    lastState: {terminated: {exitCode: 1, finishedAt: "2020-01-01T00:00:00Z"}}
    user: {linux: {uid: 1, gid: 1, supplementalGroups: [2]}}
---
apiVersion: v1
kind: Pod
metadata: {name: containers}
spec:
  activeDeadlineSeconds: 600
  volumes: [{name: scratch, emptyDir: {sizeLimit: 1Gi}}, {name: disk, persistentVolumeClaim: {claimName: disk}}]
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  initContainers:
  - {name: sidecar, image: example.com/sidecar:latest, restartPolicy: Always, startupProbe: {exec: {command: ["true"]}}}
  containers:
  - name: main
    image: example.com/app:1
    ports: [{name: http, containerPort: 8080, hostPort: 8080, hostIP: 192.0.2.10}]
    env:
    - {name: PLAIN, value: text}
    - {name: FIELD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
    - {name: SETTING, valueFrom: {configMapKeyRef: {name: settings, key: a}}}
    - {name: SECRET, valueFrom: {secretKeyRef: {name: secret, key: a}}}
    - {name: FILE, valueFrom: {fileKeyRef: {volumeName: scratch, path: env, key: A}}}
    envFrom: [{prefix: A_, configMapRef: {name: settings}}, {secretRef: {name: secret}}]
    resources: {limits: {memory: 1Gi, hugepages-2Mi: 4Mi, example.com/gpu: 1}, claims: [{name: gpu}]}
    volumeMounts: [{name: scratch, mountPath: /scratch, subPath: a, readOnly: true}]
    volumeDevices: [{name: disk, devicePath: /dev/disk}]
    livenessProbe: {httpGet: {port: http, httpHeaders: [{name: X-Probe, value: a}]}}
    readinessProbe: {tcpSocket: {port: 8080}}
    startupProbe: {grpc: {port: 8080}}
    lifecycle: {postStart: {exec: {command: ["true"]}}, preStop: {sleep: {seconds: 5}}}
    restartPolicy: Never
    restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: Localhost, localhostProfile: profile.json}
      appArmorProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Pod
metadata: {name: placed, labels: {app: placed, version: one}}
spec:
  containers: [{name: main, image: example.com/app:1}]
  os: {name: linux}
  resources: {limits: {cpu: "2", memory: 1Gi}}
  schedulingGates: [{name: example.com/gate}]
  readinessGates: [{conditionType: example.com/ready}]
  nodeSelector: {disk: fast}
  tolerations: [{key: example.com/taint, operator: Equal, value: a, effect: NoExecute, tolerationSeconds: 5}]
  hostAliases: [{ip: 192.0.2.20, hostnames: [alias]}]
  imagePullSecrets: [{name: registry}]
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.2.53], searches: [example.com], options: [{name: ndots, value: "2"}]}
  securityContext:
    supplementalGroups: [4]
    sysctls: [{name: net.core.somaxconn, value: "1024"}]
    seccompProfile: {type: RuntimeDefault}
    appArmorProfile: {type: Localhost, localhostProfile: profile}
  topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: placed}}, matchLabelKeys: [version]}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: zone, operator: In, values: [a]}]
          matchFields: [{key: metadata.name, operator: NotIn, values: [a]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 5, preference: {matchExpressions: [{key: cores, operator: Gt, values: ["4"]}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, labelSelector: {matchExpressions: [{key: app, operator: Exists}]}, matchLabelKeys: [version]}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 5, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {app: placed}}, namespaces: [other]}}
---
apiVersion: v1
kind: Pod
metadata: {name: volumes}
spec:
  containers: [{name: main, image: example.com/app:1}]
  volumes:
  - {name: host, hostPath: {path: /data, type: Directory}}
  - {name: secret, secret: {secretName: secret, items: [{key: a, path: a}]}}
  - {name: settings, configMap: {name: settings, items: [{key: a, path: a}]}}
  - name: downward
    downwardAPI: &downward
      items:
      - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      - {path: cpu, resourceFieldRef: {containerName: main, resource: limits.cpu}}
  - name: projected
    projected:
      sources:
      - secret: {name: secret, items: [{key: a, path: a}]}
      - configMap: {name: settings, items: [{key: a, path: b}]}
      - downwardAPI: *downward
      - serviceAccountToken: {path: token}
      - clusterTrustBundle: {signerName: example.com/signer, path: roots}
      - podCertificate: {signerName: example.com/signer, keyType: ED25519, credentialBundlePath: bundle}
  - name: ephemeral
    ephemeral: {volumeClaimTemplate: {metadata: {labels: {a: b}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
  - {name: image, image: {reference: example.com/data:1}}
  - {name: csi, csi: {driver: csi.example.com, nodePublishSecretRef: {name: secret}}}
  - {name: nfs, nfs: {server: nfs.example.com, path: /export}}
---
apiVersion: v1
kind: Pod
metadata: {name: drivers}
spec:
  containers: [{name: main, image: example.com/app:1}]
  volumes:
  - {name: git, gitRepo: {repository: example}}
  - {name: gce, gcePersistentDisk: {pdName: a}}
  - {name: aws, awsElasticBlockStore: {volumeID: a}}
  - {name: iscsi, iscsi: {targetPortal: a, iqn: "iqn.2020-01.com.example:a", lun: 0}}
  - {name: gluster, glusterfs: {endpoints: a, path: a}}
  - {name: rbd, rbd: {monitors: [a], image: a}}
  - {name: flex, flexVolume: {driver: a, options: {a: b}}}
  - {name: cinder, cinder: {volumeID: a}}
  - {name: ceph, cephfs: {monitors: [a]}}
  - {name: flocker, flocker: {datasetName: a}}
  - {name: fc, fc: {targetWWNs: [a], lun: 0}}
  - {name: file, azureFile: {secretName: a, shareName: a}}
  - {name: disk, azureDisk: {diskName: a, diskURI: "https://example.com/a"}}
  - {name: vsphere, vsphereVolume: {volumePath: a}}
  - {name: quobyte, quobyte: {registry: "a:1", volume: a}}
  - {name: photon, photonPersistentDisk: {pdID: a}}
  - {name: portworx, portworxVolume: {volumeID: a}}
  - {name: scaleio, scaleIO: {gateway: a, system: a, volumeName: a, secretRef: {name: a}}}
  - {name: storageos, storageos: {volumeName: a}}
---
apiVersion: v1
kind: Pod
metadata: {name: windows}
spec:
  os: {name: windows}
  hostNetwork: true
  restartPolicy: Never
  securityContext: {windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}}
  containers: [{name: main, image: example.com/app:1, ports: [{containerPort: 80}], securityContext: {windowsOptions: {hostProcess: true}}}]
status:
  phase: Failed
  containerStatuses: [{name: main, image: a, imageID: a, ready: false, restartCount: 0, state: {terminated: {exitCode: 137, signal: 9}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: annotated
  annotations:
    container.apparmor.security.beta.kubernetes.io/main: localhost/profile
    seccomp.security.alpha.kubernetes.io/pod: runtime/default
    controller.kubernetes.io/pod-deletion-cost: "5"
spec:
  hostUsers: false
  initContainers: [{name: setup, image: setup}]
  containers: [{name: main, image: app}]
status:
  phase: Pending
  initContainerStatuses: [{name: setup, image: a, imageID: a, ready: false, restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]
