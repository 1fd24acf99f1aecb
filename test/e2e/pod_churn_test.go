//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

var (
	podChurnSeed   = flag.Uint64("churn-seed", 1, "decides when the agent is killed")
	podChurnRounds = flag.Int("churn-rounds", 10, "how many times pods come and go")
)

// podInventory lists all that the node holds, whatever it is called, with its kind first on each line.
// It leaves out the agent's finished copies of whole lists, such as that of Services.
func podInventory(c *harness.Cluster) []string {
	return strings.Split(c.OnNode(podNode, "sh", "-c", `
		list() { sed "s/^/$1 /"; }
		{
			find /run /var/lib/kubelet /var/lib/skiff/agent /var/log/pods /var/log/containers /dev/shm \( -name layers -o -name skiff-node \) -prune -o -print |
				grep -vxE '/var/lib/skiff/agent/(configmaps|(mirror|network)(/[^.]*)?)' | list file
			find /sys/fs/cgroup -type d | list cgroup
			cut -d' ' -f5 /proc/self/mountinfo | list mount
			ip -br link | cut -d' ' -f1 | list link
			ip -4 route show table all | list route
			iptables-save | grep ^-A | grep -v SKIFF-STAMP | list rule
			ip netns list-id | list netns
			for own in /proc/[0-9]*/task/*/ns /proc/[0-9]*/fd; do ls -l $own; done | grep -oE '(net|ipc|pid|user|mnt):\[[0-9]+' | sort -u | list namespace
			for p in /proc/[0-9]*; do
				read -r name <$p/comm && [ $p != /proc/$$ ] && echo "process $name $([ "$name" = skiff ] || echo $p)"
			done
		} 2>/dev/null
		true`), "\n")
}

func TestPodChurnWithCrashesRunsEachOnce(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.putSecret("login", "", map[string]string{"password": "word"})
	dir, random := s.hostDir(), rand.New(rand.NewPCG(*podChurnSeed, 2))
	volumes := `volumes: [{name: v, hostPath: {path: ` + dir + `}}, {name: memory, emptyDir: {medium: Memory}}, {name: login, secret: {secretName: login}}]`
	mounts := func(name string) string {
		return `[{name: v, mountPath: /v, subPath: ` + name + `}, {name: memory, mountPath: /memory}, {name: login, mountPath: /password, subPath: password}]`
	}
	servers := 0
	serve := func(name string) {
		servers++
		s.create(name, fmt.Sprintf(`{%s, shareProcessNamespace: %t, containers: [{args: ["echo main >>/v/runs; exec hello"], volumeMounts: %s, ports: [{containerPort: 8080, hostPort: %d}]}]}`,
			volumes, servers%3 == 1, mounts(name), 20000+servers))
	}

	// One pod shows that each kind of thing is seen, and leaves what all pods share.
	serve("first")
	s.await("first", harness.PodReady)
	s.awaitText("the node's rules", func() string { return strings.Join(podInventory(c), "\n") }, "20001")
	during := podInventory(c)
	s.remove("first")
	podAwaitNoTraces(s, c)
	var before []string
	beyond := func(all []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(before, line) }), "\n")
	}
	s.eventually(func() error {
		before = podInventory(c)
		for _, kind := range []string{"file /run/skiff/agent/network/", "file /var/lib/", "cgroup ", "mount ", "link ", "route ", "rule ", "netns ", "namespace ", "process "} {
			if !strings.Contains("\n"+beyond(during), "\n"+kind) {
				return fmt.Errorf("a running pod has no %q among:\n%s", kind, beyond(during))
			}
		}
		return nil
	})

	var jobs, kept, deleted []string
	for round := range *podChurnRounds {
		for i := range 3 {
			job, server := fmt.Sprintf("job-%d-%d", round, i), fmt.Sprintf("server-%d-%d", round, i)
			s.create(job, `{restartPolicy: Never, `+volumes+`, initContainers: [{name: init, args: ["echo init >>/v/runs"], volumeMounts: `+mounts(job)+`}],
				containers: [{args: ["echo main >>/v/runs"], volumeMounts: `+mounts(job)+`}]}`)
			serve(server)
			jobs, kept = append(jobs, job), append(kept, server)
			if j := random.IntN(len(kept)); len(kept) > 4 {
				s.check(s.pods().Delete(t.Context(), kept[j], *metav1.NewDeleteOptions(random.Int64N(2))))
				deleted, kept = append(deleted, kept[j]), slices.Delete(kept, j, j+1)
			}
		}
		pause := func(longest time.Duration) { <-time.After(time.Duration(random.Int64N(int64(longest)))) }
		if pause(250 * time.Millisecond); round%3 == 2 { // and its successor, too, while that is taking over
			old := c.Daemon(podNode, "agent")
			s.check(syscall.Kill(old, syscall.SIGKILL))
			s.awaitText("a new agent", func() string { return strconv.FormatBool(c.Daemon(podNode, "agent") != old) }, "true")
			pause(200 * time.Millisecond)
		}
		c.Crash(podNode, "agent")
	}

	runs := func(name string) string { return s.readFile(filepath.Join(dir, name, "runs")) }
	for _, job := range jobs {
		s.equal(job, fmt.Sprint(s.await(job, podEnded).Status.Phase, " ", runs(job)), "Succeeded init\nmain\n")
	}
	addresses := map[string]bool{}
	for _, server := range kept {
		pod := s.await(server, func(pod *corev1.Pod) bool { return harness.PodReady(pod) && strings.HasPrefix(runs(server), "main") })
		s.awaitShell(kept[0], "timeout 2 wget -qO- "+pod.Status.PodIP+":8080", "from "+server)
		s.equal(server, fmt.Sprint(podMain(pod).RestartCount, " ", runs(server)), "0 main\n")
		addresses[pod.Status.PodIP] = true
	}
	s.equal("distinct addresses", strconv.Itoa(len(addresses)), strconv.Itoa(len(kept)))

	s.check(s.pods().DeleteCollection(t.Context(), *metav1.NewDeleteOptions(1), metav1.ListOptions{}))
	// A kill seldom falls inside a write, so these stand for the files that it would leave.
	c.OnNode(podNode, "mkdir", "-p", "/var/lib/skiff/agent/network") // no agent may have lived long enough to save a copy
	c.OnNode(podNode, "touch", "/run/skiff/agent/network/.uid.json.1", "/var/lib/skiff/agent/network/.services.1", "/var/lib/skiff/agent/.devices.json.1")
	c.Crash(podNode, "agent")
	s.eventually(func() error {
		if leaked := beyond(podInventory(c)); leaked != "" {
			return fmt.Errorf("left on the node:\n%s", leaked)
		}
		return nil
	})
	for _, server := range deleted {
		if strings.Count(runs(server), "main\n") > 1 {
			t.Errorf("%s ran more than once", server)
		}
	}
}
