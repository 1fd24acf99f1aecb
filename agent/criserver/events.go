package criserver

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// eventBacklog is how far a listener may fall behind before it is cut off, and must list again.
const eventBacklog = 1000

// GetContainerEvents implements the RuntimeService.
func (s *Server) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream grpc.ServerStreamingServer[runtimeapi.ContainerEventResponse]) error {
	events := make(chan *runtimeapi.ContainerEventResponse, eventBacklog)
	s.mu.Lock()
	s.listeners[events] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners, events)
	}()
	// The headers tell the client that it will miss nothing from now on.
	for err := stream.SendHeader(nil); ; {
		if err != nil {
			return err
		}
		select {
		case <-stream.Context().Done():
			return nil
		case event, open := <-events:
			if !open {
				return status.Error(codes.ResourceExhausted, "too many events went unread")
			}
			err = stream.Send(event)
		}
	}
}

// announce tells of a change to a container, or to the sandbox if the ID is its own.
func (s *Server) announce(box *sandbox, id string, kind runtimeapi.ContainerEventType) {
	event := &runtimeapi.ContainerEventResponse{
		ContainerId: id, ContainerEventType: kind, CreatedAt: time.Now().UnixNano(),
		PodSandboxStatus: s.sandboxStatus(box), ContainersStatuses: s.statusesIn(box),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for listener := range s.listeners {
		select {
		case listener <- event:
		default:
			delete(s.listeners, listener)
			close(listener)
		}
	}
}

func (s *Server) announceExits(sandboxID string) {
	for _, c := range s.chooseContainers("", sandboxID, nil) {
		exited := s.runOf(c).Exit != nil
		s.mu.Lock()
		news := exited && !c.exitAnnounced
		c.exitAnnounced = c.exitAnnounced || exited
		s.mu.Unlock()
		if news {
			s.announce(c.box, c.id, runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
		}
	}
}
