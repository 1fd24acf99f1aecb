//go:build e2e

package api

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"skiff/test/harness"
)

const (
	jobs     = "/apis/batch/v1/namespaces/default/jobs"
	cronJobs = "/apis/batch/v1/namespaces/default/cronjobs"
	waiting  = pods + "?fieldSelector=status.phase=Pending"
	outcome  = "status.conditions[*].type"
)

func jobSpec(more string) string {
	return "spec: {template: {" + strings.TrimSpace(podSpec("restartPolicy: Never", "")) + "}, " + more + "}"
}

// exit ends a pod as its node would.
func (s *server) exit(pod string, code int) reply {
	phase := map[bool]string{true: "Succeeded", false: "Failed"}[code == 0]
	return s.patchAs(mergePatch, pods+"/"+pod+"/status", fmt.Sprintf(`{"status":{"phase":%q,"containerStatuses":[{"name":"main","state":{"terminated":{"exitCode":%d}}}]}}`, phase, code))
}

func (s *server) podOfIndex(index int) string {
	return s.awaitCount(fmt.Sprint(waiting, "&labelSelector=batch.kubernetes.io/job-completion-index=", index), 1)[0]
}

func TestJobCountsEachCompletionOnceAcrossRestarts(t *testing.T) {
	s := start(t)
	const completions = 40
	s.create(jobs, named("a")+jobSpec(fmt.Sprint("parallelism: 7, completions: ", completions)))
	random := rand.New(rand.NewPCG(1, 2))
	for finished := 0; finished < completions; {
		running := s.awaitAnswer(http.StatusOK, "Pending", func() reply { return s.get(waiting) }).names()
		if len(running) > 7 || finished+len(running) > completions {
			t.Fatalf("%d pods run after %d have finished", len(running), finished)
		}
		for _, pod := range running[:1+random.IntN(len(running))] {
			s.exit(pod, 0).is(http.StatusOK)
			if finished++; random.IntN(3) == 0 {
				s.remove(pods + "/" + pod)
			}
		}
		if random.IntN(2) == 0 {
			s = s.restart()
		}
	}
	s.await(jobs+"/a", outcome, "SuccessCriteriaMet Complete").has("status.succeeded", fmt.Sprint(completions), "status.failed", "")
	s.get(pods).has("items[*].metadata.finalizers", "")
}

func TestJobFails(t *testing.T) {
	s := start(t)
	for spec, reason := range map[string]string{
		"backoffLimit: 0":          "BackoffLimitExceeded",
		"activeDeadlineSeconds: 2": "DeadlineExceeded",
		"podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [3]}}]}": "PodFailurePolicy",
	} {
		s.create(jobs, named("a")+jobSpec("parallelism: 2, completions: 2, "+spec))
		if reason != "DeadlineExceeded" {
			s.exit(s.awaitCount(waiting, 2)[0], 3)
		}
		s.await(jobs+"/a", outcome, "FailureTarget Failed").has("status.conditions[1].reason", reason, "status.active", "")
		s.remove(jobs + "/a?propagationPolicy=Background")
		s.awaitCount(pods, 0)
	}
}

func TestIndexedJob(t *testing.T) {
	s := start(t)
	const indexed = "completionMode: Indexed, completions: 4, parallelism: 4, "
	s.create(jobs, named("a")+jobSpec(indexed+"backoffLimitPerIndex: 0"))
	s.get(pods+"/"+s.podOfIndex(2)).has("spec.hostname", "a-2", "spec.containers[0].env[0].name", "JOB_COMPLETION_INDEX")
	for index, code := range []int{0, 0, 0, 1} {
		s.exit(s.podOfIndex(index), code)
	}
	s.await(jobs+"/a", outcome, "FailureTarget Failed").has("status.completedIndexes", "0-2", "status.failedIndexes", "3", "status.failed", "1")

	s.create(jobs, named("b")+jobSpec(indexed+`ttlSecondsAfterFinished: 0, successPolicy: {rules: [{succeededIndexes: "1"}]}`))
	changes := s.watch(jobs + "?fieldSelector=metadata.name=b")
	s.exit(s.podOfIndex(1), 0)
	for last := changes.next(); ; last = changes.next() {
		if last.at("type") == "DELETED" {
			last.has("object.status.conditions[*].reason", "SuccessPolicy SuccessPolicy")
			break
		}
	}
}

