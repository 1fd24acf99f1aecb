//go:build e2e

package api

import (
	"net/http"
	"testing"

	"skiff/internal/pki"
	"skiff/master"
)

const (
	ingresses      = "/apis/networking.k8s.io/v1/namespaces/default/ingresses"
	ingressClasses = "/apis/networking.k8s.io/v1/ingressclasses"
	published      = "status.loadBalancer.ingress[*].ip"
	bothNodes      = "192.0.2.11 192.0.2.12"
)

func startWithDoors(t *testing.T) *server {
	s := start(t)
	for name, address := range map[string]string{"a": "192.0.2.11", "b": "192.0.2.12"} {
		s.addNode(name, "")
		s.patch(nodes+"/"+name+"/status", `{"status":{"addresses":[{"type":"InternalIP","address":"`+address+`"}]}}`)
	}
	return s
}

func balancer(name, spec string) string {
	return named(name) + "spec: {type: LoadBalancer, " + spec + "}"
}

func ingress(metadata, spec string) string {
	return "metadata: {" + metadata + "}\nspec: {defaultBackend: {service: {name: a, port: {number: 80}}}, " + spec + "}"
}

func TestBalancersShareTheNodesPorts(t *testing.T) {
	s := startWithDoors(t)
	s.create(services, balancer("z-first", "ports: [{port: 80, nodePort: 30080}]"))
	s.await(services+"/z-first", published, bothNodes)
	for name, test := range map[string]struct{ port, holder string }{
		"second": {"80", "port 80/TCP of the nodes belongs to the Service default/z-first"}, "ssh": {"22", "belongs to ssh"}, "node-port": {"30080", "port 30080/TCP"},
	} {
		s.create(services, balancer(name, "ports: [{port: "+test.port+"}]"))
		s.awaitEvent("default", "PortTaken", test.holder)
		s.get(services+"/"+name).has(published, "")
	}
	s.create(ingresses, ingress("name: late", ""))
	s.awaitEvent("default", "PortTaken", `"kind":"Ingress"`)
	s.create(services, balancer("udp", "ports: [{port: 80, protocol: UDP}]"))
	s.await(services+"/udp", published, bothNodes)

	s = s.restart()
	s.remove(ingresses + "/late")
	s.patch(services+"/z-first", `{"spec":{"type":"ClusterIP"}}`).has(published, "")
	s.await(services+"/second", published, bothNodes)
	s.remove(services + "/second")
	s.create(ingresses, ingress("name: web", ""))
	s.await(ingresses+"/web", published, bothNodes)
	s.create(services, balancer("a-tls", "ports: [{port: 443}]"))
	s.awaitEvent("default", "PortTaken", "belongs to the Ingresses")
}

func TestBalancersFollowNodesAndEndpoints(t *testing.T) {
	s := startWithDoors(t)
	s.create(services, balancer("local", "externalTrafficPolicy: Local, selector: {app: a}, ports: [{port: 81}]"))
	s.create(services, balancer("pinned", "loadBalancerIP: 192.0.2.11, ports: [{port: 82}]"))
	s.create(services, balancer("all", "ports: [{port: 83}]"))
	s.create(pods, labelled("a", "app: a")+podSpec("nodeName: b", ""))
	s.markReady("a", "10.244.1.5")
	s.await(services+"/local", published, "192.0.2.12")
	s.await(services+"/pinned", published, "192.0.2.11")
	s.patch(nodes+"/a/status", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	s.await(services+"/all", published, "192.0.2.12")
	s.patch(nodes+"/b", `{"metadata":{"labels":{"node.kubernetes.io/exclude-from-external-load-balancers":""}}}`)
	s.await(services+"/all", published, "192.0.2.11")
}

func TestBalancersYieldToOtherControllers(t *testing.T) {
	s := startWithDoors(t)
	const theirs = `{"status":{"loadBalancer":{"ingress":[{"ip":"198.51.100.1"}]}}}`
	s.create(ingressClasses, named("other")+"spec: {controller: example.com/other}")
	s.create(services, balancer("classed", "loadBalancerClass: example.com/other, ports: [{port: 81}]"))
	s.create(services, balancer("taken-over", "ports: [{port: 82}]"))
	s.create(ingresses, ingress("name: classed", "ingressClassName: other"))
	s.create(ingresses, ingress("name: guarded, annotations: {nginx.ingress.kubernetes.io/auth-type: basic}", ""))
	s.create(ingresses, ingress("name: named", "ingressClassName: skiff"))
	s.create(ingresses, ingress("name: plain", ""))
	s.await(ingresses+"/plain", published, bothNodes)
	s.awaitEvent("default", "ForeignAnnotation", "auth-type")
	s.await(services+"/taken-over", published, bothNodes)
	s.patch(services+"/taken-over/status", theirs)

	s.patch(ingressClasses+"/other", `{"metadata":{"annotations":{"ingressclass.kubernetes.io/is-default-class":"true"}}}`)
	s.await(ingresses, "items[?(@.status.loadBalancer.ingress)].metadata.name", "named")
	s.get(services).has("items[*]."+published, "198.51.100.1")

	s.create(services, balancer("own", "ports: [{port: 82}]"))
	s.await(services+"/own", published, bothNodes)
	s.settings.Disable = []master.Part{master.LoadBalancer, master.Ingress}
	s = s.restart()
	s.await(ingresses, "items[*]."+published, "")
	s.await(services, "items[*]."+published, "198.51.100.1")
	s.awaitGone(ingressClasses + "/skiff")
}

func TestNodeReadsOnlyTheCertificatesThatItServes(t *testing.T) {
	s := startWithDoors(t)
	s.patch(nodes+"/b", `{"metadata":{"labels":{"node.kubernetes.io/exclude-from-external-load-balancers":""}}}`)
	for name, key := range map[string]string{"served": "tls.crt", "foreign": "tls.crt", "password": "password"} {
		s.create(secrets, named(name)+"stringData: {"+key+": text}")
	}
	s.create(ingresses, ingress("name: foreign", "ingressClassName: other, tls: [{secretName: foreign}]"))
	s.create(ingresses, ingress("name: own", "tls: [{secretName: served}, {secretName: password}]"))
	s.await(ingresses+"/own", published, "192.0.2.11")
	a := s.as(pki.Node("a"))
	a.get(secrets + "/served").is(http.StatusOK)
	for _, refused := range []reply{a.get(secrets + "/foreign"), a.get(secrets + "/password"), a.get(secrets), s.as(pki.Node("b")).get(secrets + "/served")} {
		refused.is(http.StatusForbidden)
	}
}
