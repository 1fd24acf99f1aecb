apiVersion: v1
kind: Service
metadata: {name: inside}
spec:
  selector: {app: a}
  ports: [{name: http, port: 80, targetPort: http}, {name: dns, port: 53, protocol: UDP}]
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  externalIPs: [192.0.2.30]
  loadBalancerSourceRanges: [192.0.2.0/24]
  loadBalancerClass: example.com/balancer
  ipFamilies: [IPv4]
  ports: [{port: 443, nodePort: 30043}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.31}, {hostname: lb.example.com}]}}
---
apiVersion: v1
kind: Service
metadata: {name: headless}
spec: {clusterIP: None, type: ClusterIP}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: db.example.com}
---
apiVersion: v1
kind: Endpoints
metadata: {name: sample}
subsets:
- addresses: [{ip: 192.0.2.1, hostname: a}, {ip: 192.0.2.2}]
  notReadyAddresses: [{ip: 192.0.2.3}]
  ports: [{name: http, port: 80}, {name: https, port: 443}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: sample}
addressType: IPv4
ports: [{name: http, port: 80}]
endpoints: [{addresses: [192.0.2.1], conditions: {ready: true}, hints: {forZones: [{name: a}], forNodes: [{name: a}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: sample}
spec:
  ingressClassName: sample
  defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: a}}
  tls: [{hosts: ["*.example.com"], secretName: tls}]
  rules:
  - host: www.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}
      - {pathType: ImplementationSpecific, backend: {service: {name: a, port: {name: http}}}}
status: {loadBalancer: {ingress: [{ip: 192.0.2.31}]}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: sample, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}
spec: {controller: example.com/ingress, parameters: {apiGroup: example.com, kind: Settings, name: a, scope: Namespace, namespace: a}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sample}
spec:
  podSelector: {matchLabels: {app: a}}
  ingress: [{from: [{podSelector: {}, namespaceSelector: {matchLabels: {a: b}}}], ports: [{port: http}]}]
  egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/28]}}], ports: [{port: 80, endPort: 90}]}]
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.40}
spec: {parentRef: {group: example.com, resource: gateways, namespace: a, name: a}}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: sample}
spec: {cidrs: ["2001:db8::/112"]}