func TestSuspendedJob(t *testing.T) {
	s := start(t)
	s.create(jobs, named("a")+jobSpec("parallelism: 2"))
	s.awaitCount(pods, 2)
	s.patch(jobs+"/a", `{"spec":{"suspend":true}}`)
	s.awaitCount(pods, 0)
	s.await(jobs+"/a", "status.conditions[*].reason", "JobSuspended").has("status.failed", "")
	s.patch(jobs+"/a", `{"spec":{"suspend":false}}`)
	s.awaitCount(pods, 2)

	// Its pods' finalizers must not outlive it.
	s.remove(jobs + "/a?propagationPolicy=Orphan")
	s.await(pods, "items[*].metadata.finalizers", "")
}

func TestCronJobStartsWhatItMissed(t *testing.T) {
	s := start(t)
	now := time.Now().UTC().Add(-12 * time.Hour)
	s.create(cronJobs, named("a")+fmt.Sprintf(`spec: {schedule: "0 %d * * *", timeZone: Etc/UTC, successfulJobsHistoryLimit: 0, jobTemplate: {%s}}`, now.Hour(), jobSpec("")))
	s.patch(cronJobs+"/a/status", `{"status":{"lastScheduleTime":"2020-01-01T00:00:00Z"}}`)
	due := now.Truncate(time.Hour)
	s.await(cronJobs+"/a", "status.active[*].name", fmt.Sprint("a-", due.Unix()/60)).has("status.lastScheduleTime", due.Format(time.RFC3339))
	s.exit(s.awaitCount(pods, 1)[0], 0)
	s.awaitCount(jobs, 0)
	s.awaitAnswer(http.StatusOK, "lastSuccessfulTime", func() reply { return s.get(cronJobs + "/a") })
}

func TestJobAdoptsAndReleases(t *testing.T) {
	s := start(t)
	s.create(jobs, named("a")+jobSpec("parallelism: 2"))
	pod := pods + "/" + s.awaitCount(pods, 2)[0]
	s.patch(pod, `{"metadata":{"ownerReferences":null}}`)
	s.await(pod, "metadata.ownerReferences[0].name", "a")
	// Without its finalizer its end would not be counted.
	s.patch(pod, `{"metadata":{"ownerReferences":null,"finalizers":null}}`)
	s.await(pod, "metadata.finalizers[*]", "batch.kubernetes.io/job-tracking")
	s.patch(pod, `{"metadata":{"labels":null}}`)
	s.await(pod, "metadata.ownerReferences", "")
	s.await(pod, "metadata.finalizers", "")
	s.awaitCount(pods+"?labelSelector=job-name=a", 2)
}

func TestIndexesFailAndSucceedByPolicy(t *testing.T) {
	const ignoreDisruption = "podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}"
	for name, test := range map[string]struct {
		spec string
		// exits are index:code in turn, where 137 follows an eviction.
		exits, reason, completed, failedPods string
	}{
		"retried once":     {"backoffLimitPerIndex: 1", "0:0 1:1 2:0 1:1", "FailedIndexes", "0,2", "2"},
		"not retried":      {"backoffLimitPerIndex: 5, podFailurePolicy: {rules: [{action: FailIndex, onExitCodes: {operator: In, values: [9]}}]}", "0:9 1:0 2:0", "FailedIndexes", "1,2", "1"},
		"too many":         {"backoffLimitPerIndex: 0, maxFailedIndexes: 0", "1:0 2:0 0:1", "MaxFailedIndexesExceeded", "1,2", "1"},
		"eviction ignored": {"backoffLimit: 0, " + ignoreDisruption, "1:0 2:0 0:137 0:0", "CompletionsReached", "0-2", ""},
		"all of them":      {"successPolicy: {rules: [{succeededCount: 3}]}", "0:0 1:0 2:0", "SuccessPolicy", "0-2", ""},
		"any one":          {"successPolicy: {rules: [{succeededCount: 1}]}", "2:0", "SuccessPolicy", "2", "any"},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.create(jobs, named("a")+jobSpec("completionMode: Indexed, completions: 3, parallelism: 3, "+test.spec))
			for step := range strings.FieldsSeq(test.exits) {
				var index, code int
				_, err := fmt.Sscanf(step, "%d:%d", &index, &code)
				harness.Check(t, err)
				pod := s.podOfIndex(index)
				if code == 137 {
					s.patch(pods+"/"+pod+"/status", `{"status":{"conditions":[{"type":"DisruptionTarget","status":"True"}]}}`)
				}
				s.exit(pod, code).is(http.StatusOK)
			}
			done := s.await(jobs+"/a", "status.conditions[*].reason", test.reason+" "+test.reason).has("status.completedIndexes", test.completed)
			if test.failedPods != "any" {
				done.has("status.failed", test.failedPods)
			}
		})
	}
}

