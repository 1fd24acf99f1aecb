# Objects at the edges of the rules, valid and not. An object's place in this file names it in answers.txt.
{apiVersion: v1, kind: Pod, metadata: {name: e1}, spec: {containers: [{name: c, image: "a:latest"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e2}, spec: {containers: [{name: c, image: "A:latest"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e3}, spec: {containers: [{name: c, image: "a@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e4}, spec: {containers: [{name: c, image: "a:latest@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e5}, spec: {containers: [{name: c, image: "localhost:5000/a"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e6}, spec: {containers: [{name: c, image: "a:"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e7}, spec: {containers: [{name: c, image: ' a'}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e8}, spec: {containers: [{name: c, image: "a/b/c:1"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e9}, spec: {containers: [{name: c, image: "${X}"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e10}, spec: {containers: [{name: c, image: "a:latest@sha256:abc"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e11}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e12}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e13}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e14}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e15}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e16}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e17}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {requests: {cpu: 2}, limits: {cpu: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e18}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {requests: {cpu: 2}, limits: {cpu: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e19}, spec: {containers: [{name: c, image: i, resources: {requests: {memory: 100m}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e20}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {memory: 100m}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e21}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {requests: {memory: 100m}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e22}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {requests: {memory: 100m}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e23}, spec: {containers: [{name: c, image: i, resources: {limits: {example.com/a: 0.5}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e24}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {example.com/a: 0.5}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e25}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {example.com/a: 0.5}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e26}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {example.com/a: 0.5}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e27}, spec: {containers: [{name: c, image: i, resources: {requests: {example.com/a: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e28}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {example.com/a: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e29}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {requests: {example.com/a: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e30}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {requests: {example.com/a: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e31}, spec: {containers: [{name: c, image: i, resources: {limits: {hugepages-2Mi: 3Mi, cpu: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e32}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {hugepages-2Mi: 3Mi, cpu: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e33}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {hugepages-2Mi: 3Mi, cpu: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e34}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {hugepages-2Mi: 3Mi, cpu: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e35}, spec: {containers: [{name: c, image: i, resources: {limits: {hugepages-2Mi: 2Mi}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e36}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {hugepages-2Mi: 2Mi}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e37}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {hugepages-2Mi: 2Mi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e38}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {hugepages-2Mi: 2Mi}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e39}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 0, memory: 0}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e40}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 0, memory: 0}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e41}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 0, memory: 0}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e42}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 0, memory: 0}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e43}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 0.00001, memory: 1e3}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e44}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 0.00001, memory: 1e3}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e45}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 0.00001, memory: 1e3}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e46}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 0.00001, memory: 1e3}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e47}, spec: {containers: [{name: c, image: i, resources: {limits: {kubernetes.io/a: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e48}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {kubernetes.io/a: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e49}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {kubernetes.io/a: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e50}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {kubernetes.io/a: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e51}, spec: {containers: [{name: c, image: i, resources: {limits: {requests.example.com/a: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e52}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {requests.example.com/a: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e53}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {requests.example.com/a: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e54}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {requests.example.com/a: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e55}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1000m, memory: 1024Mi}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e56}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1000m, memory: 1024Mi}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e57}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1000m, memory: 1024Mi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e58}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1000m, memory: 1024Mi}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e59}, spec: {containers: [{name: c, image: i, resources: {limits: {ephemeral-storage: 1Gi}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e60}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {ephemeral-storage: 1Gi}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e61}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {ephemeral-storage: 1Gi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e62}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {ephemeral-storage: 1Gi}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e63}, spec: {containers: [{name: c, image: i, resources: {limits: {pods: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e64}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {pods: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e65}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {pods: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e66}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {pods: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e67}, spec: {containers: [{name: c, image: i, resources: {limits: {hugepages-x: 1, cpu: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e68}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {hugepages-x: 1, cpu: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e69}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {hugepages-x: 1, cpu: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e70}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 500m}}}], resources: {limits: {hugepages-x: 1, cpu: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e71}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 2}}}], resources: {requests: {cpu: 1}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e72}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, resources: {limits: {cpu: 2}}}], resources: {requests: {cpu: 1}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e73}, spec: {containers: [{name: c, image: i}], resources: {requests: {memory: 1Gi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e74}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], resources: {requests: {memory: 1Gi}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e75}, spec: {containers: [{name: c, image: i}], resources: {}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e76}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], resources: {}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e77}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e78}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e79}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e80}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e81}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['A/b']"}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e82}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['A/b']"}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e83}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "spec.x['a']"}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e84}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "spec.x['a']"}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e85}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e86}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e87}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.phase}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e88}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.phase}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e89}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.host}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e90}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.host}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e91}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1Ki}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e92}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1Ki}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e93}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {resourceFieldRef: {resource: requests.hugepages-2Mi}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e94}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {resourceFieldRef: {resource: requests.hugepages-2Mi}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e95}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e96}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e97}, spec: {containers: [{name: c, image: i, env: [{name: A, value: a}, {name: A, value: b}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e98}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, value: a}, {name: A, value: b}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e99}, spec: {containers: [{name: c, image: i, env: [{name: A, value: a}, {name: A, value: $(A)b}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e100}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: A, value: a}, {name: A, value: $(A)b}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e101}, spec: {containers: [{name: c, image: i, env: [{name: "a=b"}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e102}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: "a=b"}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e103}, spec: {containers: [{name: c, image: i, env: [{name: "1 a"}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e104}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, env: [{name: "1 a"}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e105}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e106}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e107}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e108}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e109}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80, protocol: UDP}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e110}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80, protocol: UDP}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e111}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80, protocol: UDP}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e112}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}, {containerPort: 80, protocol: UDP}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e113}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 1}, {containerPort: 81, hostPort: 1}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e114}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 1}, {containerPort: 81, hostPort: 1}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e115}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 1}, {containerPort: 81, hostPort: 1}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e116}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 1}, {containerPort: 81, hostPort: 1}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e117}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: a}, {containerPort: 81, name: a}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e118}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: a}, {containerPort: 81, name: a}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e119}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: a}, {containerPort: 81, name: a}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e120}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: a}, {containerPort: 81, name: a}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e121}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: averyveryverylongname}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e122}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: averyveryverylongname}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e123}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: averyveryverylongname}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e124}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, name: averyveryverylongname}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e125}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostIP: 1.2.3.4}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e126}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostIP: 1.2.3.4}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e127}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostIP: 1.2.3.4}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e128}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostIP: 1.2.3.4}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e129}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 81}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e130}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 81}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e131}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 81}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e132}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 81}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e133}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 80}, {containerPort: 80}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e134}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 80}, {containerPort: 80}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e135}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 80}, {containerPort: 80}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e136}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 80}, {containerPort: 80}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e137}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, protocol: tcp}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e138}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, protocol: tcp}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e139}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, protocol: tcp}]}], hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e140}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, ports: [{containerPort: 80, protocol: tcp}]}], hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e141}, spec: {containers: [{name: c, image: i}], hostNetwork: true, initContainers: [{name: d, image: i, ports: [{containerPort: 1, hostPort: 2}]}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e142}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], hostNetwork: true, initContainers: [{name: d, image: i, ports: [{containerPort: 1, hostPort: 2}]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e143}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: rel}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e144}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: rel}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e145}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: "a:b"}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e146}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: "a:b"}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e147}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, subPath: /b}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e148}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, subPath: /b}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e149}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, subPath: ../b}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e150}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, subPath: ../b}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e151}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, mountPropagation: Bidirectional}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e152}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, mountPropagation: Bidirectional}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e153}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, recursiveReadOnly: Enabled}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e154}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, recursiveReadOnly: Enabled}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e155}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e156}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e157}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a/}]}], volumes: [{name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e158}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a/}]}], volumes: [{name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e159}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, subPath: b}]}], volumes: [{name: v, image: {reference: a}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e160}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a, subPath: b}]}], volumes: [{name: v, image: {reference: a}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e161}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, emptyDir: {medium: Other}}, {name: v}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e162}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, emptyDir: {medium: Other}}, {name: v}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e163}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a}]}], volumes: [{name: v, emptyDir: {}, hostPath: {path: a}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e164}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /a}]}], volumes: [{name: v, emptyDir: {}, hostPath: {path: a}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e165}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: a, items: [{key: a, path: a}, {key: b, path: a}]}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e166}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: a, items: [{key: a, path: a}, {key: b, path: a}]}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e167}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: a, items: [{key: a, path: a}, {key: b, path: a/b}]}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e168}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: a, items: [{key: a, path: a}, {key: b, path: a/b}]}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e169}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, projected: {}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e170}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, projected: {}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e171}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, projected: {sources: [{}]}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e172}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, projected: {sources: [{}]}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e173}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, secret: {secretName: a, defaultMode: 644}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e174}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], volumes: [{name: v, secret: {secretName: a, defaultMode: 644}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e175}, spec: {containers: [{name: c, image: i}], serviceAccount: default}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e176}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], serviceAccount: default}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e177}, spec: {containers: [{name: c, image: i}], serviceAccount: other, serviceAccountName: default}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e178}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], serviceAccount: other, serviceAccountName: default}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e179}, spec: {containers: [{name: c, image: i}], terminationGracePeriodSeconds: -1}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e180}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], terminationGracePeriodSeconds: -1}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e181}, spec: {containers: [{name: c, image: i}], terminationGracePeriodSeconds: 0}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e182}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], terminationGracePeriodSeconds: 0}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e183}, spec: {containers: [{name: c, image: i}], hostPID: true, shareProcessNamespace: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e184}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], hostPID: true, shareProcessNamespace: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e185}, spec: {containers: [{name: c, image: i}], hostUsers: false, hostNetwork: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e186}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], hostUsers: false, hostNetwork: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e187}, spec: {containers: [{name: c, image: i}], hostUsers: false, hostPID: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e188}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], hostUsers: false, hostPID: true}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e189}, spec: {containers: [{name: c, image: i}], priority: 5}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e190}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], priority: 5}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e191}, spec: {containers: [{name: c, image: i}], priorityClassName: system-node-critical}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e192}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], priorityClassName: system-node-critical}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e193}, spec: {containers: [{name: c, image: i}], preemptionPolicy: Never}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e194}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], preemptionPolicy: Never}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e195}, spec: {containers: [{name: c, image: i}], nodeSelector: {beta.kubernetes.io/os: linux}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e196}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], nodeSelector: {beta.kubernetes.io/os: linux}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e197}, spec: {containers: [{name: c, image: i}], nodeSelector: {node-role.kubernetes.io/master: ""}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e198}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], nodeSelector: {node-role.kubernetes.io/master: ""}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e199}, spec: {containers: [{name: c, image: i}], tolerations: [{operator: Exists}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e200}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], tolerations: [{operator: Exists}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e201}, spec: {containers: [{name: c, image: i}], tolerations: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e202}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], tolerations: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e203}, spec: {containers: [{name: c, image: i}], tolerations: [{key: a, operator: Gt, value: "1"}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e204}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], tolerations: [{key: a, operator: Gt, value: "1"}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e205}, spec: {containers: [{name: c, image: i}], hostAliases: [{ip: 010.0.0.1}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e206}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], hostAliases: [{ip: 010.0.0.1}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e207}, spec: {containers: [{name: c, image: i}], hostAliases: [{ip: 1.1.1.1}, {ip: 1.1.1.1}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e208}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], hostAliases: [{ip: 1.1.1.1}, {ip: 1.1.1.1}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e209}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e210}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e211}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: " a"}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e212}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: " a"}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e213}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: a}, {name: a}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e214}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: a}, {name: a}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e215}, spec: {containers: [{name: c, image: i}], dnsConfig: {searches: ["a_b.c", ".", "a.b."]}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e216}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], dnsConfig: {searches: ["a_b.c", ".", "a.b."]}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e217}, spec: {containers: [{name: c, image: i}], setHostnameAsFQDN: true, subdomain: a}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e218}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], setHostnameAsFQDN: true, subdomain: a}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e219}, spec: {containers: [{name: c, image: i}], securityContext: {sysctls: [{name: kernel/shm_rmid_forced, value: "1"}]}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e220}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], securityContext: {sysctls: [{name: kernel/shm_rmid_forced, value: "1"}]}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e221}, spec: {containers: [{name: c, image: i}], securityContext: {runAsUser: 4294967295}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e222}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], securityContext: {runAsUser: 4294967295}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e223}, spec: {containers: [{name: c, image: i}], automountServiceAccountToken: false}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e224}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], automountServiceAccountToken: false}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e225}, spec: {containers: [{name: c, image: i}], nodeName: a}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e226}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], nodeName: a}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e227}, spec: {containers: [{name: c, image: i}], schedulerName: "Not valid"}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e228}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], schedulerName: "Not valid"}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e229}, spec: {containers: [{name: c, image: i}], affinity: {}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e230}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], affinity: {}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e231}, spec: {containers: [{name: c, image: i}], affinity: {nodeAffinity: {}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e232}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], affinity: {nodeAffinity: {}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e233}, spec: {containers: [{name: c, image: i}], topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e234}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e235}, spec: {containers: [{name: c, image: i}], affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: failure-domain.beta.kubernetes.io/zone, labelSelector: {}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e236}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: failure-domain.beta.kubernetes.io/zone, labelSelector: {}}]}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e237}, spec: {containers: [{name: c, image: i}], initContainers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e238}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], initContainers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e239}, spec: {containers: [{name: c, image: i}], initContainers: [{name: d, image: i, readinessProbe: {exec: {command: [a]}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e240}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], initContainers: [{name: d, image: i, readinessProbe: {exec: {command: [a]}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e241}, spec: {containers: [{name: c, image: i}], initContainers: [{name: d, image: i, lifecycle: {}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e242}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], initContainers: [{name: d, image: i, lifecycle: {}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e243}, spec: {containers: [{name: c, image: i}], initContainers: [{name: d, image: i, restartPolicy: OnFailure}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e244}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], initContainers: [{name: d, image: i, restartPolicy: OnFailure}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e245, annotations: {container.apparmor.security.beta.kubernetes.io/c: runtime/default}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e246}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.apparmor.security.beta.kubernetes.io/c: runtime/default}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e247, annotations: {container.apparmor.security.beta.kubernetes.io/c: runtime/default}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e248}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.apparmor.security.beta.kubernetes.io/c: runtime/default}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e249, annotations: {container.apparmor.security.beta.kubernetes.io/c: unconfined}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e250}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.apparmor.security.beta.kubernetes.io/c: unconfined}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e251, annotations: {container.apparmor.security.beta.kubernetes.io/c: unconfined}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e252}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.apparmor.security.beta.kubernetes.io/c: unconfined}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e253, annotations: {container.apparmor.security.beta.kubernetes.io/x: unconfined}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e254}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.apparmor.security.beta.kubernetes.io/x: unconfined}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e255, annotations: {container.apparmor.security.beta.kubernetes.io/x: unconfined}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e256}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.apparmor.security.beta.kubernetes.io/x: unconfined}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e257, annotations: {container.seccomp.security.alpha.kubernetes.io/c: docker/default}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e258}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.seccomp.security.alpha.kubernetes.io/c: docker/default}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e259, annotations: {container.seccomp.security.alpha.kubernetes.io/c: docker/default}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e260}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {container.seccomp.security.alpha.kubernetes.io/c: docker/default}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e261, annotations: {seccomp.security.alpha.kubernetes.io/pod: runtime/default}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e262}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {seccomp.security.alpha.kubernetes.io/pod: runtime/default}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e263, annotations: {seccomp.security.alpha.kubernetes.io/pod: runtime/default}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e264}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {seccomp.security.alpha.kubernetes.io/pod: runtime/default}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e265, annotations: {scheduler.alpha.kubernetes.io/critical-pod: ""}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e266}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {scheduler.alpha.kubernetes.io/critical-pod: ""}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e267, annotations: {scheduler.alpha.kubernetes.io/critical-pod: ""}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e268}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {scheduler.alpha.kubernetes.io/critical-pod: ""}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e269, annotations: {scheduler.alpha.kubernetes.io/tolerations: "[]"}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e270}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {scheduler.alpha.kubernetes.io/tolerations: "[]"}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e271, annotations: {scheduler.alpha.kubernetes.io/tolerations: "[]"}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e272}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {scheduler.alpha.kubernetes.io/tolerations: "[]"}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e273, annotations: {kubernetes.io/config.mirror: a}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e274}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {kubernetes.io/config.mirror: a}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e275, annotations: {kubernetes.io/config.mirror: a}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e276}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {kubernetes.io/config.mirror: a}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e277, annotations: {kubernetes.io/ingress-bandwidth: x}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e278}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {kubernetes.io/ingress-bandwidth: x}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e279, annotations: {kubernetes.io/ingress-bandwidth: x}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e280}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {kubernetes.io/ingress-bandwidth: x}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e281, annotations: {security.alpha.kubernetes.io/sysctls: a=b}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e282}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {security.alpha.kubernetes.io/sysctls: a=b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e283, annotations: {security.alpha.kubernetes.io/sysctls: a=b}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e284}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, annotations: {security.alpha.kubernetes.io/sysctls: a=b}}, spec: {containers: [{name: c, image: i}], securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e285}, spec: {containers: [{name: c, image: i, lifecycle: {preStop: {sleep: {seconds: 0}}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e286}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, lifecycle: {preStop: {sleep: {seconds: 0}}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e287}, spec: {containers: [{name: c, image: i, lifecycle: {preStop: {tcpSocket: {port: 1}}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e288}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, lifecycle: {preStop: {tcpSocket: {port: 1}}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e289}, spec: {containers: [{name: c, image: i, lifecycle: {}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e290}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, lifecycle: {}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e291}, spec: {containers: [{name: c, image: i, securityContext: {capabilities: {add: [SYS_ADMIN]}, allowPrivilegeEscalation: false}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e292}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, securityContext: {capabilities: {add: [SYS_ADMIN]}, allowPrivilegeEscalation: false}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e293}, spec: {containers: [{name: c, image: i, securityContext: {procMount: Default}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e294}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, securityContext: {procMount: Default}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e295}, spec: {containers: [{name: c, image: i, livenessProbe: {httpGet: {port: "80"}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e296}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, livenessProbe: {httpGet: {port: "80"}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e297}, spec: {containers: [{name: c, image: i, livenessProbe: {httpGet: {port: 80, path: a, scheme: http}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e298}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, livenessProbe: {httpGet: {port: 80, path: a, scheme: http}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: e299}, spec: {containers: [{name: c, image: i, livenessProbe: {exec: {command: [a]}, httpGet: {port: 1}}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e300}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i, livenessProbe: {exec: {command: [a]}, httpGet: {port: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: a.b}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e302}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {generateName: a-}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: e304}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e305, labels: {a: b}}, spec: {template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e306}, spec: {template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e307, labels: {c: d}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {generateName: j-}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e309}, spec: {template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, manualSelector: true, selector: {matchLabels: {a: b}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e310}, spec: {template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, selector: {matchLabels: {a: b}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e311}, spec: {template: {metadata: {labels: {job-name: x}}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e312}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, parallelism: 3}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e313}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, completions: 3}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e314}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, completionMode: Indexed}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e315}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, completionMode: Indexed, parallelism: 2}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e316}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, completionMode: Indexed, completions: 200000, parallelism: 20000, backoffLimitPerIndex: 1}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: a.b}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: e318}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}, manualSelector: true}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e319}, spec: {schedule: "@hourly", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e320}, spec: {schedule: "@every 1h", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e321}, spec: {schedule: "0 0 * * * *", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e322}, spec: {schedule: "TZ=UTC * * * * *", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e323}, spec: {schedule: "60 * * * *", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e324}, spec: {schedule: "0 0 ? * MON-FRI", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e325}, spec: {schedule: "* * * * 7", jobTemplate: {spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e326}, spec: {timeZone: "UTC", schedule: "@daily", jobTemplate: {metadata: {name: x, labels: {a: b}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e327}, spec: {timeZone: "Etc/UTC", schedule: "@daily", jobTemplate: {metadata: {name: x, labels: {a: b}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e328}, spec: {timeZone: "utc", schedule: "@daily", jobTemplate: {metadata: {name: x, labels: {a: b}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e329}, spec: {timeZone: "America/New_York", schedule: "@daily", jobTemplate: {metadata: {name: x, labels: {a: b}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e330}, spec: {timeZone: "Local", schedule: "@daily", jobTemplate: {metadata: {name: x, labels: {a: b}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: e331}, spec: {timeZone: "+01:00", schedule: "@daily", jobTemplate: {metadata: {name: x, labels: {a: b}}, spec: {template: {metadata: {}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: e332}, spec: {type: NodePort, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e333}, spec: {type: NodePort, clusterIP: None, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e334}, spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e335}, spec: {type: LoadBalancer, loadBalancerIP: 1.2.3.4, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e336}, spec: {clusterIP: 10.96.5.5, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e337}, spec: {clusterIP: 10.0.0.5, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e338}, spec: {clusterIPs: [10.96.5.5], ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e339}, spec: {clusterIP: "", ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e340}, spec: {clusterIP: None, selector: {a: b}}}
---
{apiVersion: v1, kind: Service, metadata: {name: e341}, spec: {clusterIP: None, ipFamilyPolicy: SingleStack}}
---
{apiVersion: v1, kind: Service, metadata: {name: e342}, spec: {ipFamilyPolicy: PreferDualStack, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e343}, spec: {ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e344}, spec: {ipFamilies: [IPv6], ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e345}, spec: {type: ExternalName, externalName: a.b., ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e346}, spec: {type: ExternalName, externalName: 1.2.3.4, selector: {a: b}}}
---
{apiVersion: v1, kind: Service, metadata: {name: e347}, spec: {type: ExternalName, externalName: a, clusterIP: None}}
---
{apiVersion: v1, kind: Service, metadata: {name: e348}, spec: {ports: [{port: 80, nodePort: 30001}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e349}, spec: {ports: [{port: 80, targetPort: "80"}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e350}, spec: {externalTrafficPolicy: Local, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e351}, spec: {externalIPs: [1.2.3.4], ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e352}, spec: {trafficDistribution: PreferClose, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e353}, spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e354}, spec: {type: LoadBalancer, ports: [{port: 10250}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: e355}, spec: {type: NodePort, ports: [{name: a, port: 1, nodePort: 30005}, {name: b, port: 2, nodePort: 30005}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e356}, type: kubernetes.io/tls, stringData: {tls.crt: "", tls.key: ""}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e357}, type: kubernetes.io/tls, data: {}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e358}, type: kubernetes.io/service-account-token, data: {}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e359}, type: kubernetes.io/dockercfg, stringData: {.dockercfg: "[]"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e360}, type: kubernetes.io/ssh-auth, stringData: {ssh-privatekey: a}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e361}, type: bootstrap.kubernetes.io/token, stringData: {a: b}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e362}, type: Opaque, stringData: {a: b}, data: {a: YQ==}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e363}, type: Opaque, stringData: {}}
---
{apiVersion: v1, kind: Secret, metadata: {name: e364}, type: Opaque, data: {a: null}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: e365}, data: {a: null, "..a": b}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: e366}, data: {}}
---
{apiVersion: v1, kind: Namespace, metadata: {generateName: n-}}
---
{apiVersion: v1, kind: Namespace, metadata: {labels: {kubernetes.io/metadata.name: x}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: e369, annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}, secrets: [{name: a, namespace: b}]}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: e370}, subsets: [{addresses: [{ip: 1.1.1.2}, {ip: 1.1.1.1}], ports: [{port: 1}]}, {addresses: [{ip: 1.1.1.3}], ports: [{port: 1}]}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e371}, addressType: IPv6, endpoints: [{addresses: ["2001:db8::1"]}], ports: [{}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e372}, addressType: IPv6, endpoints: [{addresses: ["2001:DB8:0::1"]}], ports: [{}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e373}, addressType: FQDN, endpoints: [{addresses: [a.example.com]}], ports: [{}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e374}, addressType: IPv4, endpoints: [{addresses: [127.0.0.1]}], ports: [{}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e375}, addressType: IPv4, endpoints: [{addresses: [01.1.1.1]}], ports: [{}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: e376}, addressType: IPv4, endpoints: [{addresses: [1.1.1.1, 1.1.1.2]}], ports: [{}]}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e377, annotations: {volume.beta.kubernetes.io/storage-class: a}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e378}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e379}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: ""}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e380}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: ""}}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e381}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {apiGroup: a.b, kind: X, name: a}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e382}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {apiGroup: a.b, kind: X, name: a}}}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e383}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSourceRef: {apiGroup: a.b, kind: X, name: a}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e384}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSourceRef: {apiGroup: a.b, kind: X, name: a}}}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e385}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e386}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}}}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e387}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {apiGroup: "", kind: PersistentVolumeClaim, name: a}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e388}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, dataSource: {apiGroup: "", kind: PersistentVolumeClaim, name: a}}}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: e389}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, selector: {}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e390}, spec: {selector: {matchLabels: {a: b}}, updateStrategy: {type: RollingUpdate}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, selector: {}}}]}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: e391}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c}], volumes: [{name: x, hostPath: {}}]}}, volumeClaimTemplates: [{metadata: {name: D_}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e392}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /a}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e393}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], nfs: {server: a, path: /}, persistentVolumeReclaimPolicy: Recycle, mountOptions: [a]}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e394}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /a}, mountOptions: [a]}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e395}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: a}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e396}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], rbd: {monitors: [a], image: a}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e397}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], gcePersistentDisk: {pdName: a}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e398}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], azureFile: {secretName: a, shareName: b}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: e399}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], flexVolume: {driver: a}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e400}, spec: {hard: {requests.nvidia.com/gpu: 1}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e401}, spec: {hard: {count/deployments.apps: 1}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e402}, spec: {hard: {gold.storageclass.storage.k8s.io/requests.storage: 1Gi}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e403}, spec: {hard: {requests.cpu: 2, limits.cpu: 1}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e404}, spec: {hard: {pods: 1.5}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e405}, spec: {hard: {count/pods: 1.5}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: e406}, spec: {hard: {services.loadbalancers: 0}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: e407}, spec: {limits: [{type: Container, default: {cpu: 1}}]}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: e408}, spec: {limits: [{type: Container, min: {cpu: 1}}]}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: e409}, spec: {limits: [{type: Container, max: {example.com/a: 2}, defaultRequest: {example.com/a: 1}}]}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: e410}, spec: {limits: [{type: Pod, default: {cpu: 1}}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: e411}, spec: {}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: e412}, spec: {selector: {}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: e413}, spec: {maxUnavailable: 0}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: e414}, spec: {minAvailable: "1"}}
---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: e415}, spec: {scaleTargetRef: {kind: Deployment, name: a}, maxReplicas: 3}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: e416}, spec: {scaleTargetRef: {kind: Deployment, name: a}, maxReplicas: 3, behavior: {}}}
---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: e417}, spec: {scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: a}, maxReplicas: 3}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: e418}, spec: {scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: a}, maxReplicas: 3, behavior: {}}}
---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: e419}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: e420}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3, behavior: {}}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e421, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: "*", http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e422, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: "*", http: {paths: [{path: /, pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e423, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: 1.2.3.4, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e424, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: 1.2.3.4, http: {paths: [{path: /, pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e425, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: a.b, http: {paths: [{path: "/a(/|$)(.*)", pathType: Prefix, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e426, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: a.b, http: {paths: [{path: "/a(/|$)(.*)", pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e427, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: a.b, http: {paths: [{path: "", pathType: Prefix, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e428, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: a.b, http: {paths: [{path: "", pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e429, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: "a.b:80", http: {paths: [{path: /a//b, pathType: Prefix, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: e430, annotations: {kubernetes.io/ingress.class: a}}, spec: {rules: [{host: "a.b:80", http: {paths: [{path: /a//b, pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 1}}}}]}}], tls: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: e431}, spec: {}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: e432}, spec: {ingress: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: e433}, spec: {egress: []}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: e434}, spec: {policyTypes: [Egress]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: e435}, spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.1/8}}]}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: e436}, spec: {ingress: [{from: [], ports: [{}]}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: e437}, rules: []}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: e438}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: e439}, roleRef: {apiGroup: "", kind: ClusterRole, name: a}, subjects: [{kind: ServiceAccount, name: a, apiGroup: ""}, {kind: User, name: a, namespace: b}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: e440}, roleRef: {kind: ClusterRole, name: a}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: e441}, value: -5, globalDefault: true}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: system-a}, value: 1}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e443}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a.example.com/a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*/*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e444}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a.example.com/a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*", pods]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e445}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a.example.com/a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [pods, "*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e446}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a.example.com/a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["pods/*", pods/log]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e447}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "http://a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*/*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e448}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "http://a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*", pods]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e449}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "http://a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [pods, "*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e450}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "http://a"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["pods/*", pods/log]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e451}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a?b"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*/*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e452}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a?b"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*", pods]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e453}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a?b"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [pods, "*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e454}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {url: "https://a?b"}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["pods/*", pods/log]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e455}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {service: {name: a, namespace: b, path: a}}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*/*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e456}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {service: {name: a, namespace: b, path: a}}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["*", pods]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e457}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {service: {name: a, namespace: b, path: a}}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [pods, "*"]}]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: e458}, webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1beta1], clientConfig: {service: {name: a, namespace: b, path: a}}, rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: ["pods/*", pods/log]}]}]}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.a.b}, spec: {group: a.b, version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {name: a, namespace: b}}}
---
{apiVersion: v1, kind: Node, metadata: {name: e460, annotations: {scheduler.alpha.kubernetes.io/preferAvoidPods: x}}, spec: {podCIDRs: [10.1.0.0/24, "fd00::/64"], externalID: a, configSource: {}}}
---
{apiVersion: v1, kind: Node, metadata: {name: e461}, spec: {podCIDR: 10.1.0.1/24}}
