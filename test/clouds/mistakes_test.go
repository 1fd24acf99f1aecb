//go:build e2e

package clouds

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"skiff/provision/gce"
	"skiff/test/clouds/standin"
	"skiff/test/harness"
)

// check is the first step of up.
func (s *shell) check() error {
	p, _, _, err := s.open()
	if err != nil {
		return err
	}
	return p.Check()
}

func TestAWrongPlaceCanBeMendedOrPurged(t *testing.T) {
	t.Parallel()
	for wrong, mistake := range map[string]func(*gce.Settings){
		"my-project":    func(s *gce.Settings) { s.Project = "my-project" },
		"europe-west99": func(s *gce.Settings) { s.Zones = []string{"europe-west99-b"} },
		"missing":       func(s *gce.Settings) { s.Subnetwork = "missing" },
	} {
		s := newShell(t, standin.New(t), gce.Routes)
		right, before := s.settings, s.cloud.Contents()
		mistake(&s.settings)
		contains(t, fmt.Sprint(s.up(t.Context())), wrong)
		harness.Check(t, errors.Join(unchanged(before, s.cloud.Contents()), s.purge(t.Context())))
		s.settings = right
		harness.Check(t, errors.Join(s.check(), s.up(t.Context())))
	}
}

func TestTheMasterRunsOnIfItCannotHaveItsNewType(t *testing.T) {
	t.Parallel()
	s := newShell(t, standin.New(t), gce.Routes)
	s.must(s.up)
	before, refused := s.outline(), false
	s.settings.MasterMachineType = "e2-standard-3"
	contains(t, fmt.Sprint(s.up(t.Context())), "e2-standard-3", "runs as an e2-standard-2 again")
	harness.Check(t, equal("the project", s.outline(), before))

	s.settings.MasterMachineType = "e2-standard-4"
	s.cloud.Intercept(func(call standin.Call) standin.Fault {
		if refused || call.Method != "compute.instances.start" {
			return standin.None
		}
		refused = true
		return standin.FailedOperation
	})
	contains(t, fmt.Sprint(s.up(t.Context())), "runs as an e2-standard-2 again")
	harness.Check(t, equal("the project", s.outline(), before))
}

func TestALostRecordStopsUpAndPurge(t *testing.T) {
	t.Parallel()
	s := newShell(t, standin.New(t), gce.Routes)
	s.must(s.up)
	before := s.cloud.Contents()
	refused := func() {
		contains(t, fmt.Sprint(s.up(t.Context())), "cluster.json", "is lost")
		contains(t, fmt.Sprint(s.purge(t.Context())), "is lost")
	}
	harness.Check(t, os.Remove(filepath.Join(s.dir, "gce/cluster.json")))
	refused()
	harness.Check(t, errors.Join(os.RemoveAll(filepath.Join(s.dir, "gce")), os.WriteFile(filepath.Join(s.dir, "admin.kubeconfig"), nil, 0o600)))
	refused()
	harness.Check(t, unchanged(before, s.cloud.Contents()))
}

func TestPodRangesThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	s := newShell(t, standin.New(t), gce.Aliases)
	s.settings.AliasSize = 28
	s.must(s.up)
	harness.Check(t, s.check())
	s.settings.AliasSize = 26
	contains(t, fmt.Sprint(s.check()), "alias-size cannot change")

	c := inGCE{cluster{harness.New(t), t}, s.cloud}
	c.configure("disable: [podranges]", "")
	c.fails(1, "no node would get a pod range")
}
