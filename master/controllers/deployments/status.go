package deployments

import (
	"fmt"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Reasons of the Progressing condition.
const (
	created     = "NewReplicaSetCreated"
	progressing = "ReplicaSetUpdated"
	finished    = "NewReplicaSetAvailable"
	timedOut    = "ProgressDeadlineExceeded"
	paused      = "DeploymentPaused"
	resumed     = "DeploymentResumed"
)

// report is a status in the making.
type report struct {
	appsv1.DeploymentStatus
	now metav1.Time
}

// status also says when the progress deadline falls.
func (r rollout) status(now time.Time) (_ appsv1.DeploymentStatus, recheckIn time.Duration) {
	s := report{now: metav1.NewTime(now).Rfc3339Copy(), DeploymentStatus: appsv1.DeploymentStatus{
		ObservedGeneration: r.Generation, CollisionCount: r.Status.CollisionCount, Conditions: slices.Clone(r.Status.Conditions), TerminatingReplicas: new(int32(0)),
	}}
	var failure *appsv1.ReplicaSetCondition
	for _, set := range r.sets {
		s.Replicas += set.Status.Replicas
		s.ReadyReplicas += set.Status.ReadyReplicas
		s.AvailableReplicas += set.Status.AvailableReplicas
		*s.TerminatingReplicas += ptr.Deref(set.Status.TerminatingReplicas, 0)
		s.UnavailableReplicas += *set.Spec.Replicas - set.Status.AvailableReplicas
		for i, condition := range set.Status.Conditions {
			if condition.Type == appsv1.ReplicaSetReplicaFailure {
				failure = &set.Status.Conditions[i]
			}
		}
	}
	if s.UnavailableReplicas = max(0, s.UnavailableReplicas); r.current != nil {
		s.UpdatedReplicas = r.current.Status.Replicas
	}
	if _, unavailable := r.slack(); s.AvailableReplicas >= r.wanted()-unavailable {
		s.set(appsv1.DeploymentAvailable, corev1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.")
	} else {
		s.set(appsv1.DeploymentAvailable, corev1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
	}
	recheckIn = r.judgeProgress(&s)
	if failure != nil {
		s.set(appsv1.DeploymentReplicaFailure, failure.Status, failure.Reason, failure.Message)
	} else {
		s.remove(appsv1.DeploymentReplicaFailure)
	}
	return s.DeploymentStatus, recheckIn
}

func (r rollout) judgeProgress(s *report) (recheckIn time.Duration) {
	seconds := ptr.Deref(r.Spec.ProgressDeadlineSeconds, math.MaxInt32)
	if seconds == math.MaxInt32 {
		s.remove(appsv1.DeploymentProgressing)
		return 0
	}
	deadline, subject := time.Duration(seconds)*time.Second, fmt.Sprintf("Deployment %q", r.Name)
	if r.current != nil {
		subject = fmt.Sprintf("ReplicaSet %q", r.current.Name)
	}
	before := ptr.Deref(s.find(appsv1.DeploymentProgressing), appsv1.DeploymentCondition{})
	set := func(status corev1.ConditionStatus, reason, message string) {
		s.set(appsv1.DeploymentProgressing, status, reason, message)
	}
	done := subject + " has successfully progressed."
	switch {
	case r.Spec.Paused:
		if before.Reason != timedOut {
			set(corev1.ConditionUnknown, paused, "Deployment is paused")
		}
		return 0
	case s.UpdatedReplicas == r.wanted() && s.Replicas == r.wanted() && s.AvailableReplicas == r.wanted(),
		before.Message == done && s.Replicas == s.UpdatedReplicas: // scaling, or a lost pod, is no new rollout
		set(corev1.ConditionTrue, finished, done)
		return 0
	case before.Reason == paused:
		set(corev1.ConditionUnknown, resumed, "Deployment is resumed")
	case r.current != nil && r.current.Status.ObservedGeneration == 0:
		set(corev1.ConditionTrue, created, fmt.Sprintf("Created new replica set %q", r.current.Name))
	case before.Reason == "", before.Reason == finished, r.advanced(s):
		set(corev1.ConditionTrue, progressing, subject+" is progressing.")
		s.find(appsv1.DeploymentProgressing).LastUpdateTime = s.now
	case before.Reason == timedOut, s.now.Sub(before.LastUpdateTime.Time) > deadline:
		set(corev1.ConditionFalse, timedOut, subject+" has timed out progressing.")
		return 0
	}
	return s.find(appsv1.DeploymentProgressing).LastUpdateTime.Add(deadline + time.Second).Sub(s.now.Time)
}

func (r rollout) advanced(s *report) bool {
	before := r.Status
	return s.UpdatedReplicas > before.UpdatedReplicas || s.Replicas-s.UpdatedReplicas < before.Replicas-before.UpdatedReplicas ||
		s.ReadyReplicas > before.ReadyReplicas || s.AvailableReplicas > before.AvailableReplicas
}

func (s *report) find(conditionType appsv1.DeploymentConditionType) *appsv1.DeploymentCondition {
	for i := range s.Conditions {
		if s.Conditions[i].Type == conditionType {
			return &s.Conditions[i]
		}
	}
	return nil
}

func (s *report) remove(conditionType appsv1.DeploymentConditionType) {
	s.Conditions = slices.DeleteFunc(s.Conditions, func(condition appsv1.DeploymentCondition) bool { return condition.Type == conditionType })
}

func (s *report) set(conditionType appsv1.DeploymentConditionType, status corev1.ConditionStatus, reason, message string) {
	condition := appsv1.DeploymentCondition{Type: conditionType, Status: status, Reason: reason, Message: message, LastUpdateTime: s.now, LastTransitionTime: s.now}
	switch existing := s.find(conditionType); {
	case existing == nil:
		s.Conditions = append(s.Conditions, condition)
	case existing.Status != status:
		*existing = condition
	case existing.Reason != reason || existing.Message != message:
		condition.LastTransitionTime = existing.LastTransitionTime
		*existing = condition
	}
}
