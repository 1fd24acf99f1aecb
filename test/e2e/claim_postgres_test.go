//go:build e2e && runtimes

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/tools/remotecommand"

	"skiff/test/harness"
)

const postgresSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}, ` + claimTemplate + `}]
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
      - name: main
        image: %s
        command: [sh, -ec, 'PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; [ -d /data/db ] || initdb /data/db; exec postgres -D /data/db -k /tmp']
        readinessProbe: {exec: {command: [pg_isready, -h, /tmp]}, periodSeconds: 1, timeoutSeconds: 10}
        volumeMounts: [{name: data, mountPath: /data}]
      terminationGracePeriodSeconds: 2
`

// TestPostgreSQLKeepsEveryCommittedRow disturbs the database while a client commits rows as fast as it can.
func TestPostgreSQLKeepsEveryCommittedRow(t *testing.T) {
	c := harness.Up(t, 1)
	registry := startDebianRegistry(t, c)
	setRegistries(c, fmt.Sprintf("configs: {%q: {tls: {ca_file: %s}, auth: {username: %q, password: %q}}}", registry.host, registry.authorityFile, registryUser, registryPassword))
	c.Apply(fmt.Sprintf(postgresSet, registry.push("postgresql", "postgres")))
	s := podSpace{t, c.Config, c.Client, "default"}
	query := func(sql string) (answer string) {
		t.Helper()
		harness.Eventually(t, func() (err error) {
			answer, err = c.Shell("db-0", `psql -h /tmp -Atc "`+sql+`"`)
			return err
		})
		return strings.TrimSpace(answer)
	}
	c.AwaitPod("db-0", harness.PodReady)
	query("create table rows (round int, n int, primary key (round, n))")

	var committed []int64
	for round, disturb := range []func(){
		func() { c.Kubectl("delete", "pod", "db-0") }, // the client holds it up, so it is killed
		func() { c.Crash(podNode, "agent") },
		func() { c.Skiff("down"); c.Up() },
	} {
		var acknowledged lineCount
		var client sync.WaitGroup
		inserts := fmt.Sprintf(`seq 1000000 | sed 's/.*/insert into rows values (%d, &);/' | PGAPPNAME=client psql -h /tmp -v ON_ERROR_STOP=1`, round)
		client.Go(func() { _ = s.stream("db-0", remotecommand.StreamOptions{Stdout: &acknowledged}, "sh", "-c", inserts) }) // it ends by being cut off
		harness.Eventually(t, func() error {
			if count := acknowledged.Load(); count < 500 {
				return fmt.Errorf("only %d rows are committed", count)
			}
			return nil
		})
		disturb()
		query("select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'client'")
		client.Wait()
		committed = append(committed, acknowledged.Load())
		for earlier, count := range committed {
			s.equal(fmt.Sprintf("round %d's rows after round %d", earlier, round), query(fmt.Sprintf("select count(*) from rows where round = %d and n <= %d", earlier, count)), strconv.FormatInt(count, 10))
		}
	}
	t.Logf("rows committed in each round: %v", committed)
}

// lineCount counts psql's answers, each of which follows a commit.
type lineCount struct{ atomic.Int64 }

func (l *lineCount) Write(text []byte) (int, error) {
	l.Add(int64(strings.Count(string(text), "\n")))
	return len(text), nil
}
