package pki

import (
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Names that Kubernetes gives to nodes' identities.
const (
	NodeUserPrefix = "system:node:"
	NodesGroup     = "system:nodes"
)

// Identity is who a client certificate says its holder is.
type Identity struct {
	User   string
	Groups []string
}

// Admin is the cluster's first administrator.
func Admin() Identity { return Identity{"skiff-admin", []string{"system:masters"}} }

// Node is the identity of one node's agent.
func Node(name string) Identity { return Identity{NodeUserPrefix + name, []string{NodesGroup}} }

// Kubeconfig issues id a certificate and wraps it in a self-contained
// kubeconfig, whose cluster, user and context all have the given name.
func (a *Authority) Kubeconfig(name, server string, id Identity) (clientcmdapi.Config, error) {
	credential, err := a.IssueClient(id)
	if err != nil {
		return clientcmdapi.Config{}, err
	}
	return credential.Kubeconfig(name, server, a.CertificatePEM()), nil
}

// Kubeconfig wraps the credential, for a server that the authority vouches for.
func (c Credential) Kubeconfig(name, server string, authorityPEM []byte) clientcmdapi.Config {
	config := clientcmdapi.NewConfig()
	config.Clusters[name] = &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: authorityPEM}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: c.Certificate, ClientKeyData: c.Key}
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	config.CurrentContext = name
	return *config
}
