//go:build e2e && runtimes

package e2e

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/cert"

	"skiff/test/harness"
)

var debianRoots = flag.String("roots", "", "the folder with a tar of a Debian system for each service")

// debianRegistry is Debian's docker-registry, with TLS and a password.
type debianRegistry struct {
	t                   *testing.T
	host, authorityFile string
	client              *http.Transport
}

const registryUser, registryPassword = "builder", "not so secret"

func startDebianRegistry(t *testing.T, c *harness.Cluster) debianRegistry {
	chain, key, err := cert.GenerateSelfSignedCertKey(c.HostAddress(), nil, nil)
	harness.Check(t, err)
	r := debianRegistry{t: t, host: net.JoinHostPort(c.HostAddress(), "5000"), authorityFile: c.WriteFile("registry.crt", string(chain))}
	hash := answered(bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost))(t)
	server := exec.Command("docker-registry", "serve", c.WriteFile("registry.yaml", fmt.Sprintf(`
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %s}}
http: {addr: %q, tls: {certificate: %s, key: %s}}
auth: {htpasswd: {realm: test, path: %s}}`,
		c.Dir+"/registry", r.host, r.authorityFile, c.WriteFile("registry.key", string(key)), c.WriteFile("htpasswd", registryUser+":"+string(hash)+"\n"))))
	server.Stderr = t.Output() // it reports each upload's first question as an error
	harness.Check(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })

	r.client = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	r.client.TLSClientConfig.RootCAs.AppendCertsFromPEM(chain)
	harness.Eventually(t, func() error {
		conn, err := tls.Dial("tcp", r.host, r.client.TLSClientConfig)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return r
}

// push makes an image of the Debian system that has the package, and returns its name.
func (r debianRegistry) push(debianPackage, user string) string {
	r.t.Helper()
	root := filepath.Join(*debianRoots, debianPackage+".tar")
	layer, err := tarball.LayerFromFile(root, tarball.WithCompressionLevel(gzip.BestSpeed), tarball.WithCompressedCaching)
	if err != nil {
		r.t.Fatalf("%v; make test-services builds it", err)
	}
	image := answered(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{User: user}}))(r.t)
	reference := r.host + "/debian/" + debianPackage + ":12"
	harness.Check(r.t, remote.Write(answered(name.ParseReference(reference))(r.t), answered(mutate.AppendLayers(image, layer))(r.t),
		remote.WithTransport(r.client), remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})))
	return reference
}

func TestRealServices(t *testing.T) {
	c := harness.Up(t, 1)
	registry := startDebianRegistry(t, c)
	setRegistries(c, fmt.Sprintf("configs: {%q: {tls: {ca_file: %s}}}", registry.host, registry.authorityFile))
	s := newPodSpace(t, c.Config)
	s.putSecret("login", corev1.SecretTypeDockerConfigJson, map[string]string{
		corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, registry.host, registryUser, registryPassword),
	})
	s.putConfigMap("site", map[string]string{"nginx.conf": `
daemon off; pid /tmp/pid; error_log stderr; events {}
http {
	access_log off; client_body_temp_path /tmp/a; proxy_temp_path /tmp/b; fastcgi_temp_path /tmp/c; uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
	server { listen 80; root /var/www/html; index index.nginx-debian.html; }
}`})
	serve := func(name, image string, port int, command string) {
		s.create(name, fmt.Sprintf(`
imagePullSecrets: [{name: login}]
volumes: [{name: data, emptyDir: {}}, {name: tmp, emptyDir: {medium: Memory}}, {name: site, configMap: {name: site}}]
containers:
- image: %s
  args: [%q]
  readinessProbe: {tcpSocket: {port: %d}}
  volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}, {name: site, mountPath: /site}]
  securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`, image, command, port))
		c.Kubectl("expose", "pod", name, "-n", s.namespace, "--port", fmt.Sprint(port))
	}
	nginx := registry.push("nginx", "www-data")
	serve("nginx", nginx, 80, "exec nginx -e stderr -c /site/nginx.conf")
	serve("redis", registry.push("redis-server", "redis"), 6379, "exec redis-server --dir /data --appendonly yes --requirepass word")
	serve("postgres", registry.push("postgresql", "postgres"), 5432, `PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
		[ -d /data/db ] || { initdb /data/db && echo 'host all all all trust' >>/data/db/pg_hba.conf; }
		exec postgres -D /data/db -h '*' -k /tmp`)
	s.start("client", `containers: [{}]`)
	for pod, user := range map[string]string{"nginx": "www-data", "redis": "redis", "postgres": "postgres"} {
		s.await(pod, harness.PodReady)
		s.equal("the user of "+pod, s.shell(pod, `id -nu $(sed -n 's/^Uid:\t\([0-9]*\).*/\1/p' /proc/1/status)`), user+"\n")
	}

	const redis, psql = "REDISCLI_AUTH=word redis-cli -h redis ", "psql -h postgres -Atc "
	s.awaitShell("client", "timeout 5 wget -qO- nginx", "Welcome to nginx!")
	s.awaitShell("redis", redis+"set key stored", "OK")
	s.awaitShell("postgres", psql+`"create table t as select generate_series(1, 1000) n"`, "SELECT 1000")
	for _, pod := range []string{"redis", "postgres"} {
		_ = s.stream(pod, remotecommand.StreamOptions{Stdout: io.Discard}, "sh", "-c", "kill -INT 1") // the exit may cut it short
		s.await(pod, func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	}
	s.awaitShell("redis", redis+"get key", "stored")
	s.awaitShell("postgres", psql+`"select sum(n) from t"`, "500500")

	s.create("without-the-password", `containers: [{image: "`+nginx+`"}]`)
	s.contains("message", podMain(s.await("without-the-password", podWaitsFor("ImagePullBackOff"))).State.Waiting.Message, "UNAUTHORIZED")
}
