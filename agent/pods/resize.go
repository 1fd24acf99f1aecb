package pods

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/kubectl/pkg/util/qos"

	"skiff/agent/cgroups"
	"skiff/agent/translate"
)

// resize gives running containers the resources that have been granted.
func (w *worker) resize(s *state, changed []member) {
	// No container may have more than its pod, so the pod's limits are lifted meanwhile.
	err := cgroups.LiftLimits(translate.Cgroup(s.pod))
	for _, m := range changed {
		err = errors.Join(err, w.resizeContainer(s, m))
	}
	if err == nil {
		err = w.Cgroups.AddPod(w.uid, qos.GetPodQOS(s.pod), translate.PodLimits(s.pod))
	}
	if err != nil {
		w.block(resizing, obstacle{message: err.Error()}, time.Second, time.Minute)
		w.warn("", "ResizeError", "Pod resize error: %v", err)
		return
	}
	w.unblock(resizing)
	w.note("", "ResizeCompleted", "Pod resize completed")
	w.RoomFreed()
}

func (w *worker) resizeContainer(s *state, m member) error {
	id := s.latest(m).ID
	resources := translate.Resources(s.pod, m.Container, w.Capacity.Memory().Value())
	if limit := resources.MemoryLimitInBytes; limit > 0 {
		usage, err := cgroups.Measure(s.latest(m).Cgroup)
		if err != nil {
			return err
		}
		if usage.WorkingSetBytes >= limit {
			return fmt.Errorf("cannot decrease the memory limit of container %s to %d bytes, which is less than it uses", m.Name, limit)
		}
	}
	return w.runtime.UpdateContainer(w.alive, id, resources, map[string]string{resourcesAnnotation: encode(m.Resources)})
}
