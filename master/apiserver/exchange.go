package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"skiff/internal/tunnel"
	"skiff/master/codec"
	"skiff/master/registry"
)

const (
	slowRequest = 500 * time.Millisecond
	// Past maxWarningBytes a warning is cut and further ones are dropped, since proxies limit headers.
	maxWarningBytes = 4096
)

// stage is a point that a request passes. A slow one logs the time to each.
type stage int

const (
	authorized stage = iota
	decoded
	performed
	stages
)

// exchange is one request and its answer.
type exchange struct {
	w    http.ResponseWriter
	r    *http.Request
	ctx  context.Context // it is the request's, with a deadline added
	info *request.RequestInfo
	user user.Info
	form *registry.Form // nil unless the path names a resource that is served
	wish wish
	code int // zero until the header is sent

	values  url.Values
	started time.Time
	passed  [stages]time.Duration

	warningsMu sync.Mutex
	warnings   []string
}

func (x *exchange) reached(s stage) { x.passed[s] = time.Since(x.started) }

func (x *exchange) query() url.Values {
	if x.values == nil {
		x.values = x.r.URL.Query()
	}
	return x.values
}

func (x *exchange) longRunning() bool {
	switch x.info.Subresource {
	case "log", "exec", "attach", "portforward", "proxy": // of any resource, since aggregated APIs have them too
		return true
	}
	return x.info.Verb == "watch" || x.info.Path == tunnel.Path || x.info.Path == tunnel.ProxiesPath || strings.HasPrefix(x.info.Path, profilesPath)
}

func (x *exchange) logIfSlow() {
	if total := time.Since(x.started); total > slowRequest && x.info != nil && !x.longRunning() {
		slog.Warn("slow request", "method", x.r.Method, "path", x.r.URL.Path, "user", x.user.GetName(), "code", x.code,
			"authorized", x.passed[authorized], "decoded", x.passed[decoded], "performed", x.passed[performed], "answered", total)
	}
}

// AddWarning implements warning.Recorder. Webhooks call it concurrently.
func (x *exchange) AddWarning(agent, text string) {
	if len(text) > maxWarningBytes {
		text = strings.ToValidUTF8(text[:maxWarningBytes], "")
	}
	header, err := utilnet.NewWarningHeader(299, agent, strings.Join(strings.Fields(text), " "))
	x.warningsMu.Lock()
	defer x.warningsMu.Unlock()
	if err == nil && text != "" && !slices.Contains(x.warnings, header) && len(strings.Join(x.warnings, "")) < maxWarningBytes {
		x.warnings = append(x.warnings, header)
	}
}

func (x *exchange) start(code int, contentType string) {
	header := x.w.Header()
	header.Set("Content-Type", contentType)
	x.warningsMu.Lock()
	if len(x.warnings) > 0 {
		header["Warning"] = x.warnings
	}
	x.warningsMu.Unlock()
	x.code = code
	x.w.WriteHeader(code)
}

func (x *exchange) send(code int, contentType string, body []byte) error {
	if len(body) > maxPooledBuffer { // a smaller one fits the connection's buffers
		if err := x.limitWriting(); err != nil {
			return err
		}
	}
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.start(code, contentType)
	_, err := x.w.Write(body)
	return err
}

// limitWriting keeps a client that stops reading from holding its place for ever.
func (x *exchange) limitWriting() error {
	return http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(requestTimeout))
}

// fail answers with a Status, if the answer has not begun.
func (x *exchange) fail(err error) {
	if x.code != 0 {
		slog.Debug("answer cut short", "path", x.r.URL.Path, "error", err)
		return
	}
	status := statusOf(err)
	if status.Code == http.StatusInternalServerError && x.r.Context().Err() == nil {
		slog.Error("request failed", "method", x.r.Method, "path", x.r.URL.Path, "error", err)
	}
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		x.w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	if err := x.encode(int(status.Code), statusKind, status); err != nil {
		slog.Debug("answer cut short", "path", x.r.URL.Path, "error", err)
	}
}

func statusOf(err error) *metav1.Status {
	var known apierrors.APIStatus
	switch {
	case errors.As(err, &known):
	case errors.Is(err, context.DeadlineExceeded):
		known = apierrors.NewTimeoutError("request did not complete within the allotted timeout", 0)
	default:
		return &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: err.Error()}
	}
	status := known.Status()
	if status.Status = metav1.StatusFailure; status.Code == 0 {
		status.Code = http.StatusInternalServerError
	}
	return &status
}

func (x *exchange) body() ([]byte, error) {
	tooLarge := func() error { return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", MaxBodySize)) }
	if x.r.ContentLength > MaxBodySize {
		return nil, tooLarge()
	}
	if x.r.ContentLength == 0 {
		return nil, nil
	}
	// A client that stalls must not keep its place for ever.
	if err := http.NewResponseController(x.w).SetReadDeadline(x.started.Add(requestTimeout)); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(x.r.Body, MaxBodySize+1))
	if err != nil {
		return nil, apierrors.NewBadRequest("read the request: " + err.Error())
	}
	if len(data) > MaxBodySize {
		return nil, tooLarge()
	}
	return data, nil
}

// mediaType is the body's, which has to be one of those accepted. None means the first.
func mediaType[T ~string](x *exchange, accepted ...T) (T, error) {
	given := x.r.Header.Get("Content-Type")
	if given == "" && x.r.Method != http.MethodPatch {
		return accepted[0], nil
	}
	if name, _, err := mime.ParseMediaType(given); err == nil && slices.Contains(accepted, T(name)) {
		return T(name), nil
	}
	return "", refusal(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
		"the body of the request was in an unknown format - accepted media types include: ", accepted)
}

func refusal[T ~string](code int32, reason metav1.StatusReason, lead string, accepted []T) error {
	names := make([]string, len(accepted))
	for i, name := range accepted {
		names[i] = string(name)
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Reason: reason, Message: lead + strings.Join(names, ", ")}}
}

// formats lists what the objects of a form can travel in.
func formats(form *registry.Form) []codec.Format {
	if form != nil && form.IsCustom() {
		return []codec.Format{codec.JSON, codec.YAML}
	}
	return []codec.Format{codec.JSON, codec.YAML, codec.Protobuf}
}
