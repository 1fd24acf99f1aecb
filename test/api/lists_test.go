//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	"k8s.io/client-go/rest"

	"skiff/test/harness"
)

func TestPagesShowOneMoment(t *testing.T) {
	s := start(t)
	for i := range 7 {
		s.create(secrets, labelled(fmt.Sprint("s", i), fmt.Sprintf(`odd: "%d"`, i%2)))
	}
	first := s.get(secrets+"?limit=3").has("items[*].metadata.name", "s0 s1 s2", "metadata.remainingItemCount", "4")
	s.remove(secrets + "/s4")
	s.create(secrets, named("s31"))
	second := s.get(secrets+"?limit=3&continue="+first.at("metadata.continue")).
		has("items[*].metadata.name", "s3 s4 s5", "metadata.remainingItemCount", "1", "metadata.resourceVersion", first.version())
	s.get(secrets+"?limit=3&continue="+second.at("metadata.continue")).has("items[*].metadata.name", "s6", "metadata.continue", "")

	odd := s.get(secrets+"?limit=2&labelSelector=odd=1").has("items[*].metadata.name", "s1 s3", "metadata.remainingItemCount", "")
	s.get(secrets+"?limit=2&labelSelector=odd=1&continue="+odd.at("metadata.continue")).has("items[*].metadata.name", "s5")
	s.get(secrets+"?resourceVersionMatch=Exact&resourceVersion="+first.version()).has("items[*].metadata.name", "s0 s1 s2 s3 s4 s5 s6")
	s.get(secrets+"?resourceVersion="+first.version()).has("items[*].metadata.name", "s0 s1 s2 s3 s31 s5 s6")
	s.get("/api/v1/secrets?fieldSelector=metadata.name=s2,type=Opaque").has("items[*].metadata.name", "s2")
	s.get(secrets+"?resourceVersion=99999999").is(http.StatusGatewayTimeout, "ResourceVersionTooLarge")
}

func TestWatchFollowsItsSelector(t *testing.T) {
	s := start(t)
	red, either := s.watch(secrets+"?labelSelector=colour=red"), s.watch(secrets+"?labelSelector=colour")
	s.create(secrets, labelled("a", "colour: red"))
	s.create(secrets, labelled("b", "colour: blue"))
	left := s.patch(secrets+"/a", `{"metadata":{"labels":{"colour":"blue"}}}`)
	s.patch(secrets+"/a", `{"stringData":{"unseen":"x"}}`)
	s.patch(secrets+"/a", `{"metadata":{"labels":{"colour":"red"}}}`)
	s.remove(secrets + "/a")
	red.sees("ADDED a", "DELETED a").has("object.metadata.resourceVersion", left.version())
	red.sees("ADDED a", "DELETED a")
	either.sees("ADDED a", "ADDED b", "MODIFIED a", "MODIFIED a", "MODIFIED a", "DELETED a")
}

func TestWatchesResumeInOneOrder(t *testing.T) {
	s := start(t)
	const count = 30
	live := s.watch(secrets)
	for i := range count {
		go s.post(secrets, named(fmt.Sprint("s", i)))
	}
	var seen []reply
	for range count {
		seen = append(seen, live.next())
	}
	for i, from := range seen[:count-1] {
		resumed := s.watch(secrets + "?resourceVersion=" + from.at("object.metadata.resourceVersion"))
		for _, later := range seen[i+1:] {
			equal(t, resumed.next().body, later.body)
		}
	}
}

func TestWatchListAndBookmarks(t *testing.T) {
	s := start(t)
	s.create(secrets, named("a"))
	stream := s.watch(secrets + "?sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan")
	stream.sees("ADDED a", "BOOKMARK ").has(`object.metadata.annotations.k8s\.io/initial-events-end`, "true", "object.kind", "Secret")
	s.create(secrets, named("b"))
	stream.sees("ADDED b")
	s.get(secrets+"?watch=true&timeoutSeconds=1&allowWatchBookmarks=true&fieldSelector=metadata.name=none").is(http.StatusOK).has("type", "BOOKMARK")
	s.watch(secrets, "Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").next().has("object.rows[0].cells[0]", "a")
}

func TestWatchOverWebSocket(t *testing.T) {
	s := start(t)
	s.create(secrets, named("a"))
	config, err := websocket.NewConfig(strings.Replace(s.config.Host, "https", "wss", 1)+secrets+"?watch=true", s.config.Host)
	harness.Check(t, err)
	config.TlsConfig, err = rest.TLSConfigFor(s.config)
	harness.Check(t, err)
	conn, err := config.DialContext(t.Context())
	harness.Check(t, err)
	defer func() { _ = conn.Close() }()
	var event string
	harness.Check(t, websocket.Message.Receive(conn, &event))
	contains(t, event, `"type":"ADDED"`, `"name":"a"`)
}

func TestStalledWatcherHoldsUpNoWriter(t *testing.T) {
	s := start(t)
	oldest := s.create(configMaps, named("a")).version()
	s.watch(configMaps) // never read
	for i := range 40 {
		s.patch(configMaps+"/a", fmt.Sprintf(`{"data":{"big":"%d%s"}}`, i, strings.Repeat("x", 500_000)))
	}
	// So much has also pushed the first changes out of the history.
	s.watch(configMaps+"?resourceVersion="+oldest).next().has("type", "ERROR", "object.code", "410")
}
