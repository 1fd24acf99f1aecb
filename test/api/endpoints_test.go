//go:build e2e

package api

import "testing"

func TestServiceHeldByAFinalizerFollowsItsPods(t *testing.T) {
	s := start(t)
	const own, addresses = slicesPath + "?labelSelector=kubernetes.io/service-name=a", "items[*].endpoints[*].addresses[0]"
	s.create(services, "metadata: {name: a, finalizers: [example.com/balancer]}\nspec: {selector: {app: a}, ports: [{port: 80}]}")
	for _, name := range []string{"old", "new"} {
		s.create(pods, labelled(name, "app: a")+podSpec("nodeName: somewhere", ""))
	}
	s.markReady("old", "10.244.0.5")
	s.await(own, addresses, "10.244.0.5")

	s.remove(services + "/a")
	s.remove(pods + "/old?gracePeriodSeconds=0")
	s.markReady("new", "10.244.0.6")
	s.await(own, addresses, "10.244.0.6")

	s.remove(services + "/a?propagationPolicy=Foreground")
	s.await(services+"/a", "metadata.finalizers[*]", "example.com/balancer")
	s.patch(services+"/a", `{"metadata":{"finalizers":null}}`)
	s.awaitCount(own, 0)
}
