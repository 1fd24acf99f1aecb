package apiserver

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
)

// hangupWriter ends a request's context when the connection that was taken over
// from it closes, which net/http no longer watches for.
type hangupWriter struct {
	http.ResponseWriter
	hangUp context.CancelFunc
}

func (w hangupWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		buffered.Reader = bufio.NewReader(hangupReader{buffered.Reader, w.hangUp})
	}
	return conn, buffered, err
}

type hangupReader struct {
	io.Reader
	hangUp context.CancelFunc
}

func (r hangupReader) Read(p []byte) (int, error) {
	count, err := r.Reader.Read(p)
	if err != nil {
		r.hangUp()
	}
	return count, err
}
