// Package reach connects the master to nodes, pods and Services.
//
// Start at [Network.NodeAPI] and [Network.Dial]. A Skiff node is reached through
// the tunnel that its agent keeps open, and any other node at its address.
package reach

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"skiff/internal/tunnel"
	"skiff/master/store"
)

const idleTimeout = 30 * time.Second

// Network is the master's way out.
type Network struct {
	store *store.Store
	// tunnelled speaks plain HTTP to the node that a URL's host names.
	tunnelled, direct *http.Transport
	// Pods carries the API's proxy requests. Like upstream, it checks no certificate.
	Pods *http.Transport

	mu       sync.Mutex
	sessions map[string]*tunnel.Session
	proxies  map[string]*proxyProgress
	opened   chan struct{} // closed and replaced when a tunnel opens
	onChange func(node string, silent bool)
}

// New presents the certificate to kubelets.
func New(s *store.Store, certificate tls.Certificate) *Network {
	n := &Network{store: s, sessions: map[string]*tunnel.Session{}, proxies: map[string]*proxyProgress{}, opened: make(chan struct{}), onChange: func(string, bool) {}}
	n.tunnelled = &http.Transport{DialContext: n.dialTunnel, IdleConnTimeout: idleTimeout, DisableCompression: true}
	// a kubelet's certificate is self-signed unless its operator arranges otherwise
	n.direct = &http.Transport{DialContext: guarded.DialContext, IdleConnTimeout: idleTimeout, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{certificate}}}
	// pods have no certificates of the cluster's
	n.Pods = &http.Transport{DialContext: n.Dial, IdleConnTimeout: idleTimeout, DisableCompression: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	return n
}

// OnChange sets the one function that hears of tunnels opening and closing. It must not block.
func (n *Network) OnChange(handle func(node string, silent bool)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.onChange = handle
}

// Connected reports whether the node's tunnel is open.
func (n *Network) Connected(node string) bool {
	session, _ := n.session(node)
	return session != nil
}

func (n *Network) session(node string) (*tunnel.Session, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sessions[node], n.opened
}

// ServeTunnel holds a node's tunnel until it closes or the request ends.
func (n *Network) ServeTunnel(w http.ResponseWriter, r *http.Request, node string) error {
	session, err := tunnel.Accept(w)
	if err != nil {
		return fmt.Errorf("accept the tunnel of node %s: %w", node, err)
	}
	n.mu.Lock()
	replaced := n.sessions[node]
	n.sessions[node], n.proxies[node] = session, &proxyProgress{}
	close(n.opened)
	n.opened = make(chan struct{})
	n.onChange(node, false)
	n.mu.Unlock()
	if replaced != nil {
		err = replaced.Close()
	}
	silent := false
	select {
	case <-session.CloseChan():
		silent = tunnel.FellSilent(session)
	case <-r.Context().Done():
	}
	n.mu.Lock()
	if n.sessions[node] == session {
		delete(n.sessions, node)
		delete(n.proxies, node)
		n.onChange(node, silent)
	}
	n.mu.Unlock()
	if err = errors.Join(err, session.Close()); errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
