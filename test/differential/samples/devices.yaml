apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: sample}
spec:
  selectors: [{cel: {expression: 'device.driver == "gpu.example.com"'}}]
  config: [{opaque: {driver: gpu.example.com, parameters: {a: b}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: sample}
spec:
  devices:
    requests:
    - {name: one, exactly: {deviceClassName: gpu, tolerations: [{key: a, value: b}]}}
    - {name: two, firstAvailable: [{name: big, deviceClassName: gpu, allocationMode: All}]}
    constraints: [{requests: [one, two/big], matchAttribute: example.com/bus}]
    config: [{requests: [one], opaque: {driver: gpu.example.com, parameters: {a: b}}}]
status:
  allocation:
    devices:
      results: [{request: one, driver: gpu.example.com, pool: a, device: a}]
      config: [{source: FromClass, opaque: {driver: gpu.example.com, parameters: {a: b}}}]
  reservedFor: [{resource: pods, name: a, uid: a}]
  devices: [{driver: gpu.example.com, pool: a, device: a, networkData: {ips: [192.0.2.5/24]}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: sample}
spec: {metadata: {labels: {a: b}}, spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: sample}
spec:
  driver: gpu.example.com
  nodeName: a
  pool: {name: a, generation: 1, resourceSliceCount: 1}
  devices:
  - name: a
    attributes: {model: {string: a}, example.com/driver: {version: 1.2.3}}
    capacity: {memory: {value: 8Gi}}
    taints: [{key: a, effect: NoSchedule}]
