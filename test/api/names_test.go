//go:build e2e

package api

import (
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"

	"skiff/master"
)

// It seeds the whole process's names, so it does not run in parallel.
func TestGeneratedNameIsRetriedOnAClash(t *testing.T) {
	s := launch(t, master.Config{DataDir: t.TempDir(), Disable: []master.Part{master.Controllers, master.Scheduler}})
	replay := func() reply {
		rand.Seed(1)
		return s.post(secrets, "metadata: {generateName: made-}")
	}
	// Each replay meets all the names before it, until it has no attempt left.
	const attempts = 8
	for range attempts {
		replay().is(http.StatusCreated)
	}
	replay().is(http.StatusConflict, "AlreadyExists")
	equal(t, len(s.get(secrets).names()), attempts)
}
