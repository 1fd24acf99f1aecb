package provision

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"skiff/internal/tunnel"
)

// NodeImages is one node's answer about images.
type NodeImages struct {
	Node   string
	Images []tunnel.Image
}

// ListImages returns what each Skiff node holds. If some nodes fail, it returns
// the others' answers with the error.
func ListImages(ctx context.Context, config *rest.Config) ([]NodeImages, error) {
	return askNodes(ctx, config, http.MethodGet, func() io.Reader { return nil })
}

// LoadImages sends an OCI or Docker archive to each Skiff node, and returns the
// images that it held, in the manner of ListImages.
func LoadImages(ctx context.Context, config *rest.Config, archive io.ReaderAt, size int64) ([]NodeImages, error) {
	return askNodes(ctx, config, http.MethodPost, func() io.Reader { return io.NewSectionReader(archive, 0, size) })
}

func askNodes(ctx context.Context, config *rest.Config, method string, body func() io.Reader) ([]NodeImages, error) {
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client, err := coreclient.NewForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	nodes, err := client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	var answers []NodeImages
	for _, node := range nodes.Items {
		if node.Annotations[tunnel.NodeAnnotation] == "true" {
			answers = append(answers, NodeImages{Node: node.Name})
		}
	}
	if len(answers) == 0 {
		return nil, fmt.Errorf("the cluster at %s has no Skiff nodes", config.Host)
	}
	var asking sync.WaitGroup
	failures := make([]error, len(answers))
	for i, answer := range answers {
		url := client.RESTClient().Get().Resource("nodes").Name(answer.Node).SubResource("proxy").Suffix(tunnel.ImagesPath).URL()
		asking.Go(func() { answers[i].Images, failures[i] = askNode(ctx, transport, method, url.String(), body()) })
	}
	asking.Wait()
	// A bad archive fails on every node, and is worth saying once.
	failedWith := map[string][]string{}
	for i, failure := range failures {
		if failure != nil {
			failedWith[failure.Error()] = append(failedWith[failure.Error()], answers[i].Node)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(failedWith)) {
		err = errors.Join(err, fmt.Errorf("%s (on %s)", reason, strings.Join(failedWith[reason], ", ")))
	}
	return answers, err
}

func askNode(ctx context.Context, client *http.Client, method, url string, body io.Reader) (images []tunnel.Image, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		// The master refuses with a Status, and a node with plain text.
		status := metav1.Status{Message: strings.TrimSpace(string(text))}
		_ = json.Unmarshal(text, &status)
		return nil, errors.New(status.Message)
	}
	err = json.Unmarshal(text, &images)
	return images, err
}
