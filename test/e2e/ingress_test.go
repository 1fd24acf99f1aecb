//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"k8s.io/client-go/util/cert"

	"skiff/test/harness"
)

func awaitAddresses(c *harness.Cluster, object string) {
	c.Kubectl("wait", object, "--for=jsonpath={.status.loadBalancer.ingress[1].ip}="+c.NodeAddress(2))
}

func TestLoadBalancerOnTheNodesAddresses(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	const balanced = "type: LoadBalancer, selector: {app: server}, "
	c.Apply(serverPod("one", "skiff-1", "") + serverPod("two", "skiff-2", "") +
		service("web", balanced+"ports: [{port: 80, targetPort: 8080}]") +
		service("direct", balanced+"externalTrafficPolicy: Local, loadBalancerSourceRanges: ["+c.HostAddress()+"/32], ports: [{port: 81, targetPort: 8081}]") +
		service("closed", balanced+"loadBalancerSourceRanges: [203.0.113.0/24], ports: [{port: 82, targetPort: 8080}]"))
	for _, name := range []string{"web", "direct", "closed"} {
		awaitAddresses(c, "service/"+name)
	}
	for node := 1; node <= 2; node++ {
		awaitPage(t, "http://"+c.NodeAddress(node), "from one")
		awaitPage(t, "http://"+c.NodeAddress(node), "from two")
		awaitPage(t, "http://"+c.NodeAddress(node)+":81/cgi-bin/client", "client "+c.HostAddress()+".")
	}
	awaitOutput(t, c, "one", "timeout 2 wget -qO- "+c.NodeAddress(2), "hello")
	awaitOutput(t, c, "one", "timeout 2 wget -qO- closed:82", "hello")
	if page, err := fetch("http://" + c.NodeAddress(1) + ":82"); err == nil {
		t.Errorf("a client outside the source ranges got %q", page)
	}
	c.Kubectl("delete", "service", "web")
	awaitRefusal(t, c.NodeAddress(1)+":80")
}

func awaitRefusal(t *testing.T, address string) {
	t.Helper()
	harness.Eventually(t, func() error {
		connection, err := net.Dial("tcp", address)
		if err == nil {
			return errors.Join(errors.New(address+" is open"), connection.Close())
		}
		return nil
	})
}

// echo says how a request arrived, and sends a WebSocket's first message back.
func echo(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, r.Proto, r.Host, r.RequestURI, r.Header.Get("X-Forwarded-Proto"), r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Port"], size)
		return
	}
	if socket, err := (&websocket.Upgrader{}).Upgrade(w, r, nil); err == nil {
		kind, message, _ := socket.ReadMessage()
		_ = errors.Join(socket.WriteMessage(kind, message), socket.Close())
	}
}

const ingressManifest = `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  tls: [{hosts: [shop.example.com], secretName: shop}]
  rules:
  - host: shop.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /echo, pathType: Prefix, backend: {service: {name: echo, port: {name: plain}}}}
      - {path: /grpc, pathType: Exact, backend: {service: {name: echo, port: {name: h2c}}}}
      - {path: /secure, pathType: Exact, backend: {service: {name: secure, port: {number: 443}}}}
      - {path: /empty, pathType: Exact, backend: {service: {name: absent, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {ports: [{name: plain, port: 80}, {name: h2c, port: 81, appProtocol: kubernetes.io/h2c}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: echo, labels: {kubernetes.io/service-name: echo}}
addressType: IPv4
ports: [{name: plain, port: %[1]d}, {name: h2c, port: %[1]d}]
# Nothing listens on the second, so requests have to move on.
endpoints: [{addresses: [%[2]s]}, {addresses: [%[3]s]}]
---
apiVersion: v1
kind: Service
metadata: {name: secure}
spec: {ports: [{port: 443, appProtocol: https}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: secure, labels: {kubernetes.io/service-name: secure}}
addressType: IPv4
ports: [{port: %[4]d}]
endpoints: [{addresses: [%[2]s]}]
`

// visitor asks one node for shop.example.com.
type visitor struct {
	t    *testing.T
	node string
	http *http.Client
}

func newVisitor(t *testing.T, node string, trusted []byte) visitor {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trusted)
	return visitor{t, node, &http.Client{Timeout: harness.Patience, Transport: &http.Transport{
		ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "shop.example.com"},
	}}}
}

