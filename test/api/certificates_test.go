//go:build e2e

package api

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"skiff/internal/pki"
	"skiff/test/harness"
)

const signingRequests = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// signingRequest returns a request for the identity, and its new key.
func signingRequest(t *testing.T, name string, id pki.Identity, spec string, hosts ...string) (body string, keyPEM []byte) {
	key, keyPEM, err := pki.NewKey()
	harness.Check(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: id.User, Organization: id.Groups}, DNSNames: hosts}, key)
	harness.Check(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	return named(name) + "spec: {request: " + base64.StdEncoding.EncodeToString(text) + ", " + spec + "}", keyPEM
}

func (s *server) awaitCertificate(name string) ([]byte, *x509.Certificate) {
	s.t.Helper()
	issued := s.awaitAnswer(http.StatusOK, `"certificate":"`, func() reply { return s.get(signingRequests + "/" + name) })
	text, err := base64.StdEncoding.DecodeString(issued.at("status.certificate"))
	harness.Check(s.t, err)
	block, _ := pem.Decode(text)
	certificate, err := x509.ParseCertificate(block.Bytes)
	harness.Check(s.t, err)
	return text, certificate
}

func TestApprovedRequestGivesAnIdentity(t *testing.T) {
	s := start(t)
	const forUsers = "signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], expirationSeconds: 3600"
	body, key := signingRequest(t, "tester", pki.Identity{User: "tester", Groups: []string{"testers"}}, forUsers)
	s.create(signingRequests, body)
	s.kubectl("", "certificate", "approve", "tester")
	text, certificate := s.awaitCertificate("tester")
	equal(t, time.Until(certificate.NotAfter).Round(10*time.Minute), time.Hour)
	equal(t, certificate.IsCA, false)
	config := rest.AnonymousClientConfig(s.config)
	config.CertData, config.KeyData = text, key
	newClient(t, config).create("/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").has("status.userInfo.username", "tester", "status.userInfo.groups[0]", "testers")

	body, _ = signingRequest(t, "root", pki.Admin(), forUsers)
	s.post(signingRequests, body).is(http.StatusForbidden, "system:masters")
	s.patch(signingRequests+"/tester/status", `{"status":{"conditions":[{"type":"Approved","status":"True","reason":"KubectlApprove"},{"type":"Failed","status":"True","lastUpdateTime":"2020-01-01T00:00:00Z"}]}}`)
	s.awaitGone(signingRequests + "/tester")
}

func TestSignersKeepToTheirPolicies(t *testing.T) {
	s := start(t)
	const serving, client = "signerName: kubernetes.io/kubelet-serving, ", "signerName: kubernetes.io/kube-apiserver-client-kubelet, "
	for name, test := range map[string]struct {
		id            pki.Identity
		spec, refusal string
		hosts         []string
	}{
		"served":      {pki.Node("a"), serving + "usages: [digital signature, server auth]", "", []string{"a"}},
		"nameless":    {pki.Node("a"), serving + "usages: [server auth]", "needs a DNS name", nil},
		"both-ways":   {pki.Node("a"), serving + "usages: [server auth, client auth]", "does not grant the usage", []string{"a"}},
		"authority":   {pki.Node("a"), "signerName: kubernetes.io/kube-apiserver-client, usages: [client auth, cert sign]", "does not grant the usage", nil},
		"more-groups": {pki.Identity{User: "system:node:a", Groups: []string{"system:masters", "system:nodes"}}, client + "usages: [client auth]", "organization must be", nil},
		"no-node":     {pki.Identity{User: "a", Groups: []string{"system:nodes"}}, client + "usages: [client auth]", "common name must", nil},
	} {
		body, _ := signingRequest(t, name, test.id, test.spec, test.hosts...)
		s.create(signingRequests, body)
		s.patch(signingRequests+"/"+name+"/approval", `{"status":{"conditions":[{"type":"Approved","status":"True"}]}}`)
		if test.refusal != "" {
			s.await(signingRequests+"/"+name, "status.conditions[*].type", "Approved Failed").is(http.StatusOK, test.refusal).has("status.certificate", "")
			continue
		}
		_, certificate := s.awaitCertificate(name)
		_, err := certificate.Verify(x509.VerifyOptions{DNSName: "a", Roots: s.authority().Pool()})
		harness.Check(t, err)
	}
}

func TestNodeRenewsOnlyItsOwnCertificateAndOnlyIfAllowed(t *testing.T) {
	s := start(t)
	grant := func(name, role string) {
		s.create(rbac+"/clusterrolebindings", named(name)+"roleRef: {kind: ClusterRole, name: '"+role+"'}\nsubjects: [{kind: Group, name: 'system:nodes'}]")
	}
	grant("ask", "system:node-bootstrapper")
	for _, name := range []string{"another", "own"} {
		body, _ := signingRequest(t, name, pki.Node(name), "signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth]")
		s.as(pki.Node("own")).create(signingRequests, body)
	}
	// The one worker takes requests in turn, so it has seen both once it has signed an administrator's.
	barrier := func(name string) {
		body, _ := signingRequest(t, name, pki.Node(name), "signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [client auth]")
		s.create(signingRequests, body)
		s.awaitCertificate(name)
	}
	barrier("first")
	s.get(signingRequests+"/own").has("status.conditions", "")
	grant("renew", "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient")
	s.awaitCertificate("own")
	barrier("second")
	s.get(signingRequests+"/another").has("status.conditions", "")
}
