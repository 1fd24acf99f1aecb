//go:build e2e

package api

import (
	"bytes"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"skiff/internal/ranges"
	"skiff/master"
	"skiff/test/harness"
)

func TestRestartKeepsEverything(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, openSchema)))
	s.create(widgets("v1"), widget("v1", "a", "spec: {big: 9007199254740993}"))
	s.create(secrets, named("a")+"stringData: {key: hunter2-in-plain}")
	s.create(services, named("a")+"spec: {type: NodePort, ports: [{port: 80, nodePort: 30001}]}")
	token := s.create(inDefault+"/serviceaccounts/default/token", "{}").at("status.token")
	before := map[string]string{}
	for _, path := range []string{widgets("v1") + "/a", secrets + "/a", services + "/a", rbac + "/clusterroles/cluster-admin"} {
		before[path] = s.get(path).is(http.StatusOK).body
	}
	contains(t, before[widgets("v1")+"/a"], "9007199254740993")

	s = s.restart()
	for path, body := range before {
		equal(t, s.get(path).body, body)
	}
	s.withToken(token).get("/api").is(http.StatusOK)
	s.post(services, named("b")+"spec: {type: NodePort, ports: [{port: 80, nodePort: 30001}]}").is(http.StatusUnprocessableEntity, "already allocated")
	s.stop()

	harness.Check(t, filepath.WalkDir(s.settings.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte("hunter2")) {
			t.Errorf("%s holds a secret in plain text", path)
		}
		return err
	}))
}

func TestMasterRefusesWhatWouldLoseData(t *testing.T) {
	s := start(t)
	refuses := func(settings master.Config, reason string) {
		t.Helper()
		settings.DataDir, settings.Listen = s.settings.DataDir, "127.0.0.1:0"
		settings.Ready = func() { t.Fatalf("it started, and did not say %q", reason) }
		contains(t, master.Run(t.Context(), settings).Error(), reason)
	}
	refuses(master.Config{}, "another skiff process")
	s.stop()
	refuses(master.Config{ServiceRange: ranges.Prefixes{netip.MustParsePrefix("10.100.0.0/16")}}, "cannot change")
	harness.Check(t, os.Remove(filepath.Join(s.settings.DataDir, "pki/secrets.key")))
	refuses(master.Config{}, "secrets.key is missing")
	harness.Check(t, os.WriteFile(filepath.Join(s.settings.DataDir, "format"), []byte("2\n"), 0o600))
	refuses(master.Config{}, "format 2")
}
