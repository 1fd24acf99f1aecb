package nodeapi

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"skiff/agent/streams"
)

const idleTimeout = 4 * time.Hour

func (s *Server) streamTarget(r *http.Request) (id string, options *remotecommand.Options, err error) {
	_, runs, err := s.findRuns(r)
	if err != nil {
		return "", nil, err
	}
	if len(runs) == 0 || runs[len(runs)-1].Exit != nil {
		return "", nil, fmt.Errorf("container not found (%q)", r.PathValue("container"))
	}
	if options, err = remotecommand.NewOptions(r); err != nil {
		return "", nil, statusError{err, http.StatusBadRequest}
	}
	return runs[len(runs)-1].ID, options, nil
}

func (s *Server) exec(w http.ResponseWriter, r *http.Request) error {
	id, options, err := s.streamTarget(r)
	if err != nil {
		return err
	}
	command := r.URL.Query()["command"]
	if len(command) == 0 {
		return failf(http.StatusBadRequest, "you must specify a command")
	}
	remotecommand.ServeExec(w, r, streams.Pods{Runtime: s.Runtime}, "", "", id, command, options, idleTimeout, remotecommand.DefaultStreamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	return nil
}

func (s *Server) attach(w http.ResponseWriter, r *http.Request) error {
	id, options, err := s.streamTarget(r)
	if err == nil {
		remotecommand.ServeAttach(w, r, streams.Pods{Runtime: s.Runtime}, "", "", id, options, idleTimeout, remotecommand.DefaultStreamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	}
	return err
}

func (s *Server) portForward(w http.ResponseWriter, r *http.Request) error {
	pod, _, err := s.findPod(r)
	if err != nil {
		return err
	}
	options, err := portforward.NewV4Options(r)
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}
	portforward.ServePortForward(w, r, streams.Pods{Runtime: s.Runtime}, pod.Name, string(pod.UID), options, idleTimeout, remotecommand.DefaultStreamCreationTimeout, portforward.SupportedProtocols)
	return nil
}
