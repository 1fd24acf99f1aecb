//go:build e2e

// Package api tests a master over HTTPS, as its clients see it. Each test has
// its own, in process and without nodes.
package api

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/internal/pki"
	"skiff/master"
	"skiff/test/harness"
)

// hostAddress stands for a pod's: the master refuses to dial loopback for its users.
const hostAddress = "192.0.2.1"

// Collections that many tests use.
const (
	inDefault   = "/api/v1/namespaces/default"
	namespaces  = "/api/v1/namespaces"
	nodes       = "/api/v1/nodes"
	configMaps  = inDefault + "/configmaps"
	secrets     = inDefault + "/secrets"
	pods        = inDefault + "/pods"
	services    = inDefault + "/services"
	controllers = inDefault + "/replicationcontrollers"
	quotas      = inDefault + "/resourcequotas"
	deployments = "/apis/apps/v1/namespaces/default/deployments"
	replicaSets = "/apis/apps/v1/namespaces/default/replicasets"
	slicesPath  = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
	definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	admissions  = "/apis/admissionregistration.k8s.io/v1"
	rbac        = "/apis/rbac.authorization.k8s.io/v1"
)

func TestMain(m *testing.M) {
	harness.Enclose()
	if _, err := harness.Run(exec.Command("ip", "address", "add", hostAddress+"/32", "dev", "lo")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// server is a running master, and its administrator.
type server struct {
	*client
	settings master.Config
	stop     func()
}

func start(t *testing.T) *server {
	t.Helper()
	t.Parallel()
	return launch(t, master.Config{DataDir: t.TempDir()})
}

func launch(t *testing.T, settings master.Config) *server {
	t.Helper()
	ready, ended := make(chan struct{}), make(chan error, 1)
	settings.Listen, settings.AdvertiseAddress, settings.Ready = "127.0.0.1:0", cmp.Or(settings.AdvertiseAddress, netip.MustParseAddr(hostAddress)), func() { close(ready) }
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	go func() { ended <- master.Run(ctx, settings) }()
	select {
	case <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	s := &server{settings: settings, stop: sync.OnceFunc(func() {
		cancel()
		harness.Check(t, <-ended)
	})}
	t.Cleanup(s.stop)
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig())
	harness.Check(t, err)
	s.client = newClient(t, config)
	return s
}

func (s *server) kubeconfig() string {
	return filepath.Join(s.settings.DataDir, master.AdminKubeconfig)
}

func (s *server) restart() *server {
	s.stop()
	return launch(s.t, s.settings)
}

func (s *server) typed() kubernetes.Interface { return kubernetes.NewForConfigOrDie(s.config) }

func (s *server) authority() *pki.Authority {
	authority, err := pki.OpenAuthority(s.settings.DataDir)
	harness.Check(s.t, err)
	return authority
}

func (s *server) as(id pki.Identity) *client { return s.asIssuedBy(s.authority(), id) }

func (s *server) asIssuedBy(authority *pki.Authority, id pki.Identity) *client {
	credential, err := authority.IssueClient(id)
	harness.Check(s.t, err)
	config := rest.AnonymousClientConfig(s.config)
	config.CertData, config.KeyData = credential.Certificate, credential.Key
	return newClient(s.t, config)
}

// withToken is anonymous if the token is empty.
func (s *server) withToken(token string) *client {
	config := rest.AnonymousClientConfig(s.config)
	config.BearerToken = token
	return newClient(s.t, config)
}

// kubectlCommand uses the kubectl that SKIFF_TEST_KUBECTL names, or else skiff's own verbs.
func (s *server) kubectlCommand(input string, args ...string) *exec.Cmd {
	program := os.Getenv("SKIFF_TEST_KUBECTL")
	if program == "" {
		program = harness.Program("skiff")
	}
	command := exec.CommandContext(s.t.Context(), program, args...)
	command.Env = append(os.Environ(), "KUBECONFIG="+s.kubeconfig(), "HOME="+s.settings.DataDir)
	command.Stdin = strings.NewReader(input)
	return command
}

func (s *server) kubectl(input string, args ...string) string {
	s.t.Helper()
	output, err := harness.Run(s.kubectlCommand(input, args...))
	harness.Check(s.t, err)
	return output
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%.2000s", part, text)
		}
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}
