//go:build e2e

package api

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"

	"skiff/test/harness"
)

// backend is a server of the test's that the master knows as a pod behind a Service.
type backend struct {
	name, caBundle string
	port           int
}

func (s *server) backend(name string, handler http.Handler) backend {
	credential, err := s.authority().IssueServer(name, []string{name + ".default.svc"})
	harness.Check(s.t, err)
	certificate, err := credential.TLS()
	harness.Check(s.t, err)
	listener, err := net.Listen("tcp", hostAddress+":0")
	harness.Check(s.t, err)
	served := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}, TLS: &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}}
	served.StartTLS()
	s.t.Cleanup(served.Close)

	b := backend{name, base64.StdEncoding.EncodeToString(s.authority().CertificatePEM()), listener.Addr().(*net.TCPAddr).Port}
	s.create(pods, labelled(name, "backend: "+name)+podSpec("schedulerName: nobody", fmt.Sprintf("ports: [{name: web, containerPort: %d}]", b.port)))
	s.markReady(name, hostAddress)
	s.create(services, named(name)+"spec: {selector: {backend: "+name+"}, ports: [{port: 443, targetPort: web}]}")
	s.await(slicesPath+"?labelSelector=kubernetes.io/service-name="+name, "items[*].endpoints[*].conditions.ready", "true")
	return b
}

func (b backend) clientConfig() string {
	return "clientConfig: {caBundle: " + b.caBundle + ", service: {namespace: default, name: " + b.name + "}}"
}

// markReady does for a pod what its node would.
func (s *server) markReady(pod, address string) {
	s.t.Helper()
	s.patchAs(strategicPatch, pods+"/"+pod+"/status", `{"status":{"phase":"Running","podIP":"`+address+`","conditions":[{"type":"Ready","status":"True"}]}}`).is(http.StatusOK)
}

// addNode adds a ready node that no agent stands behind, with 4 CPUs.
func (s *server) addNode(name, labels string) {
	s.t.Helper()
	s.create(nodes, labelled(name, "kubernetes.io/hostname: "+name+", "+labels)+
		`status: {allocatable: {cpu: 4, memory: 4Gi, pods: 110}, conditions: [{type: Ready, status: "True"}]}`)
	s.await(nodes+"/"+name, "spec.taints", "")
}
