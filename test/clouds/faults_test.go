//go:build e2e

package clouds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"skiff/internal/ranges"
	"skiff/provision/gce"
	"skiff/provision/provider"
	"skiff/test/clouds/standin"
	"skiff/test/harness"
)

// shell is a cluster whose instances have no machine. Its up and purge make the CLI's calls, in its order.
type shell struct {
	t        *testing.T
	cloud    *standin.Cloud
	dir      string
	settings gce.Settings
	nodes    int
}

func newShell(t *testing.T, cloud *standin.Cloud, podAddresses string) *shell {
	return &shell{t, cloud, t.TempDir(), gce.Settings{Project: project, Zones: []string{region + "-b", region + "-c"}, Endpoint: cloud.Endpoint, PodAddresses: podAddresses}, 2}
}

// open starts anew from the cluster's folder, as each command does.
func (s *shell) open() (*gce.Provider, provider.Cluster, []provider.Machine, error) {
	nodeRange := netip.MustParsePrefix("172.30.0.0/24")
	var machines []provider.Machine
	for i := range s.nodes {
		machines = append(machines, provider.Machine{Name: fmt.Sprint("skiff-", i+1), Master: i == 0, Address: ranges.Advance(nodeRange.Addr(), i+2)})
	}
	p, err := gce.New(s.dir, s.settings, nil, func(string) {})
	return p, provider.Cluster{Master: machines[0], Nodes: s.nodes, NodeRange: nodeRange, PodRange: ranges.Prefixes{netip.MustParsePrefix(ranges.DefaultPods)}}, machines, err
}

func (s *shell) up(ctx context.Context) error {
	p, cluster, machines, err := s.open()
	if err == nil {
		err = p.Connect(ctx, cluster, machines)
	}
	for _, machine := range machines {
		if err == nil {
			err = p.Boot(ctx, cluster, machine)
		}
	}
	return err
}

func (s *shell) down(ctx context.Context) error {
	p, cluster, machines, err := s.open()
	for _, machine := range machines {
		if err == nil {
			err = p.Stop(ctx, cluster, machine)
		}
	}
	return err
}

func (s *shell) purge(ctx context.Context) error {
	p, cluster, machines, err := s.open()
	for _, machine := range machines {
		if err == nil {
			err = p.Destroy(ctx, cluster, machine)
		}
	}
	if err != nil {
		return err
	}
	return p.Purge(ctx)
}

func (s *shell) must(commands ...func(context.Context) error) {
	s.t.Helper()
	for _, command := range commands {
		harness.Check(s.t, command(s.t.Context()))
	}
}

var (
	prefixPattern = regexp.MustCompile(`skiff-[0-9a-f]{8}`)
	variablePart  = regexp.MustCompile(`skiff[-_][0-9a-f]{8}|default-route-\w+`)
)