func (v visitor) ask(scheme, host, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(v.t.Context(), http.MethodPost, scheme+"://"+v.node+path, strings.NewReader(body))
	harness.Check(v.t, err)
	request.Host, request.Header = host, http.Header{"X-Forwarded-For": {"203.0.113.9"}, "X-Forwarded-Port": {"1"}}
	response, err := v.http.Do(request)
	if err != nil {
		return "", err
	}
	page, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.Proto, " ", response.StatusCode, " ", string(page)), errors.Join(err, response.Body.Close())
}

func (v visitor) await(scheme, host, path, wanted string) {
	v.t.Helper()
	harness.Eventually(v.t, func() error {
		page, err := v.ask(scheme, host, path, "")
		return contains(page, wanted, err)
	})
}

func TestIngress(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	listener, err := net.Listen("tcp", c.HostAddress()+":0")
	harness.Check(t, err)
	outside := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(echo), Protocols: &http.Protocols{}}}
	outside.Config.Protocols.SetHTTP1(true)
	outside.Config.Protocols.SetUnencryptedHTTP2(true)
	outside.Start()
	defer outside.Close()
	secure := &httptest.Server{Listener: answered(net.Listen("tcp", c.HostAddress()+":0"))(t), Config: &http.Server{Handler: http.HandlerFunc(echo)}, EnableHTTP2: true}
	secure.StartTLS()
	defer secure.Close()

	const shop = "shop.example.com"
	awaitRefusal(t, c.NodeAddress(1)+":80")
	c.Apply(serverPod("two", "skiff-2", "") + service("web", "selector: {app: server}, ports: [{port: 80, targetPort: 8080}]") +
		fmt.Sprintf(ingressManifest, listener.Addr().(*net.TCPAddr).Port, c.HostAddress(), c.NodeAddress(2), secure.Listener.Addr().(*net.TCPAddr).Port))
	awaitAddresses(c, "ingress/web")
	v := newVisitor(t, c.NodeAddress(1), nil)
	v.await("http", shop+":80", "/", "200 hello v1 from two")
	v.await("http", "other.example.com", "/", " 404 ")
	v.await("http", shop, "/empty", " 503 ")
	v.await("http", shop, "/secure", "200 HTTP/2.0 "+shop)
	v.await("http", shop, "/grpc", "200 HTTP/2.0 "+shop)
	v.await("http", shop, "/echo/a%2Fb//c?x=1;y", shop+" /echo/a%2Fb//c?x=1;y http ["+c.HostAddress()+"] []")
	v.await("http", shop, "/x/%2e%2e/echo/", shop+" /echo/ ")
	for range 10 {
		page, err := v.ask("http", shop, "/echo", strings.Repeat("x", 1<<20))
		harness.Check(t, contains(page, "[] 1048576", err))
	}
	socket, _, err := websocket.DefaultDialer.Dial("ws://"+v.node+"/echo", http.Header{"Host": {shop}}) //nolint:bodyclose // the socket's
	harness.Check(t, err)
	harness.Check(t, socket.WriteMessage(websocket.TextMessage, []byte("there and back")))
	_, message, err := socket.ReadMessage()
	harness.Check(t, contains(string(message), "there and back", errors.Join(err, socket.Close())))

	if _, err := v.ask("https", shop, "/", ""); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Fatalf("without its Secret the host should show a stand-in, but: %v", err)
	}
	for range 2 { // the second is a renewal
		certificate, key, err := cert.GenerateSelfSignedCertKey(shop, nil, nil)
		harness.Check(t, err)
		c.Apply(c.Kubectl("create", "secret", "tls", "shop", "--cert", c.WriteFile("crt", string(certificate)), "--key", c.WriteFile("key", string(key)), "--dry-run=client", "-o", "yaml"))
		v = newVisitor(t, c.NodeAddress(2), certificate)
		v.await("https", shop, "/echo", "HTTP/2.0 200 HTTP/1.1 "+shop+" /echo https")
	}
	c.Kubectl("wait", "--for=jsonpath={.reason}=NoCertificate", "events", "--field-selector", "involvedObject.kind=Ingress")
	c.Crash("skiff-2", "agent")
	v.await("https", shop, "/", "from two")
	c.Kubectl("delete", "ingress", "web")
	awaitRefusal(t, c.NodeAddress(1)+":80")
	awaitRefusal(t, c.NodeAddress(2)+":443")
}
