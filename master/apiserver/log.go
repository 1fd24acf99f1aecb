package apiserver

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/flushwriter"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	"k8s.io/utils/ptr"
)

const maxRefusalSize = 64 << 10

func (s *Server) serveLog(x *exchange, pod *corev1.Pod) error {
	query, err := x.logQuery(pod.Name)
	if err != nil {
		return err
	}
	container, err := chooseContainer(pod, x.query().Get("container"))
	if err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		x.start(http.StatusNoContent, plainText)
		return nil
	}
	location, transport, err := s.onNode(pod, query, "containerLogs", container)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(x.ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalSize))
		failure := apierrors.NewGenericServerResponse(response.StatusCode, "", corev1.Resource("pods/log"), pod.Name, "", 0, false)
		failure.ErrStatus.Message = strings.TrimSpace(string(reason))
		return failure
	}
	if wsstream.IsWebSocketRequest(x.r) {
		x.code = http.StatusSwitchingProtocols
		// The library drops bytes that come together with the end, and a buffer keeps the two apart.
		return wsstream.NewReader(bufio.NewReader(response.Body), true, wsstream.NewDefaultReaderProtocols()).Copy(x.w, x.r)
	}
	x.start(http.StatusOK, "text/plain")
	if err := http.NewResponseController(x.w).Flush(); err != nil {
		return err
	}
	_, err = io.Copy(flushwriter.Wrap(x.w), response.Body)
	return err
}

// logQuery checks the request's options, and returns them for the node.
func (x *exchange) logQuery(pod string) (url.Values, error) {
	given, query := x.query(), url.Values{}
	for _, name := range []string{"follow", "previous", "timestamps"} {
		if ptr.Deref(x.flag(name), false) {
			query.Set(name, "true")
		}
	}
	var faults field.ErrorList
	for name, least := range map[string]int64{"tailLines": 0, "limitBytes": 1, "sinceSeconds": 1} {
		if !given.Has(name) {
			continue
		}
		value, err := strconv.ParseInt(given.Get(name), 10, 64)
		if err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("%s: %v", name, err))
		}
		if query.Set(name, given.Get(name)); value < least {
			faults = append(faults, field.Invalid(field.NewPath(name), value, fmt.Sprintf("must be greater than or equal to %d", least)))
		}
	}
	if since := given.Get("sinceTime"); since != "" {
		if _, err := time.Parse(time.RFC3339, since); err != nil {
			return nil, apierrors.NewBadRequest("sinceTime: " + err.Error())
		}
		if query.Set("sinceTime", since); given.Has("sinceSeconds") {
			faults = append(faults, field.Forbidden(field.NewPath(""), "at most one of `sinceTime` or `sinceSeconds` may be specified"))
		}
	}
	if len(faults) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, pod, faults)
	}
	return query, nil
}
