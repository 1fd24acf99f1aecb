package nodeapi

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"skiff/agent/cri"
	"skiff/agent/logs"
)

func (s *Server) logs(w http.ResponseWriter, r *http.Request) error {
	query, err := parseLogQuery(r.URL.Query())
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}
	options, err := logOptions(query)
	if err != nil {
		return statusError{err, http.StatusUnprocessableEntity}
	}
	pod, runs, err := s.findRuns(r)
	if err != nil {
		return err
	}
	run, err := chooseRun(pod, r.PathValue("container"), runs, query.Previous)
	if err != nil {
		return err
	}
	if query.Follow {
		options.Until = s.Runtime.Exited(run.ID)
	}
	w.Header().Set("Content-Type", "text/plain")
	if err := logs.Read(r.Context(), run.LogPath, options, w, http.NewResponseController(w).Flush); err != nil {
		if r.Context().Err() == nil {
			slog.Warn("send log", "path", run.LogPath, "error", err)
		}
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	}
	return nil
}

func parseLogQuery(values url.Values) (query corev1.PodLogOptions, err error) {
	err = errors.Join(
		parameter(values, "follow", &query.Follow, runtime.Convert_Slice_string_To_bool),
		parameter(values, "previous", &query.Previous, runtime.Convert_Slice_string_To_bool),
		parameter(values, "timestamps", &query.Timestamps, runtime.Convert_Slice_string_To_bool),
		parameter(values, "tailLines", &query.TailLines, runtime.Convert_Slice_string_To_Pointer_int64),
		parameter(values, "limitBytes", &query.LimitBytes, runtime.Convert_Slice_string_To_Pointer_int64),
		parameter(values, "sinceSeconds", &query.SinceSeconds, runtime.Convert_Slice_string_To_Pointer_int64),
		parameter(values, "sinceTime", &query.SinceTime, metav1.Convert_Slice_string_To_Pointer_v1_Time))
	if values.Has("stream") {
		query.Stream = new(values.Get("stream"))
	}
	return query, err
}

func parameter[T any](values url.Values, name string, into *T, convert func(*[]string, *T, conversion.Scope) error) error {
	if given := values[name]; len(given) > 0 {
		if err := convert(&given, into, nil); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func logOptions(query corev1.PodLogOptions) (logs.Options, error) {
	options := logs.Options{TailLines: query.TailLines, LimitBytes: query.LimitBytes, Timestamps: query.Timestamps}
	if ptr.Deref(query.TailLines, 0) < 0 || ptr.Deref(query.LimitBytes, 1) < 1 || ptr.Deref(query.SinceSeconds, 1) < 1 {
		return options, errors.New("tailLines must not be negative, and limitBytes and sinceSeconds must be greater than 0")
	}
	if stream := ptr.Deref(query.Stream, corev1.LogStreamAll); stream != corev1.LogStreamAll {
		options.Stream = strings.ToLower(stream)
	}
	if query.SinceTime != nil {
		options.Since = query.SinceTime.Time
	} else if query.SinceSeconds != nil {
		options.Since = time.Unix(time.Now().Unix()-*query.SinceSeconds, int64(time.Now().Nanosecond()))
	}
	return options, nil
}

// chooseRun picks the run that the pod's status shows as current, or as last.
func chooseRun(pod *corev1.Pod, name string, runs []cri.Container, previous bool) (cri.Container, error) {
	var waiting *corev1.ContainerStateWaiting
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == name {
			waiting = status.State.Waiting
		}
	}
	// Between runs, the last is both the current one and the previous.
	if previous && len(runs) > 0 && (waiting == nil || runs[len(runs)-1].Exit == nil) {
		runs = runs[:len(runs)-1]
	}
	switch {
	case len(runs) > 0:
		return runs[len(runs)-1], nil
	case previous:
		return cri.Container{}, failf(http.StatusBadRequest, "previous terminated container %q in pod %q not found", name, pod.Name)
	case waiting == nil && pod.Status.Phase != corev1.PodPending:
		return cri.Container{}, failf(http.StatusBadRequest, "container %q in pod %q is not available", name, pod.Name)
	}
	reason := ptr.Deref(waiting, corev1.ContainerStateWaiting{Reason: "ContainerCreating"}).Reason
	reason = strings.NewReplacer("ErrImagePull", "image can't be pulled", "ImagePullBackOff", "trying and failing to pull image").Replace(reason)
	return cri.Container{}, failf(http.StatusBadRequest, "container %q in pod %q is waiting to start: %s", name, pod.Name, reason)
}
