//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"skiff/agent/streams"
	"skiff/test/harness"
)

// tallImage has so many layers, the last with /caps/cat, which may use raw sockets.
func tallImage(t *testing.T, layers int) v1.Image {
	var added []v1.Layer
	for i := range layers - 2 {
		added = append(added, answered(crane.Layer(map[string][]byte{fmt.Sprint("layers/", i): nil}))(t))
	}
	busybox := answered(os.ReadFile(answered(exec.LookPath("busybox"))(t)))(t)
	netRaw := map[string]string{"SCHILY.xattr.security.capability": "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)}
	var content bytes.Buffer
	files := tar.NewWriter(&content)
	harness.Check(t, files.WriteHeader(&tar.Header{Name: "caps/cat", Mode: 0o755, Size: int64(len(busybox)), PAXRecords: netRaw}))
	answered(files.Write(busybox))(t)
	harness.Check(t, files.Close())
	added = append(added, static.NewLayer(content.Bytes(), types.DockerUncompressedLayer))
	return answered(mutate.AppendLayers(answered(harness.NewImage("tall"))(t), added...))(t)
}

// tunnelTo is a proxy that takes every CONNECT with the right password to one server.
func tunnelTo(server string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") != "Basic dXNlcjp3b3Jk" { // user:word
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far, err := net.Dial("tcp", server)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		if near, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n") // a failure ends the copying too
			_, _ = streams.Splice(far, near, near), near.Close()
		}
	})
}

// setRegistries replaces the first node's registries file, which is a link to the host's.
func setRegistries(c *harness.Cluster, text string) {
	c.OnNode(podNode, "cp", "--remove-destination", c.WriteFile("registries.yaml", text), "/run/skiff-node/registries.yaml")
}

func TestATallImageIsPulledThroughAProxy(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	source := httptest.NewTLSServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer source.Close()
	const mostLayers = 200
	for tag, layers := range map[string]int{"tall": mostLayers, "too-tall": 300} {
		reference := answered(name.ParseReference(source.Listener.Addr().String() + "/app:" + tag))(t)
		harness.Check(t, remote.Write(reference, tallImage(t, layers), remote.WithTransport(source.Client().Transport)))
	}
	proxy := &httptest.Server{Listener: answered(net.Listen("tcp", ":0"))(t), Config: &http.Server{Handler: tunnelTo(source.Listener.Addr().String())}}
	proxy.Start()
	defer proxy.Close()

	up := c.UpCommand()
	up.Env = append(up.Env, fmt.Sprintf("HTTPS_PROXY=http://user:word@%s:%d", c.HostAddress(), proxy.Listener.Addr().(*net.TCPAddr).Port))
	answered(harness.Run(up))(t)
	c.Up()
	// Only the proxy knows this name.
	setRegistries(c, "configs: {registry.test: {tls: {insecure_skip_verify: true}}}")
	s := newPodSpace(t, c.Config)
	s.equal("layers, and a user's capabilities from a file", s.output("p", `
securityContext: {runAsUser: 1000}
containers: [{image: "registry.test/app:tall", args: ["ls /layers | wc -l; /caps/cat /proc/self/status | grep CapEff"]}]`), fmt.Sprint(mostLayers-2, "\nCapEff:\t0000000000002000\n"))
	s.create("refused", `containers: [{image: "registry.test/app:too-tall"}]`)
	s.awaitEvent("too many layers")
}
