package apiserver

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
)

// Self is the user of the master's own requests and first objects.
var Self = &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}

// Loopback gives libraries that insist on a client one that never leaves the
// process. It works until ctx ends.
func (s *Server) Loopback(ctx context.Context) *rest.Config {
	const pipeSize = 16 << 10
	listener := bufconn.Listen(pipeSize)
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serveAs(w, r, Self) }),
		ReadHeaderTimeout: time.Minute,
	}
	go func() { slog.Debug("loopback closed", "reason", server.Serve(listener)) }()
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return &rest.Config{Host: "http://loopback", QPS: -1, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
	}}
}
