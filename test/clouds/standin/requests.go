package standin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Call is a request, as an interceptor sees it.
type Call struct {
	// Method is as in "compute.instances.insert", and Path as in "zones/Z/instances".
	Method, Path string
	// Caller is the address of an account.
	Caller string
}

// Fault is what goes wrong with a call.
type Fault string

// The faults. The first four come before the call has had any effect.
const (
	None        Fault = ""
	Unavailable Fault = "unavailable"
	RateLimited Fault = "rate-limited"
	Forbidden   Fault = "forbidden"
	// Misrouted is a 404 that is not Google's, as from a proxy.
	Misrouted Fault = "misrouted"
	// FailedOperation answers 200, and then the operation fails. Other calls succeed.
	FailedOperation Fault = "failed-operation"
	// LostResponse carries out the call, and drops the connection.
	LostResponse Fault = "lost-response"
)

// refusal is an error of Google's.
type refusal struct {
	status int
	// reason is in camel case for Compute, and in capitals for the other services and in operations.
	reason, message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, reason, format string, args ...any) error {
	return &refusal{status, reason, fmt.Sprintf(format, args...)}
}

func invalid(field, value, why string) error {
	return refuse(http.StatusBadRequest, "invalid", "Invalid value for field 'resource.%s': '%s'. %s", field, value, why)
}

func notFound(path string) error {
	return refuse(http.StatusNotFound, "notFound", "The resource 'projects/%s/%s' was not found", Project, path)
}

func notReady(path string) error {
	return refuse(http.StatusBadRequest, "resourceNotReady", "The resource 'projects/%s/%s' is not ready", Project, path)
}

// request is a call that fits its discovery document.
type request struct {
	Call
	// collection and verb are the last two parts of the Method.
	collection, verb string
	query            url.Values
	body             json.RawMessage
	fault            Fault
}

// has tells a field that was sent from one that was left out.
func (r *request) has(field string) bool {
	return (*decode[map[string]json.RawMessage](r.body))[field] != nil
}

// scope is "global", "regions/R" or "zones/Z".
func scope(path string) string {
	if parts := strings.Split(path, "/"); parts[0] != "global" && len(parts) > 1 {
		return parts[0] + "/" + parts[1]
	}
	return "global"
}

// ServeHTTP answers all three services. An error that is no refusal of Google's fails the test.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	var answer json.RawMessage
	call, err := read(r, body)
	if err == nil {
		answer, err = c.answer(call)
	}
	refused, ok := errors.AsType[*refusal](err)
	if err != nil && !ok {
		c.complain("%s %s: %v", r.Method, r.URL, err)
		refused = &refusal{http.StatusBadRequest, "badRequest", err.Error()}
	}
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	switch {
	case call != nil && call.fault == LostResponse:
		// After the header, so that no transport repeats the request by itself.
		w.Header().Set("Content-Length", "2")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	case call != nil && call.fault == Misrouted:
		http.NotFound(w, r)
	case refused == nil:
		_, _ = w.Write(answer)
	case refused.reason == strings.ToUpper(refused.reason):
		w.WriteHeader(refused.status)
		fmt.Fprintf(w, `{"error": {"code": %d, "message": %s, "status": %q}}`, refused.status, encode(refused.message), refused.reason)
	default:
		w.WriteHeader(refused.status)
		fmt.Fprintf(w, `{"error": {"code": %d, "message": %s, "errors": [{"message": %[2]s, "domain": "global", "reason": %q}]}}`, refused.status, encode(refused.message), refused.reason)
	}
}

func (c *Cloud) complain(format string, args ...any) {
	if !c.closed() {
		c.t.Errorf("the stand-in: "+format, args...)
	}
}

func read(r *http.Request, body []byte) (*request, error) {
	m := findMethod(r)
	if m == nil {
		return nil, errors.New("there is no such method")
	}
	granted, ok := authenticate(r)
	if !ok {
		return nil, errors.New("it has no valid token")
	}
	if !slices.ContainsFunc(granted.scopes, func(scope string) bool { return slices.Contains(m.Scopes, scope) }) {
		return nil, fmt.Errorf("its token has the scopes %v, and needs one of %v", granted.scopes, m.Scopes)
	}
	if err := m.check(r, body); err != nil {
		return nil, err
	}
	_, path, _ := strings.Cut(r.URL.Path, "/projects/")
	path, ours := strings.CutPrefix(path, Project)
	if !ours || path != "" && path[0] != '/' && path[0] != ':' {
		return nil, refuse(http.StatusForbidden, "forbidden", "Permission denied on the project of %s", r.URL.Path)
	}
	parts := strings.Split(m.ID, ".")
	return &request{
		Call:       Call{Method: m.ID, Path: strings.TrimPrefix(path, "/"), Caller: granted.email},
		collection: parts[len(parts)-2], verb: parts[len(parts)-1], query: r.URL.Query(), body: body,
	}, nil
}

func (c *Cloud) answer(r *request) (json.RawMessage, error) {
	c.mu.Lock()
	intercept := c.intercept
	c.mu.Unlock()
	if intercept != nil {
		r.fault = intercept(r.Call)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case r.fault == Unavailable || r.fault == Misrouted || c.closed():
		return nil, refuse(http.StatusServiceUnavailable, "backendError", "The service is currently unavailable.")
	case r.fault == RateLimited:
		return nil, refuse(http.StatusTooManyRequests, "rateLimitExceeded", "Rate Limit Exceeded")
	case r.fault == Forbidden:
		return nil, refuse(http.StatusForbidden, "forbidden", "The request is prohibited by the organization's policy.")
	}
	if err := c.authorize(r, permissionsFor(r)...); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(r.Method, "compute.") {
		return c.access.answer(r)
	}
	if place := scope(r.Path); !slices.Contains(scopes, place) && r.verb != "aggregatedList" {
		return nil, refuse(http.StatusBadRequest, "invalid", "Invalid value for field '%s': unknown zone or region.", place)
	}
	if strings.HasSuffix(r.collection, "Operations") {
		return c.answerForOperation(r)
	}
	if earlier, err := c.repeated(r); earlier != nil || err != nil {
		return earlier, err
	}
	if each := c.collections[r.collection]; each != nil {
		return each.answer(r)
	}
	return nil, errNotSimulated
}

var errNotSimulated = errors.New("that is not simulated")

var scopes = []string{
	"global", "regions/us-central1", "zones/us-central1-a", "zones/us-central1-b", "zones/us-central1-c", "zones/us-central1-f",
	"regions/europe-west1", "zones/europe-west1-b", "zones/europe-west1-c", "zones/europe-west1-d",
}

// regionOf takes the path of something regional or zonal.
func regionOf(path string) string {
	if zone, ok := strings.CutPrefix(scope(path), "zones/"); ok {
		return "regions/" + zone[:max(0, strings.LastIndex(zone, "-"))]
	}
	return scope(path)
}

// linkRoot starts each link that Google gives out, whichever endpoint was asked.
const linkRoot = "https://www.googleapis.com/compute/v1/projects/" + Project + "/"

// pathOf takes a full or a partial URL.
func pathOf(reference string) string {
	return whole(`(?s)(?:(?:https://(?:www|compute)\.googleapis\.com/compute/v1/)?projects/` + Project + `/)?(.*)`).FindStringSubmatch(reference)[1]
}
