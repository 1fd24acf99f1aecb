package master

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/internal/datadir"
	"skiff/internal/pki"
	"skiff/master/aggregation"
	"skiff/master/store"
)

// keys are the master's secrets. Its own certificates are issued afresh at each start.
type keys struct {
	authority, proxyAuthority *pki.Authority
	tokens                    []byte
	serving, forKubelets      tls.Certificate
	forExtensions             pki.Credential
}

// openSecretsKey has to return before etcd is started, so that a store without a key means a lost key.
func openSecretsKey(dataDir string, hasStore bool) ([]byte, error) {
	path := filepath.Join(dataDir, "pki", "secrets.key")
	return datadir.ReadOrCreate(path, func() ([]byte, error) {
		if hasStore {
			return nil, fmt.Errorf("%s is missing, and the stored Secrets cannot be read without it; restore it from a backup", path)
		}
		key := make([]byte, store.KeySize)
		_, err := rand.Read(key)
		return key, err
	})
}

// openKeys also writes the administrator's kubeconfig.
func openKeys(config Config, listening netip.AddrPort) (*keys, error) {
	k := &keys{}
	var files errgroup.Group
	files.Go(func() (err error) {
		k.tokens, err = datadir.ReadOrCreate(filepath.Join(config.DataDir, "pki", "tokens.key"), func() ([]byte, error) {
			_, key, err := pki.NewKey()
			return key, err
		})
		return err
	})
	files.Go(func() (err error) {
		if k.proxyAuthority, err = pki.OpenProxyAuthority(config.DataDir); err == nil {
			k.forExtensions, err = k.proxyAuthority.IssueClient(pki.Identity{User: aggregation.ClientName})
		}
		return err
	})
	files.Go(func() (err error) {
		if k.authority, err = pki.OpenAuthority(config.DataDir); err != nil {
			return err
		}
		return errors.Join(k.issueOwn(config, listening), k.writeKubeconfig(config.DataDir, listening))
	})
	return k, files.Wait()
}

func (k *keys) issueOwn(config Config, listening netip.AddrPort) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	serving, servingErr := k.authority.IssueServer("skiff-master", append([]string{
		"localhost", "127.0.0.1", "::1", hostname, listening.Addr().String(), config.at.advertised.String(), config.at.forPods.String(), config.ServiceRange[0].Addr().Next().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
	}, config.ExtraHosts...))
	client, clientErr := k.authority.IssueClient(pki.Identity{User: "skiff-master", Groups: pki.Admin().Groups})
	if err := errors.Join(servingErr, clientErr); err != nil {
		return err
	}
	k.serving, servingErr = serving.TLS()
	// A joining machine knows only the authority's digest.
	k.serving.Certificate = append(k.serving.Certificate, k.authority.Certificate().Raw)
	k.forKubelets, clientErr = client.TLS()
	return errors.Join(servingErr, clientErr)
}

func (k *keys) writeKubeconfig(dataDir string, listening netip.AddrPort) error {
	if listening.Addr().IsUnspecified() {
		listening = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), listening.Port())
	}
	kubeconfig, err := k.authority.Kubeconfig("skiff", "https://"+net.TCPAddrFromAddrPort(listening).String(), pki.Admin())
	if err != nil {
		return err
	}
	text, err := clientcmd.Write(kubeconfig)
	if err != nil {
		return err
	}
	return datadir.WriteFile(filepath.Join(dataDir, AdminKubeconfig), text)
}
