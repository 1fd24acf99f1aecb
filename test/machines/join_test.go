//go:build e2e

package machines

import (
	"context"
	"crypto"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"

	"skiff/internal/joining"
	"skiff/internal/pki"
	"skiff/master"
	"skiff/test/harness"
)

// door is a master in this process, and a token for it.
type door struct {
	joining.Applicant
	t      *testing.T
	config *rest.Config
	admin  kubernetes.Interface
	issuer *joining.Issuer
}

func openDoor(t *testing.T) *door {
	t.Parallel()
	ready, ended := make(chan struct{}), make(chan error, 1)
	settings := master.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", AdvertiseAddress: netip.MustParseAddr("192.0.2.1"), Ready: func() { close(ready) }}
	ctx, stop := context.WithCancel(context.Background())
	go func() { ended <- master.Run(ctx, settings) }()
	t.Cleanup(func() { stop(); harness.Check(t, <-ended) })
	select {
	case <-ready:
	case err := <-ended:
		ended <- nil
		t.Fatal(err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(settings.DataDir, master.AdminKubeconfig))
	harness.Check(t, err)
	d := &door{t: t, config: config, admin: kubernetes.NewForConfigOrDie(config)}
	d.issuer, err = joining.NewIssuer(config)
	harness.Check(t, err)
	d.Server = config.Host
	d.Token, err = d.issuer.Create(t.Context(), joining.Grant{Expires: time.Now().Add(time.Hour)})
	harness.Check(t, err)
	return d
}

type machineKey struct {
	crypto.Signer
	pem []byte
}

func (d *door) newKey() machineKey {
	key, text, err := pki.NewKey()
	harness.Check(d.t, err)
	return machineKey{key, text}
}

// join returns the node's own client.
func (d *door) join(request joining.Request, key machineKey) (kubernetes.Interface, error) {
	welcome, err := d.Join(d.t.Context(), request, key.Signer)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(d.config)
	config.CertData, config.KeyData = welcome.Certificate, key.pem
	return kubernetes.NewForConfig(config)
}

func TestATokenIsGoodForJoiningAlone(t *testing.T) {
	d := openDoor(t)
	config := rest.AnonymousClientConfig(d.config)
	config.BearerToken = d.Token.Reveal()
	holder := kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient()
	for _, path := range []string{"/api/v1/nodes", "/api/v1/secrets", "/apis", "/skiff/v1/tunnel", "/apis/certificates.k8s.io/v1/certificatesigningrequests"} {
		if err := holder.Get().AbsPath(path).Do(t.Context()).Error(); !apierrors.IsUnauthorized(err) {
			t.Errorf("%s answers a token with %v", path, err)
		}
	}
	for _, body := range []string{"", "{", `{"name": "a", "signingRequest": "AAAA"}`, `{"name": "` + strings.Repeat("a", 1<<20) + `"}`} {
		if err := holder.Post().AbsPath(joining.Path).Body([]byte(body)).Do(t.Context()).Error(); !apierrors.IsBadRequest(err) {
			t.Errorf("the request %.40q gave %v", body, err)
		}
	}
	// Not even an administrator gets in without one.
	if err := d.admin.CoreV1().RESTClient().Verb(http.MethodGet).AbsPath(joining.Path).Do(t.Context()).Error(); !apierrors.IsUnauthorized(err) {
		t.Errorf("a request without a token gave %v", err)
	}
	for _, request := range []joining.Request{
		{Name: ""}, {Name: "Not A Name"}, {Name: "a", Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}},
	} {
		if _, err := d.join(request, d.newKey()); err == nil {
			t.Errorf("%+v was admitted", request)
		}
	}

	node, err := d.join(joining.Request{Name: "a"}, d.newKey())
	harness.Check(t, err)
	if _, err := node.CoreV1().Secrets(joining.Namespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a node's look at the tokens gave %v", err)
	}
	if _, err := node.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b"}}, metav1.CreateOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a node's try to be another gave %v", err)
	}
	if shown := fmt.Sprintf("%v %+v %#v %s", d.Token, d.Applicant, d.Token, &d.Token); strings.Contains(shown, strings.Split(d.Token.Reveal(), ".")[1]) {
		t.Errorf("formatting shows the secret: %s", shown)
	}
}

