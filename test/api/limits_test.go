//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"testing"

	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	etcdbackend "go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"

	"skiff/internal/pki"
	"skiff/master/apiserver"
	"skiff/test/harness"
)

// forgetHistory does to a stopped master's etcd what time would.
func (s *server) forgetHistory() {
	s.stop()
	file := etcdbackend.NewDefaultBackend(zap.NewNop(), filepath.Join(s.settings.DataDir, "etcd/member/snap/db"))
	keys := mvcc.NewStore(zap.NewNop(), file, &lease.FakeLessor{}, mvcc.StoreConfig{})
	done, err := keys.Compact(traceutil.TODO(), keys.Rev())
	harness.Check(s.t, err)
	<-done
	harness.Check(s.t, keys.Close())
	harness.Check(s.t, file.Close())
}

func TestListContinuesPastLostHistory(t *testing.T) {
	s := start(t)
	for i := range 6 {
		s.create(secrets, named(fmt.Sprint("s", i)))
	}
	first := s.get(secrets + "?limit=2")
	s.remove(secrets + "/s2")
	s.forgetHistory()
	s = s.restart()
	expired := s.get(secrets+"?limit=2&continue="+first.at("metadata.continue")).is(http.StatusGone, "Expired")
	rest := s.get(secrets+"?limit=2&continue="+expired.at("metadata.continue")).has("items[*].metadata.name", "s3 s4", "metadata.remainingItemCount", "1")
	s.get(secrets+"?limit=2&continue="+rest.at("metadata.continue")).has("items[*].metadata.name", "s5", "metadata.resourceVersion", rest.version())
}

func TestTooManyRequestsAreRefusedButNotAnAdministrators(t *testing.T) {
	s := start(t)
	release := make(chan struct{})
	var held, answered sync.WaitGroup
	b := s.backend("hooks", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hold" {
			held.Done()
			<-release
		}
		admit(w, r)
	}))
	s.create(rbac+"/clusterrolebindings", binding("all", "ClusterRole", "cluster-admin", "busy"))
	s.create(validators, configuration("a", b.webhook("hold", "CREATE", "secrets", "timeoutSeconds: 30"), b.webhook("deny", "CREATE", "podtemplates, serviceaccounts", "")))
	s.awaitAnswer(http.StatusBadRequest, "refused", func() reply { return s.post(inDefault+"/serviceaccounts"+dryRun, named("a")) })

	busy := s.as(pki.Identity{User: "busy"})
	for range apiserver.MaxInFlight {
		held.Add(1)
		answered.Go(func() { busy.post(secrets+dryRun, named("a")) })
		held.Wait()
	}
	refused, served := busy.get(pods), s.get(pods)
	servedToNode := s.as(pki.Identity{User: pki.NodeUserPrefix + "a", Groups: []string{pki.NodesGroup}}).get(nodes)
	close(release)
	answered.Wait()
	equal(t, refused.is(http.StatusTooManyRequests).header.Get("Retry-After"), "1")
	served.is(http.StatusOK)
	servedToNode.is(http.StatusOK)
	s.awaitAnswer(http.StatusOK, "", func() reply { return busy.get(pods) })
}
