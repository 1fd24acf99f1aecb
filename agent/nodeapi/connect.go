package nodeapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"skiff/agent/streams"
	"skiff/internal/dialguard"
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
	early, _ := buffered.Peek(buffered.Reader.Buffered())                              // cannot fail
	_ = streams.Splice(target, io.MultiReader(bytes.NewReader(early), master), master) // the master sees the connection end
	return nil
}