// outline is the same for any two clusters in the same state.
func (s *shell) outline() string {
	lines := slices.Collect(maps.Keys(s.cloud.Contents()))
	for _, instance := range s.cloud.Instances() {
		lines = append(lines, fmt.Sprintln(instance.Name, instance.Status, path.Base(instance.MachineType), instance.DeletionProtection))
	}
	lines = strings.Split(variablePart.ReplaceAllString(strings.Join(lines, "\n"), "*"), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// mishap is a fault, with or without an interrupt at the same moment.
type mishap struct {
	name      string
	fault     standin.Fault
	interrupt bool
	// passing ones must not even fail the command.
	passing bool
}

var mishaps = []mishap{
	{"429", standin.RateLimited, false, true},
	{"503", standin.Unavailable, false, true},
	{"403", standin.Forbidden, false, false},
	{"foreign 404", standin.Misrouted, false, false},
	{"failed operation", standin.FailedOperation, false, false},
	{"lost response", standin.LostResponse, false, false},
	{"interrupt", standin.None, true, false},
}

// suffer runs a command with a mishap at the call with this number, and returns all its calls.
func (s *shell) suffer(command func(context.Context) error, at int, m mishap) (calls []standin.Call, err error) {
	ctx, interrupt := context.WithCancel(s.t.Context())
	defer interrupt()
	var seen atomic.Pointer[[]standin.Call]
	seen.Store(new([]standin.Call))
	s.cloud.Intercept(func(call standin.Call) standin.Fault {
		all := append(*seen.Load(), call)
		if seen.Store(&all); len(all) != at+1 {
			return standin.None
		}
		if m.interrupt {
			interrupt()
		}
		return m.fault
	})
	defer s.cloud.Intercept(nil)
	err = command(ctx)
	return *seen.Load(), err
}

// sweep tries each mishap at each call of a command, on a cloud of its own. A command that fails is
// run again. After an interrupt the alternative is tried too, and has to end as it would have without it.
func sweep(t *testing.T, prepare func(*shell), command, alternative func(*shell, context.Context) error) {
	t.Parallel()
	start := func(t *testing.T, turn int) (*shell, func(context.Context) error) {
		s := newShell(t, standin.New(t), []string{gce.Routes, gce.Aliases}[turn%2])
		prepare(s)
		return s, func(ctx context.Context) error { return command(s, ctx) }
	}
	var calls []standin.Call
	var done, otherwise [2]string
	for turn := range 2 {
		s, run := start(t, turn)
		var err error
		calls, err = s.suffer(run, -1, mishap{})
		done[turn] = s.outline()
		harness.Check(t, errors.Join(err, alternative(s, t.Context())))
		otherwise[turn] = s.outline()
	}
	t.Logf("it makes %d calls", len(calls))
	// They mostly pause, so many run at once.
	var cases errgroup.Group
	cases.SetLimit(64)
	for at, call := range calls {
		for number, m := range append(slices.Clone(mishaps), mishap{"interrupt and turn round", standin.None, true, false}) {
			if m.fault == standin.FailedOperation && !startsOperation.MatchString(call.Method) {
				continue
			}
			cases.Go(func() error {
				t.Run(fmt.Sprintf("%s at %d, %s", m.name, at, call.Method), func(t *testing.T) {
					turn := (at + number) % 2
					s, run := start(t, turn)
					_, err := s.suffer(run, at, m)
					if number == len(mishaps) {
						harness.Check(t, alternative(s, t.Context()))
						harness.Check(t, equal("the project", s.outline(), otherwise[turn]))
						return
					}
					if err != nil && !m.passing {
						err = run(t.Context())
					}
					harness.Check(t, err)
					harness.Check(t, equal("the project", s.outline(), done[turn]))
				})
				return nil
			})
		}
	}
	harness.Check(t, cases.Wait())
}

var startsOperation = regexp.MustCompile(`^compute\.\w+\.(insert|delete|update|start|stop|set\w+|addInstance)$`)

func purgeAll(s *shell, ctx context.Context) error {
	if err := s.purge(ctx); err != nil {
		return err
	}
	return unchanged(standin.New(s.t).Contents(), s.cloud.Contents())
}

func TestFaultsAtEachCallOfUp(t *testing.T) { sweep(t, func(*shell) {}, (*shell).up, purgeAll) }

func TestFaultsAtEachCallOfPurge(t *testing.T) {
	sweep(t, func(s *shell) {
		s.must(s.up)
		master := s.cloud.Instances()[0]
		newUser(s.t, s.cloud).makeBalancer(prefixPattern.FindString(master.Name)+"-balancer", master.Description, master)
	}, purgeAll, func(s *shell, ctx context.Context) error {
		// A cluster that has not been founded can be made again, once the deletions under way have ended.
		// One that was still on its way to the cloud may land in the middle of the first try.
		again := func() error { s.cloud.Contents(); return s.up(ctx) }
		err := again()
		if err != nil {
			err = again()
		}
		return errors.Join(err, purgeAll(s, ctx))
	})
}

func TestFaultsAtEachCallOfGrowingTheMaster(t *testing.T) {
	sweep(t, func(s *shell) {
		s.nodes = 1
		s.must(s.up)
		s.settings.MasterMachineType, s.settings.AllowFrom = "e2-standard-8", []string{"203.0.113.0/24"}
	}, (*shell).up, purgeAll)
}

func TestTheMasterFollowsTheNumberOfNodes(t *testing.T) {
	t.Parallel()
	s := newShell(t, standin.New(t), gce.Routes)
	for _, size := range []struct {
		nodes int
		kind  string
	}{{10, "e2-standard-2"}, {11, "e2-standard-4"}} {
		s.nodes = size.nodes
		s.must(s.up, s.down, s.up)
		for _, instance := range s.cloud.Instances() {
			wanted := "e2-standard-2"
			if strings.HasSuffix(instance.Name, "-skiff-1") {
				wanted = size.kind
			}
			harness.Check(t, equal(instance.Name, path.Base(instance.MachineType)+" "+instance.Status, wanted+" RUNNING"))
		}
	}
}

func TestPurgeLeavesOthersAlone(t *testing.T) {
	t.Parallel()
	cloud := standin.New(t)
	u, s, other := newUser(t, cloud), newShell(t, cloud, gce.Routes), newShell(t, cloud, gce.Aliases)
	// Someone else writes the policy between each read and write, at first.
	var raced atomic.Int32
	cloud.Intercept(func(call standin.Call) standin.Fault {
		if strings.HasSuffix(call.Method, ".setIamPolicy") && raced.Add(1) <= 2 {
			cloud.Grant("roles/editor", fmt.Sprintf("group:team-%d@example.com", raced.Load()))
		}
		return standin.None
	})
	s.must(s.up)
	mine := cloud.Contents()
	for team := 1; team <= 2; team++ {
		contains(t, s.outline(), fmt.Sprintf("policy/roles/editor/group:team-%d@", team))
	}

	// The user's have the cluster's prefix, and one is in its network.
	master := cloud.Instances()[0]
	prefix := prefixPattern.FindString(master.Name)
	other.must(other.up)
	u.makeSubnetwork("172.30.0.0/24", "10.128.0.0/20")
	u.must(u.Instances.Insert(project, region+"-b", plainInstance(prefix+"-database", sharedSubnetwork)).Do())
	database, err := u.Instances.Get(project, region+"-b", prefix+"-database").Do()
	harness.Check(t, err)
	u.makeBalancer(prefix+"-database", "", *database)
	theirs := cloud.Contents()
	maps.DeleteFunc(theirs, func(path, _ string) bool {
		return mine[path] != "" && variablePart.MatchString(path)
	})
	lodger := plainInstance("lodger", master.NetworkInterfaces[0].Subnetwork)
	u.must(u.Instances.Insert(project, region+"-b", lodger).Do())

	contains(t, fmt.Sprint(s.purge(t.Context())), "instances/lodger", "Skiff deletes only what it made")
	u.must(u.Instances.Delete(project, region+"-b", lodger.Name).Do())
	s.must(s.purge)
	harness.Check(t, unchanged(theirs, cloud.Contents()))
}
