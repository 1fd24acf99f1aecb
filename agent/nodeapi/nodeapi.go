// Package nodeapi serves the kubelet's HTTP API: logs, exec, attach,
// port-forward and statistics, and Skiff's own image store and CONNECT.
//
// [Server.Serve] checks no credentials, because it listens on the tunnel, whose
// other end is a master that has authorized each request. [Server.ServeTools]
// listens on the node's network. It checks each caller, and only reads.
package nodeapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/cri"
	"skiff/agent/images"
	"skiff/agent/network"
	"skiff/agent/pods"
	"skiff/internal/tunnel"
)

// Server is the node API.
type Server struct {
	NodeName string
	// DataDir is on the disk whose use is reported.
	DataDir string
	Pods    *pods.Manager
	Network *network.Network
	Runtime cri.Runtime
	Images  *images.Store
	// Metrics are those of the agent's other parts.
	Metrics prometheus.Gatherer

	rates rates
	walks walks
}

type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { explain(w, h(w, r)) }

// report is a part of the API that only reads.
type report struct {
	handler
	// subresources of the Node, any one of which gives the right to it.
	subresources []string
}

// reports are by path.
func (s *Server) reports() map[string]report {
	metrics, podList := []string{"metrics"}, report{s.listPods, []string{"pods", "proxy"}}
	return map[string]report{
		"/healthz":           {func(w http.ResponseWriter, _ *http.Request) error { return write(w, "ok") }, []string{"healthz", "proxy"}},
		"/pods":              podList,
		"/pods/{$}":          podList,
		"/stats/summary":     {s.summary, []string{"stats"}},
		"/stats/summary/{$}": {s.summary, []string{"stats"}},
		"/metrics":           {s.ownMetrics, metrics},
		"/metrics/probes":    {s.probeMetrics, metrics},
		"/metrics/resource":  {s.resourceMetrics, metrics},
		"/metrics/cadvisor":  {s.containerMetrics, metrics},

		"/containerLogs/{namespace}/{pod}/{container}": {s.logs, []string{"proxy"}},
	}
}

// Serve answers a master's requests until the tunnel fails.
func (s *Server) Serve(listener net.Listener) error {
	mux := http.NewServeMux()
	for path, report := range s.reports() {
		mux.Handle("GET "+path, report)
	}
	for pattern, handler := range map[string]handler{
		"/exec/{namespace}/{pod}/{container}":   s.exec,
		"/attach/{namespace}/{pod}/{container}": s.attach,
		"/portForward/{namespace}/{pod}":        s.portForward,
		"GET " + tunnel.ProxiesPath:             s.awaitProxy,
		"GET " + tunnel.ImagesPath:              s.listImages,
		"POST " + tunnel.ImagesPath:             s.loadImages,
	} {
		mux.Handle(pattern, handler)
	}
	server := &http.Server{
		ReadHeaderTimeout: time.Minute,
		ConnContext:       func(_ context.Context, conn net.Conn) context.Context { return conn.(*watchedConn).ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodConnect {
				explain(w, connect(w, r))
			} else {
				mux.ServeHTTP(w, r)
			}
		}),
	}
	return server.Serve(watchedListener{listener})
}

// watchedConn has a context that ends with it. A request's own goes on once
// its connection has been taken over for streams.
type watchedConn struct {
	net.Conn
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if failure, known := errors.AsType[net.Error](err); err != nil && (!known || !failure.Timeout()) {
		c.cancel()
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}

type watchedListener struct{ net.Listener }

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		// A tunnel that has timed out is over, but net/http would take that for a passing fault.
		return nil, errors.New(err.Error())
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &watchedConn{conn, ctx, cancel}, nil
}

// statusError is an error with the HTTP status that it is answered with.
type statusError struct {
	error
	status int
}

func failf(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

func explain(w http.ResponseWriter, err error) {
	if err != nil {
		failure := statusError{status: http.StatusInternalServerError}
		errors.As(err, &failure)
		http.Error(w, err.Error(), failure.status)
	}
}

func write(w http.ResponseWriter, text string) error {
	_, err := io.WriteString(w, text)
	return err
}

func writeJSON[T any](w http.ResponseWriter, value T) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value)
}

func (s *Server) findPod(r *http.Request) (*corev1.Pod, cri.Pod, error) {
	pod, held, found := s.Pods.Find(r.PathValue("namespace"), r.PathValue("pod"))
	if !found {
		return nil, held, failf(http.StatusNotFound, "pod %q does not exist", r.PathValue("pod"))
	}
	return pod, held, nil
}

// findRuns returns the runs of the container that a request names, oldest first.
func (s *Server) findRuns(r *http.Request) (*corev1.Pod, []cri.Container, error) {
	pod, held, err := s.findPod(r)
	return pod, slices.DeleteFunc(held.Containers, func(run cri.Container) bool { return run.Name != r.PathValue("container") }), err
}

func (s *Server) listPods(w http.ResponseWriter, _ *http.Request) error {
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{}}
	for _, pod := range s.Pods.List() {
		list.Items = append(list.Items, *pod.DeepCopy())
	}
	return writeJSON(w, list)
}

func (s *Server) awaitProxy(_ http.ResponseWriter, r *http.Request) error {
	revision, err := strconv.ParseUint(r.URL.Query().Get("revision"), 10, 64)
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}
	return s.Network.AwaitRevision(r.Context(), revision)
}

func (s *Server) listImages(w http.ResponseWriter, _ *http.Request) error {
	return writeImages(w, s.Images.List())
}

func (s *Server) loadImages(w http.ResponseWriter, r *http.Request) error {
	loaded, err := s.Images.Load(r.Body)
	if err != nil {
		// A sender that is cut off hears of a broken connection, and not of the cause.
		_, _ = io.Copy(io.Discard, r.Body)
		return statusError{err, http.StatusBadRequest}
	}
	return writeImages(w, loaded)
}

func writeImages(w http.ResponseWriter, all []images.Image) error {
	listed := []tunnel.Image{}
	for _, image := range all {
		listed = append(listed, tunnel.Image{ID: image.ID, Names: image.Names, Size: image.Size})
	}
	return writeJSON(w, listed)
}