func TestANameHasOneHolder(t *testing.T) {
	d := openDoor(t)
	keys, clients := make([]machineKey, 8), make([]kubernetes.Interface, 8)
	var racing sync.WaitGroup
	for i := range keys {
		keys[i] = d.newKey()
		racing.Go(func() { clients[i], _ = d.join(joining.Request{Name: "a"}, keys[i]) })
	}
	racing.Wait()
	var winners []int
	for i, client := range clients {
		if client != nil {
			winners = append(winners, i)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("the machines %v all became the node", winners)
	}
	holder := clients[winners[0]]
	look := func(client kubernetes.Interface) error {
		_, err := client.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{})
		return err
	}
	_, err := d.join(joining.Request{Name: "a"}, keys[winners[0]])
	harness.Check(t, errors.Join(err, look(holder)))

	harness.Check(t, d.admin.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
	if err := look(holder); !apierrors.IsUnauthorized(err) {
		t.Errorf("a deleted node gets %v", err)
	}
	successor, err := d.join(joining.Request{Name: "a"}, d.newKey())
	harness.Check(t, errors.Join(err, look(successor)))
	if err := look(holder); !apierrors.IsUnauthorized(err) {
		t.Errorf("as its successor, a deleted node gets %v", err)
	}
}

func TestACertificateThatANodeAsksForEndsWithItsNode(t *testing.T) {
	d := openDoor(t)
	node, err := d.join(joining.Request{Name: "a"}, d.newKey())
	harness.Check(t, err)
	key := d.newKey()
	asked, err := cert.MakeCSR(key.Signer, &pkix.Name{CommonName: pki.NodeUserPrefix + "a", Organization: []string{pki.NodesGroup}}, nil, nil)
	harness.Check(t, err)
	name, uid, err := csr.RequestCertificateWithContext(t.Context(), node, asked, "", certificatesv1.KubeAPIServerClientKubeletSignerName, nil, []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth}, key.Signer)
	harness.Check(t, err)
	requests := d.admin.CertificatesV1().CertificateSigningRequests()
	request, err := requests.Get(t.Context(), name, metav1.GetOptions{})
	harness.Check(t, err)
	request.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
	_, err = requests.UpdateApproval(t.Context(), name, request, metav1.UpdateOptions{})
	harness.Check(t, err)

	config := rest.AnonymousClientConfig(d.config)
	config.KeyData = key.pem
	config.CertData, err = csr.WaitForCertificate(t.Context(), d.admin, name, uid)
	harness.Check(t, err)
	renewed := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes()
	_, err = renewed.Get(t.Context(), "a", metav1.GetOptions{})
	harness.Check(t, errors.Join(err, d.admin.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{})))
	if _, err := renewed.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("a deleted node's try to come back gave %v", err)
	}
}

func TestAnExpiredTokenIsDeleted(t *testing.T) {
	d := openDoor(t)
	_, err := d.issuer.Create(t.Context(), joining.Grant{Expires: time.Now().Add(200 * time.Millisecond)})
	harness.Check(t, err)
	harness.Eventually(t, func() error {
		grants, err := d.issuer.List(t.Context())
		if err == nil && (len(grants) != 1 || grants[0].ID != d.Token.ID) {
			err = fmt.Errorf("the grants are %v", grants)
		}
		return err
	})
}

// Pods of an earlier node of that name would be rejected for their selectors otherwise.
func TestANodeHasItsLabelsFromItsCreation(t *testing.T) {
	t.Parallel()
	machines := withSkiff(t, "first", "second")
	line, _, _ := installMaster(t, machines[0], "")
	changes, err := connect(t, machines[0].Run("skiff kubeconfig")).client.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=second"})
	harness.Check(t, err)
	defer changes.Stop()
	machines[1].Run(line)
	contains(t, fmt.Sprint((<-changes.ResultChan()).Object.(*corev1.Node).Labels), corev1.LabelHostname+":second", corev1.LabelOSStable+":linux")
}
