//go:build e2e

package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/jsonpath"

	"skiff/test/harness"
)

// Media types of patches.
const (
	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	jsonPatch      = "application/json-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

// client sends bodies as YAML, of which JSON is a part, unless it is told otherwise.
type client struct {
	t      *testing.T
	config *rest.Config
	http   *http.Client
}

func newClient(t *testing.T, config *rest.Config) *client {
	config.QPS, config.UserAgent = -1, "tester"
	httpClient, err := rest.HTTPClientFor(config)
	harness.Check(t, err)
	return &client{t, config, httpClient}
}

// reply is an answer. Its methods that check something return it, for the next check.
type reply struct {
	t      *testing.T
	asked  string
	code   int
	header http.Header
	body   string
}

// open takes headers as names and values in turn.
func (c *client) open(method, path, body string, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.config.Host+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/yaml")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return c.http.Do(request)
}

func (c *client) send(method, path, body string, headers ...string) reply {
	answer := reply{t: c.t, asked: method + " " + path}
	response, err := c.open(method, path, body, headers...)
	if err != nil {
		answer.body = err.Error()
		return answer
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if answer.body = string(text); err == nil {
		answer.code, answer.header = response.StatusCode, response.Header
	}
	return answer
}

func (c *client) get(path string, headers ...string) reply {
	return c.send(http.MethodGet, path, "", headers...)
}

func (c *client) post(path, body string, headers ...string) reply {
	return c.send(http.MethodPost, path, body, headers...)
}

func (c *client) put(path, body string) reply { return c.send(http.MethodPut, path, body) }

func (c *client) patchAs(mediaType, path, body string) reply {
	return c.send(http.MethodPatch, path, body, "Content-Type", mediaType)
}

func (c *client) create(path, body string) reply {
	c.t.Helper()
	return c.post(path, body).is(http.StatusCreated)
}

func (c *client) patch(path, body string) reply {
	c.t.Helper()
	return c.patchAs(mergePatch, path, body).is(http.StatusOK)
}

func (c *client) remove(path string) reply {
	c.t.Helper()
	return c.send(http.MethodDelete, path, "").is(http.StatusOK)
}

// await returns once a JSONPath into what the path serves has the value.
func (c *client) await(path, field, want string) (last reply) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		if last = c.get(path); last.at(field) != want {
			return fmt.Errorf("%s of %s is %q, not %q: %.1000s", field, path, last.at(field), want, last.body)
		}
		return nil
	})
	return last
}

func (c *client) awaitGone(path string) {
	c.t.Helper()
	c.await(path, "code", "404")
}

// awaitCount returns the names in a list, once there are so many.
func (c *client) awaitCount(path string, count int) (names []string) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		if names = c.get(path).names(); len(names) != count {
			return fmt.Errorf("%s has %v, not %d items", path, names, count)
		}
		return nil
	})
	return names
}

// awaitAnswer repeats a request until its answer has the code and the text.
func (c *client) awaitAnswer(code int, text string, request func() reply) (last reply) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		if last = request(); last.code != code || !strings.Contains(last.body, text) {
			return fmt.Errorf("%s: want %d with %q, got %d: %.1000s", last.asked, code, text, last.code, last.body)
		}
		return nil
	})
	return last
}

func (r reply) is(code int, parts ...string) reply {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("%s: got %d, want %d: %.2000s", r.asked, r.code, code, r.body)
	}
	contains(r.t, r.body, parts...)
	return r
}

// has takes JSONPaths and their values in turn.
func (r reply) has(pairs ...string) reply {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := r.at(pairs[i]); got != pairs[i+1] {
			r.t.Fatalf("%s: %s is %q, want %q: %.2000s", r.asked, pairs[i], got, pairs[i+1], r.body)
		}
	}
	return r
}

func (r reply) at(field string) string {
	r.t.Helper()
	var content any
	path := jsonpath.New("").AllowMissingKeys(true)
	harness.Check(r.t, path.Parse("{."+field+"}"))
	var text bytes.Buffer
	if json.Unmarshal([]byte(r.body), &content) != nil || path.Execute(&text, content) != nil {
		return "(unreadable)"
	}
	return text.String()
}

func (r reply) names() []string { return strings.Fields(r.at("items[*].metadata.name")) }

func (r reply) version() string { return r.at("metadata.resourceVersion") }

func (r reply) warnings() string { return strings.Join(r.header.Values("Warning"), "\n") }

// watcher reads a watch one event at a time.
type watcher struct {
	t      *testing.T
	events *json.Decoder
}

func (c *client) watch(path string, headers ...string) watcher {
	c.t.Helper()
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	response, err := c.open(http.MethodGet, path+separator+"watch=true&timeoutSeconds=90", "", headers...)
	harness.Check(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	equal(c.t, response.StatusCode, http.StatusOK)
	return watcher{c.t, json.NewDecoder(response.Body)}
}

func (w watcher) next() reply {
	w.t.Helper()
	var event json.RawMessage
	harness.Check(w.t, w.events.Decode(&event))
	return reply{t: w.t, asked: "watch", body: string(event)}
}

// sees takes events such as "ADDED name".
func (w watcher) sees(events ...string) (last reply) {
	w.t.Helper()
	for _, event := range events {
		change, name, _ := strings.Cut(event, " ")
		last = w.next().has("type", change, "object.metadata.name", name)
	}
	return last
}

func named(name string) string { return "metadata: {name: " + name + "}\n" }

func labelled(name, labels string) string {
	return "metadata: {name: " + name + ", labels: {" + labels + "}}\n"
}

// podSpec takes further fields of the pod's spec, and of its container.
func podSpec(spec, container string) string {
	return "spec: {containers: [{name: main, image: example.com/a:1, " + container + "}], " + spec + "}\n"
}

func podTemplate(app string) string {
	return "template: {metadata: {labels: {app: " + app + "}}, " + strings.TrimSpace(podSpec("", "")) + "}"
}

// workload is a Deployment or a ReplicaSet.
func workload(name string, replicas int, more string) string {
	return named(name) + fmt.Sprintf("spec: {replicas: %d, selector: {matchLabels: {app: %s}}, %s, %s}", replicas, name, podTemplate(name), more)
}

func replicationController(name string, replicas int) string {
	return named(name) + fmt.Sprintf("spec: {replicas: %d, %s}", replicas, podTemplate(name))
}