func TestCronJobConcurrency(t *testing.T) {
	s := start(t)
	for name, test := range map[string]struct {
		spec string
		// first and second say whether the Jobs of two times in turn are there at the end.
		first, second bool
	}{
		"allow": {"concurrencyPolicy: Allow", true, true}, "forbid": {"concurrencyPolicy: Forbid", true, false},
		"replace": {"concurrencyPolicy: Replace", false, true}, "suspend": {"suspend: true", false, false},
	} {
		hoursAgo := func(hours time.Duration) time.Time {
			return time.Now().UTC().Add(-hours * time.Hour).Truncate(time.Hour)
		}
		first, second, path := hoursAgo(12), hoursAgo(6), cronJobs+"/"+name
		jobFor := func(due time.Time) string { return fmt.Sprint(name, "-", due.Unix()/60) }
		s.create(cronJobs, named(name)+fmt.Sprintf(`spec: {schedule: "0 %d * * *", timeZone: Etc/UTC, jobTemplate: {metadata: {labels: {of: %s}}, %s}, %s}`, first.Hour(), name, jobSpec(""), test.spec))
		s.patch(path+"/status", `{"status":{"lastScheduleTime":"2020-01-01T00:00:00Z"}}`)
		if name != "suspend" {
			s.await(path, "status.active[*].name", jobFor(first))
		}
		s.patch(path, fmt.Sprintf(`{"spec":{"schedule":"0 %d * * *"}}`, second.Hour()))
		var want []string
		if test.first {
			want = append(want, jobFor(first))
		}
		if test.second {
			want = append(want, jobFor(second))
		}
		switch name {
		case "forbid":
			s.awaitEvent("default", "JobAlreadyActive", "forbid")
		case "suspend": // the controller has looked once it has dropped this
			s.patch(path+"/status", `{"status":{"active":[{"name":"stale"}]}}`)
		}
		s.await(path, "status.active[*].name", strings.Join(want, " "))
		s.get(jobs+"?labelSelector=of="+name).has("items[*].metadata.name", strings.Join(want, " "))
	}
}

func TestCronJobNeitherReplacesNorWaitsForAJobStartedByHand(t *testing.T) {
	s := start(t)
	due := time.Now().UTC().Add(-12 * time.Hour).Truncate(time.Hour)
	for _, policy := range []string{"Replace", "Forbid"} {
		name := strings.ToLower(policy)
		s.create(cronJobs, named(name)+fmt.Sprintf(`spec: {schedule: "0 %d * * *", timeZone: Etc/UTC, concurrencyPolicy: %s, jobTemplate: {%s}}`, due.Hour(), policy, jobSpec("")))
		s.kubectl("", "create", "job", name+"-by-hand", "--from=cronjob/"+name)
		s.patch(cronJobs+"/"+name+"/status", `{"status":{"lastScheduleTime":"2020-01-01T00:00:00Z"}}`)
		s.await(cronJobs+"/"+name, "status.active[*].name", fmt.Sprint(name, "-", due.Unix()/60))
		s.get(jobs + "/" + name + "-by-hand").is(http.StatusOK)
	}
}
