package streams

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// lingerTime is how long a server may stay silent once its client has finished sending.
const lingerTime = 30 * time.Second

// Splice copies both ways until the server has finished, and closes its connection.
func Splice(server net.Conn, from io.Reader, to io.Writer) error {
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
