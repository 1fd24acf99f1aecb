//go:build e2e

package api

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	"k8s.io/client-go/rest"

	"skiff/test/harness"
)

// echo describes the request that it was sent.
func echo(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/socket", "/apis/echo.example.com/v1/sockets":
		websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }).ServeHTTP(w, r)
	case "/dir/page":
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<a href="/other/">a</a><a href="near">b</a><a href="https://example.com/far">c</a>`)
	case "/apis/echo.example.com/v1":
		fmt.Fprint(w, `{"groupVersion":"echo.example.com/v1","resources":[{"name":"echoes","namespaced":false,"kind":"Echo","verbs":["get"]}]}`)
	default:
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s body=%s user=%s groups=%s token=%q", r.Method, r.URL.RequestURI(), body, r.Header["X-Remote-User"], r.Header["X-Remote-Group"], r.Header.Get("Authorization"))
		for _, certificate := range r.TLS.PeerCertificates {
			fmt.Fprint(w, " from=", certificate.Subject.CommonName, " by=", certificate.Issuer.CommonName)
		}
	}
}

func (s *server) checkUpgrade(path string) {
	s.t.Helper()
	config, err := websocket.NewConfig(strings.Replace(s.config.Host, "https", "wss", 1)+path, s.config.Host)
	harness.Check(s.t, err)
	config.TlsConfig, err = rest.TLSConfigFor(s.config)
	harness.Check(s.t, err)
	conn, err := config.DialContext(s.t.Context())
	harness.Check(s.t, err)
	defer func() { _ = conn.Close() }()
	var answer string
	harness.Check(s.t, websocket.Message.Send(conn, "ping"))
	harness.Check(s.t, websocket.Message.Receive(conn, &answer))
	equal(s.t, answer, "ping")
}

func TestProxy(t *testing.T) {
	s := start(t)
	b := s.backend("echo", http.HandlerFunc(echo))
	s.create(nodes, named("a")+"status: {addresses: [{type: InternalIP, address: "+hostAddress+"}]}")
	for _, base := range []string{pods + "/https:echo:/proxy", services + "/https:echo:443/proxy", fmt.Sprintf("%s/https:a:%d/proxy", nodes, b.port)} {
		s.send(http.MethodPut, base+"/some/dir/?a=1", "text", "Authorization", "Bearer secret").is(http.StatusOK, "PUT /some/dir/?a=1 body=text", `token=""`)
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPatch, http.MethodDelete, http.MethodOptions} {
			s.send(method, base+"/?a=1", "").is(http.StatusOK, method+" /?a=1")
		}
		s.send(http.MethodHead, base+"/", "").is(http.StatusOK)
		s.get(base+"/dir/page").is(http.StatusOK, `href="`+base+`/other/"`, `href="near"`, `href="https://example.com/far"`)
		s.checkUpgrade(base + "/socket")
	}
	s.get(services+"/echo:80/proxy/").is(http.StatusServiceUnavailable, "no service port")

	// Its own listener is the one that the master must not be turned against.
	s.patch(nodes+"/a/status", `{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}]}}`)
	refused := s.get(nodes + "/https:a:" + s.config.Host[strings.LastIndex(s.config.Host, ":")+1:] + "/proxy/healthz")
	contains(t, refused.body, "address not allowed")
}

func TestAggregation(t *testing.T) {
	s := start(t)
	const service, group = "/apis/apiregistration.k8s.io/v1/apiservices", "/apis/echo.example.com/v1"
	b := s.backend("echo", http.HandlerFunc(echo))
	s.create(service, named("v1.echo.example.com")+"spec: {group: echo.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, service: {namespace: default, name: echo}, caBundle: "+b.caBundle+"}")
	s.await(service+"/v1.echo.example.com", "status.conditions[0].status", "True")
	s.get("/apis", "Accept", aggregatedDiscovery).is(http.StatusOK, `"resource":"echoes"`)
	s.get("/apis/echo.example.com").has("preferredVersion.version", "v1")
	s.get(group+"/echoes/a?b=c", "X-Remote-User", "forged").is(http.StatusOK,
		"GET "+group+"/echoes/a?b=c", "user=[skiff-admin]", "groups=[system:masters system:authenticated]", "from=front-proxy-client by=skiff-proxy-ca")
	s.checkUpgrade(group + "/sockets")
	s.withToken("").get(group + "/echoes/a").is(http.StatusForbidden)
	s.get(namespaces+"/kube-system/configmaps/extension-apiserver-authentication").has("data.requestheader-allowed-names", `["front-proxy-client"]`)

	s.remove(pods + "/echo")
	s.await(service+"/v1.echo.example.com", "status.conditions[0].reason", "MissingEndpoints")
	s.get(group + "/echoes/a").is(http.StatusServiceUnavailable)
	s.get("/apis", "Accept", aggregatedDiscovery).is(http.StatusOK, `"freshness":"Stale"`)
	s.remove(service + "/v1.echo.example.com")
	s.awaitGone(group)
}
