package nodeapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"skiff/agent/dialguard"
)

const dialTimeout = 30 * time.Second

// connect lets a master reach a pod or a Service.
func connect(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), dialTimeout)
	defer cancel()
	target, err := dialguard.Dialer(false).DialContext(ctx, "tcp", r.Host)
	if err != nil {
		return statusError{err, http.StatusBadGateway}
	}
	master, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return errors.Join(err, target.Close())
	}
	defer func() { _ = master.Close() }()
	if _, err := io.WriteString(master, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		_ = target.Close() // there is nobody to tell
		return nil
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())                      // cannot fail
	_ = splice(target, io.MultiReader(bytes.NewReader(early), master), master) // the master sees the connection end
	return nil
}

// lingerTime is how long a server may stay silent once its client has finished sending.
const lingerTime = 30 * time.Second

// splice copies both ways until the server has finished, and closes its connection.
func splice(server net.Conn, from io.Reader, to io.Writer) error {
	defer func() { _ = server.Close() }()
	go func() {
		// After a failure here, reading from the server fails or ends too.
		_, _ = io.Copy(server, from)
		_ = server.(*net.TCPConn).CloseWrite()
		_ = server.SetReadDeadline(time.Now().Add(lingerTime))
	}()
	for {
		copied, err := io.Copy(to, server)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if copied == 0 {
			return nil
		}
		if err := server.SetReadDeadline(time.Now().Add(lingerTime)); err != nil {
			return err
		}
	}
}
