package cronjobs

import (
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPlan(t *testing.T) {
	now := time.Date(2030, 6, 15, 12, 30, 10, 0, time.UTC)
	clock := func(moment time.Time) string {
		if moment.IsZero() {
			return "-"
		}
		return moment.UTC().Format("15:04")
	}
	scheduled := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{batchv1.CronJobScheduledTimestampAnnotation: "earlier"}}}
	for name, test := range map[string]struct {
		spec batchv1.CronJobSpec
		idle time.Duration
		// want is the time that is due, missed and blocked, the Jobs to remove, and the wait.
		want string
	}{
		"not yet":             {batchv1.CronJobSpec{Schedule: "*/20 * * * *"}, 5 * time.Minute, "- - - 0 9m50s"},
		"only the latest":     {batchv1.CronJobSpec{Schedule: "* * * * *"}, 20 * 365 * 24 * time.Hour, "12:30 - - 0 50s"},
		"at intervals":        {batchv1.CronJobSpec{Schedule: "@every 7m"}, 24 * time.Minute, "12:27 - - 0 4m0s"},
		"in its zone":         {batchv1.CronJobSpec{Schedule: "0 18 * * *", TimeZone: new("Asia/Kolkata")}, time.Hour, "12:30 - - 0 23h59m50s"},
		"a day that is never": {batchv1.CronJobSpec{Schedule: "0 0 31 2 *"}, time.Hour, "- - - 0 0s"},
		"too late":            {batchv1.CronJobSpec{Schedule: "*/20 * * * *", StartingDeadlineSeconds: new(int64(60))}, time.Hour, "- 12:20 - 0 9m50s"},
		"forbidden":           {batchv1.CronJobSpec{Schedule: "* * * * *", ConcurrencyPolicy: batchv1.ForbidConcurrent}, time.Hour, "- - 12:30 0 50s"},
		"replacing":           {batchv1.CronJobSpec{Schedule: "* * * * *", ConcurrencyPolicy: batchv1.ReplaceConcurrent}, time.Hour, "12:30 - - 1 50s"},
		"suspended":           {batchv1.CronJobSpec{Schedule: "* * * * *", Suspend: new(true)}, time.Hour, "- - - 0 0s"},
	} {
		if test.spec.TimeZone == nil {
			test.spec.TimeZone = new("UTC")
		}
		next, err := plan(&batchv1.CronJob{Spec: test.spec, Status: batchv1.CronJobStatus{LastScheduleTime: new(metav1.NewTime(now.Add(-test.idle)))}}, []*batchv1.Job{scheduled, {}}, now)
		if got := fmt.Sprintf("%s %s %s %d %s", clock(next.due), clock(next.missed), clock(next.blocked), len(next.remove), next.recheckIn); err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}
