//go:build linux

package install

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"skiff/agent/node"
	"skiff/internal/datadir"
	"skiff/internal/joining"
	"skiff/internal/pki"
	"skiff/provision/doctor"
	"skiff/units"
)

// identity is the node's, from an earlier joining.
type identity struct {
	config    *rest.Config
	node      string
	authority *x509.Certificate
}

// readIdentity returns nil if the machine has none.
func readIdentity() (*identity, error) {
	text, err := os.ReadFile(units.AgentKubeconfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	var chain []*x509.Certificate
	if err == nil {
		chain, err = cert.ParseCertsPEM(slices.Concat(config.CertData, config.CAData))
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; delete it, and join again", units.AgentKubeconfig, err)
	}
	config.Timeout = 10 * time.Second
	return &identity{config, strings.TrimPrefix(chain[0].Subject.CommonName, pki.NodeUserPrefix), chain[len(chain)-1]}, nil
}

// NodeName is the name that this machine has joined under, if it has.
func NodeName() string {
	if own, _ := readIdentity(); own != nil {
		return own.node
	}
	return ""
}

// present asks a master for the node's own Node.
func (own *identity) present(ctx context.Context, server string) error {
	config := rest.CopyConfig(own.config)
	config.Host = server
	client, err := coreclient.NewForConfig(config)
	if err == nil {
		_, err = client.Nodes().Get(ctx, own.node, metav1.GetOptions{})
	}
	return err
}

func (own *identity) diagnose(ctx context.Context) doctor.Finding {
	finding := doctor.Finding{Check: "cluster", Text: fmt.Sprintf("%s knows this machine as %s", own.config.Host, own.node)}
	if err := own.present(ctx, own.config.Host); apierrors.IsUnauthorized(err) {
		finding.Severity, finding.Text = doctor.Problem, "the master refuses this machine: its Node was deleted, or its certificate has expired"
		finding.Remedy = "run skiff join with a new token; on a master, skiff install master"
	} else if err != nil {
		finding.Severity, finding.Text = doctor.Problem, err.Error()
		finding.Remedy = "check that the master runs, that no firewall closes its port, and that the clocks agree"
	}
	return finding
}

// mustJoin is false for a node whose master is away, which is no reason to distrust its identity.
func (i *installation) mustJoin(ctx context.Context) bool {
	if i.member {
		return false
	}
	if i.identity == nil || i.identity.config.Host != i.Server {
		return true
	}
	return apierrors.IsUnauthorized(i.identity.present(ctx, i.Server))
}

// moved reports whether the node's master has only changed its address.
func (i *installation) moved(ctx context.Context) bool {
	return i.identity != nil && i.identity.present(ctx, i.Server) == nil
}

func readKey() (crypto.Signer, error) {
	key, err := keyutil.PrivateKeyFromFile(keyPath)
	signer, _ := key.(crypto.Signer)
	return signer, err
}

func (i *installation) inquire(ctx context.Context) error {
	if i.moved(ctx) {
		return nil
	}
	if i.JoinToken == nil {
		return fmt.Errorf("%s does not know this machine, so it needs a token; skiff token create makes one", i.Server)
	}
	key, _ := readKey() // a new machine has none
	for deadline := time.Now().Add(i.Patience); ; {
		cluster, err := joining.Applicant{Server: i.Server, Token: *i.JoinToken}.Inquire(ctx, i.Agent.NodeName, key)
		if err == nil {
			i.purpose.PodRange, i.purpose.ServiceRange, i.purpose.ClockAhead = cluster.PodRange, cluster.ServiceRange, time.Since(cluster.Time)
		}
		// A master that is being installed meanwhile learns of its token a moment after it starts.
		if !errors.Is(err, joining.ErrUnreachable) && !errors.Is(err, joining.ErrBadToken) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}

func (i *installation) join(ctx context.Context) error {
	switch {
	case i.moved(ctx):
		return i.saveIdentity(pki.Credential{Certificate: i.identity.config.CertData, Key: i.identity.config.KeyData}, i.identity.config.CAData)
	case i.Master != nil:
		return i.joinOwnMaster(ctx)
	case i.JoinToken == nil:
		return fmt.Errorf("%s no longer accepts this machine; run this again", i.Server)
	}
	return i.joinWith(ctx, *i.JoinToken)
}

func (i *installation) joinWith(ctx context.Context, token joining.Token) error {
	// The key is on disk before the master hears of it, so that a second try is known to be the same machine.
	keyPEM, err := datadir.ReadOrCreate(keyPath, func() ([]byte, error) {
		_, key, err := pki.NewKey()
		return key, err
	})
	key, readErr := readKey()
	if err = errors.Join(err, readErr); err != nil {
		return err
	}
	welcome, err := joining.Applicant{Server: i.Server, Token: token}.Join(ctx, joining.Request{Name: i.Agent.NodeName, Labels: node.Labels(i.Agent.NodeName, i.Agent.Labels), Taints: i.Agent.Taints}, key)
	if err != nil {
		return err
	}
	return i.saveIdentity(pki.Credential{Certificate: welcome.Certificate, Key: keyPEM}, welcome.Authority)
}

func (i *installation) saveIdentity(credential pki.Credential, authority []byte) error {
	text, err := clientcmd.Write(credential.Kubeconfig("skiff", i.Server, authority))
	if err == nil {
		err = datadir.WriteFile(units.AgentKubeconfig, text)
	}
	i.member = err == nil
	return err
}

// loopbackServer is how the master's own machine reaches it, whatever its address becomes.
func loopbackServer(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "https://" + net.JoinHostPort(host, port)
}

// Admin reaches this machine's master as its administrator.
func Admin() (*rest.Config, error) {
	return clientcmd.BuildConfigFromFlags("", units.AdminKubeconfig)
}

func (i *installation) joinOwnMaster(ctx context.Context) error {
	issuer, err := ownIssuer()
	if err != nil {
		return err
	}
	return issuer.Lend(ctx, i.Agent.NodeName, func(token joining.Token) error { return i.joinWith(ctx, token) })
}

func ownIssuer() (*joining.Issuer, error) {
	config, err := Admin()
	if err != nil {
		return nil, err
	}
	return joining.NewIssuer(config)
}

func (i *installation) tokenIsNew(context.Context) bool {
	return i.JoinToken != nil && !slices.Contains(i.record.Tokens, i.JoinToken.ID)
}

func (i *installation) grantToken(ctx context.Context) error {
	issuer, err := ownIssuer()
	if err == nil {
		err = issuer.Grant(ctx, *i.JoinToken, joining.Grant{Expires: time.Now().Add(i.TokenLifetime), Description: "given to skiff install master"})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	i.record.Tokens = append(i.record.Tokens, i.JoinToken.ID)
	return i.record.save()
}

// checkAuthority sees to it that the token, the file and the master's data are of one cluster.
func (i *installation) checkAuthority() error {
	path := pki.AuthorityFile(units.MasterDataDir)
	if i.AuthorityFile != "" {
		given, err := os.ReadFile(i.AuthorityFile)
		if err != nil {
			return err
		}
		if own, err := os.ReadFile(path); err == nil && !bytes.Equal(bytes.Join(bytes.Fields(own), nil), bytes.Join(bytes.Fields(given), nil)) {
			return fmt.Errorf("this master has another authority than %s, and that cannot change", i.AuthorityFile)
		}
		path = i.AuthorityFile
	}
	if !exists(path) {
		if i.JoinToken != nil {
			return errors.New("a token for a new master needs its authority too; skiff token generate makes both")
		}
		return nil
	}
	authority, err := pki.OpenAuthorityFile(path)
	if err == nil && i.JoinToken != nil && !i.JoinToken.Pins(authority.Certificate()) {
		err = errors.New("the token is for another authority than this master's")
	}
	return err
}

func (i *installation) authorityMissing(context.Context) bool {
	return i.AuthorityFile != "" && !exists(pki.AuthorityFile(units.MasterDataDir))
}

// copyAuthority leaves it to systemd to hand the folder to the master's user.
func (i *installation) copyAuthority(context.Context) error {
	_, err := datadir.ReadOrCreate(pki.AuthorityFile(units.MasterDataDir), func() ([]byte, error) { return os.ReadFile(i.AuthorityFile) })
	return errors.Join(err, os.Lchown(units.MasterDataDir, 0, 0))
}
