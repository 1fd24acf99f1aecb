package reach

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"skiff/internal/dialguard"
	"skiff/internal/ranges"
	"skiff/internal/tunnel"
	"skiff/master/kinds"
	"skiff/master/store"
)

const (
	dialTimeout = 10 * time.Second
	// reconnectWait covers an agent's return after either end has restarted.
	reconnectWait = 3 * time.Second
	kubeletPort   = 10250
)

// guarded checks the address that a name resolved to, since users choose both.
var guarded = &net.Dialer{Timeout: dialTimeout, Control: func(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return CheckTarget(target.Addr())
}}

// CheckTarget refuses loopback, link-local addresses and clouds' metadata.
func CheckTarget(address netip.Addr) error {
	if !address.Unmap().IsGlobalUnicast() || dialguard.Check(address, false) != nil {
		return apierrors.NewBadRequest("address not allowed: " + address.String())
	}
	return nil
}

// HasTunnel reports whether the node is run by Skiff's agent.
func HasTunnel(node *corev1.Node) bool { return node.Annotations[tunnel.NodeAnnotation] == "true" }

// NodeAPI says where a node serves the kubelet's API, and how to get there.
func (n *Network) NodeAPI(name string) (*url.URL, http.RoundTripper, error) {
	node := store.ViewOf(n.store, kinds.Nodes).Get("", name)
	if node == nil {
		return nil, nil, apierrors.NewNotFound(corev1.Resource("nodes"), name)
	}
	if HasTunnel(node) {
		return &url.URL{Scheme: "http", Host: name}, n.tunnelled, nil
	}
	host, err := NodeAddress(node)
	if err != nil {
		return nil, nil, err
	}
	port := int(node.Status.DaemonEndpoints.KubeletEndpoint.Port)
	if port == 0 {
		port = kubeletPort
	}
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(port))}, n.direct, nil
}

// NodeAddress returns the best of the node's addresses.
func NodeAddress(node *corev1.Node) (string, error) {
	for _, wanted := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP, corev1.NodeInternalDNS, corev1.NodeHostName} {
		for _, address := range node.Status.Addresses {
			if address.Type == wanted {
				return address.Address, nil
			}
		}
	}
	return "", apierrors.NewServiceUnavailable(fmt.Sprintf("node %s reports no address", node.Name))
}

func (n *Network) dialTunnel(ctx context.Context, _, address string) (net.Conn, error) {
	node, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	return n.openStream(ctx, node)
}

func (n *Network) openStream(ctx context.Context, node string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, reconnectWait)
	defer cancel()
	for {
		session, opened := n.session(node)
		if session != nil && !session.IsClosed() {
			return session.Open()
		}
		select {
		case <-opened:
		case <-ctx.Done():
			return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the agent of node %s is not connected", node))
		}
	}
}

// Dial connects to an address in the cluster, through the node that has it if there is one.
func (n *Network) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err == nil && CheckTarget(target.Addr()) == nil {
		for _, node := range store.ViewOf(n.store, kinds.Nodes).List("") {
			if HasTunnel(node) && hasAddress(node, target.Addr()) {
				return n.dialThrough(ctx, node.Name, target)
			}
		}
	}
	return guarded.DialContext(ctx, network, address)
}

func hasAddress(node *corev1.Node, address netip.Addr) bool {
	return ranges.PodRangesOf(node).Contains(address) ||
		slices.ContainsFunc(node.Status.Addresses, func(own corev1.NodeAddress) bool { return own.Address == address.String() })
}

func (n *Network) dialThrough(ctx context.Context, node string, target netip.AddrPort) (net.Conn, error) {
	stream, err := n.openStream(ctx, node)
	if err != nil {
		return nil, err
	}
	conn := &bufferedConn{stream, bufio.NewReader(stream)}
	if err := conn.connect(target); err != nil {
		return nil, errors.Join(fmt.Errorf("dial %s through node %s: %w", target, node, err), stream.Close())
	}
	return conn, nil
}

// bufferedConn keeps what arrived together with the answer to CONNECT.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *bufferedConn) connect(target netip.AddrPort) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: target.String()}}
	if err := errors.Join(c.SetDeadline(time.Now().Add(dialTimeout)), request.Write(c)); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.reader, request) // the body is the connection
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		reason, _ := bufio.NewReader(response.Body).ReadString('\n')
		return fmt.Errorf("%s: %s", response.Status, reason)
	}
	return c.SetDeadline(time.Time{})
}
