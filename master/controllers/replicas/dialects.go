package replicas

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
	"skiff/master/kinds"
)

var replicaSets = dialect[*appsv1.ReplicaSet]{
	kind: kinds.ReplicaSets, name: "replicaset-controller",
	wish: func(set *appsv1.ReplicaSet) wish {
		return wish{*set.Spec.Replicas, set.Status.Replicas, control.Selector(set.Spec.Selector), &set.Spec.Template, set.Spec.MinReadySeconds}
	},
	report: func(set *appsv1.ReplicaSet, c census, failed failure) bool {
		old := set.Status
		set.Status = appsv1.ReplicaSetStatus{
			Replicas: c.replicas, FullyLabeledReplicas: c.fullyLabeled, ReadyReplicas: c.ready, AvailableReplicas: c.available,
			TerminatingReplicas: &c.terminating, ObservedGeneration: set.Generation,
			Conditions: withFailure(old.Conditions, failed,
				func(condition appsv1.ReplicaSetCondition) bool {
					return condition.Type == appsv1.ReplicaSetReplicaFailure
				},
				appsv1.ReplicaSetCondition{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(), Reason: failed.reason, Message: failed.message}),
		}
		return !reflect.DeepEqual(old, set.Status)
	},
}

var replicationControllers = dialect[*corev1.ReplicationController]{
	kind: kinds.ReplicationControllers, name: "replication-controller",
	wish: func(set *corev1.ReplicationController) wish {
		return wish{*set.Spec.Replicas, set.Status.Replicas, labels.SelectorFromValidatedSet(set.Spec.Selector), set.Spec.Template, set.Spec.MinReadySeconds}
	},
	report: func(set *corev1.ReplicationController, c census, failed failure) bool {
		const failureType = corev1.ReplicationControllerReplicaFailure
		old := set.Status
		set.Status = corev1.ReplicationControllerStatus{
			Replicas: c.replicas, FullyLabeledReplicas: c.fullyLabeled, ReadyReplicas: c.ready, AvailableReplicas: c.available, ObservedGeneration: set.Generation,
			Conditions: withFailure(old.Conditions, failed,
				func(condition corev1.ReplicationControllerCondition) bool { return condition.Type == failureType },
				corev1.ReplicationControllerCondition{Type: failureType, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(), Reason: failed.reason, Message: failed.message}),
		}
		return !reflect.DeepEqual(old, set.Status)
	},
}

// withFailure keeps the first failure for as long as failures go on, since each message names another pod.
func withFailure[C any](conditions []C, failed failure, isFailure func(C) bool, condition C) []C {
	switch had := slices.ContainsFunc(conditions, isFailure); {
	case had && failed.reason == "":
		return slices.DeleteFunc(slices.Clone(conditions), isFailure)
	case !had && failed.reason != "":
		return append(slices.Clip(conditions), condition)
	}
	return conditions
}
