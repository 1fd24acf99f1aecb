// Package tunnel is the connection that each agent keeps open to each master.
//
// The agent dials, so it works from behind NAT. The master then opens streams
// back over it, each a plain HTTP connection to the agent's node API; the TLS
// around them has already proved who both ends are. The connection is also the
// node's heartbeat: either end drops it when the other falls silent.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hashicorp/yamux"
	"k8s.io/client-go/rest"
)

const (
	// Path is where a master accepts tunnels.
	Path = "/skiff/v1/tunnel"
	// ImagesPath is the agent's image store: POST loads an archive, GET lists.
	ImagesPath = "/skiff/v1/images"
	// ProxiesPath answers once Service rules are current. On an agent those are its own, as
	// of the revision in the query. On a master they are all connected nodes', as of now.
	ProxiesPath = "/skiff/v1/proxies"
	// NodeAnnotation, set to "true" on a Node, says that its agent keeps a
	// tunnel, so it is judged and reached by that and not by Lease and address.
	NodeAnnotation = "skiff.io/tunnel"

	protocol     = "skiff-tunnel.v1"
	pingInterval = 3 * time.Second
	// Silence is how long a ping may go unanswered before the tunnel closes.
	Silence = 5 * time.Second
)

// Session is an open tunnel: a net.Listener to the agent, Open to the master.
type Session = yamux.Session

// Image is one entry in the answers from ImagesPath.
type Image struct {
	ID    string   `json:"id"`
	Names []string `json:"names"`
	Size  int64    `json:"size"`
}

// Dial opens a tunnel to the master that config describes. The context bounds
// the dialling only.
func Dial(ctx context.Context, config *rest.Config) (*Session, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+Path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", protocol)
	transport := &http.Transport{TLSClientConfig: tlsConfig, Proxy: config.Proxy}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("open tunnel: %w", err)
	}
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if !upgraded || response.StatusCode != http.StatusSwitchingProtocols {
		defer transport.CloseIdleConnections()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return nil, errors.Join(fmt.Errorf("open tunnel: %s: %s", response.Status, reason), response.Body.Close())
	}
	return yamux.Server(conn, sessionConfig())
}

// Requested reports whether r asks for a tunnel that Accept can give.
func Requested(r *http.Request) bool { return r.ProtoMajor == 1 && r.Header.Get("Upgrade") == protocol }

// Accept takes over the connection of a request made by Dial.
func Accept(w http.ResponseWriter) (*Session, error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	if err := upgrade(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return yamux.Client(conn, sessionConfig())
}

// FellSilent waits for a master's session to end, and reports whether a ping went
// unanswered. If not, one end hung up, as when the agent's process exits.
func FellSilent(session *Session) bool {
	<-session.CloseChan()
	_, cause := session.AcceptStream()
	return errors.Is(cause, yamux.ErrKeepAliveTimeout)
}

func upgrade(conn net.Conn) error {
	_, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n")
	return err
}

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval = pingInterval
	config.ConnectionWriteTimeout = Silence
	config.MaxStreamWindowSize = 1 << 20
	config.StreamCloseTimeout = 0 // an exec may close its input and run on
	config.LogOutput = io.Discard
	return config
}
