package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/net/http2"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// crashed stands in for the status code of a request that a server dropped.
const crashed = 599

const asTable = "application/json;as=Table;v=v1;g=meta.k8s.io"

// object is decoded JSON.
type object = map[string]any

type server struct {
	host   string
	client *http.Client
}

func connect(kubeconfig string) (*server, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", kubeconfig, err)
	}
	config.UserAgent, config.Timeout, config.DisableCompression = "differential", 2*time.Minute, true
	client, err := rest.HTTPClientFor(config)
	return &server{config.Host, client}, err
}

type request struct {
	method, path, accept string
	body                 object
}

type answer struct {
	code     int
	body     object
	warnings []string
}

func (a answer) ok() bool { return a.code < 300 }

// send fails only when there is no answer. A refusal is an answer.
func (s *server) send(ctx context.Context, r request) (answer, error) {
	var body []byte
	if r.body != nil {
		body, _ = json.Marshal(r.body) // it was decoded from JSON
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, s.host+r.path, bytes.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	outgoing.Header.Set("Content-Type", "application/json")
	if r.method == http.MethodPatch {
		outgoing.Header.Set("Content-Type", "application/merge-patch+json")
	}
	outgoing.Header.Set("Accept", cmp.Or(r.accept, "application/json"))
	response, err := s.client.Do(outgoing)
	if errors.As(err, new(http2.StreamError)) { // the handler panicked
		return answer{code: crashed, body: object{"message": err.Error()}}, nil
	} else if err != nil {
		return answer{}, err
	}
	text, err := io.ReadAll(response.Body)
	a := answer{code: response.StatusCode, warnings: response.Header.Values("Warning")}
	if kjson.Unmarshal(text, &a.body) != nil {
		a.body = object{"message": string(text)}
	}
	return a, errors.Join(err, response.Body.Close())
}

func (s *server) get(ctx context.Context, path string) (answer, error) {
	return s.send(ctx, request{method: http.MethodGet, path: path})
}

// read is get for what has to be there.
func (s *server) read(ctx context.Context, path string) (object, error) {
	a, err := s.get(ctx, path)
	if err == nil && !a.ok() {
		err = fmt.Errorf("GET %s%s: %d %v", s.host, path, a.code, a.body["message"])
	}
	return a.body, err
}
