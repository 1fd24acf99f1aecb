//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestPreemptionSparesBudgetsAndHoldsItsPlace(t *testing.T) {
	s := start(t)
	const budgets, cpus = "/apis/policy/v1/namespaces/default/poddisruptionbudgets", "resources: {requests: {cpu: %d}}"
	s.create("/apis/scheduling.k8s.io/v1/priorityclasses", named("high")+"value: 100")
	s.create("/apis/scheduling.k8s.io/v1/priorityclasses", named("polite")+"value: 100\npreemptionPolicy: Never")
	for _, node := range []string{"a", "b"} {
		s.addNode(node, "")
		for _, name := range []string{"1", "2"} {
			s.create(pods, labelled(node+name, "node: "+node)+podSpec("nodeName: "+node, fmt.Sprintf(cpus, 2)))
			s.markReady(node+name, "10.244.0.9")
		}
	}
	s.create(budgets, named("a")+"spec: {minAvailable: 2, selector: {matchLabels: {node: a}}}")
	s.await(budgets+"/a", "status.currentHealthy", "2")
	const leaving, reason = "items[?(@.metadata.deletionTimestamp)].metadata.name", "status.conditions[0].reason"

	s.create(pods, named("polite")+podSpec("priorityClassName: polite", fmt.Sprintf(cpus, 4)))
	s.await(pods+"/polite", reason, "Unschedulable").has("status.nominatedNodeName", "")
	s.remove(pods + "/polite")
	s.create(pods, named("high")+podSpec("priorityClassName: high", fmt.Sprintf(cpus, 4)))
	s.await(pods, leaving, "b1 b2")
	s.get(pods+"/high").has("status.nominatedNodeName", "b")

	s.remove(pods + "/b1?gracePeriodSeconds=0")
	s.create(pods, named("low")+podSpec("", fmt.Sprintf(cpus, 1)))
	s.await(pods+"/low", reason, "Unschedulable")
	s.remove(pods + "/b2?gracePeriodSeconds=0")
	s.await(pods+"/high", "spec.nodeName", "b")
	s.get(pods).has(leaving, "")
}

// measure serves both metrics APIs that other servers provide.
func measure(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/namespaces/default/waiting") && r.URL.Query().Get("labelSelector") == "queue=work":
		fmt.Fprint(w, `{"items":[{"value":"20"},{"value":"10"}]}`)
	case strings.HasSuffix(path, "/namespaces/default/services/front/hits"):
		fmt.Fprint(w, `{"items":[{"describedObject":{"name":"front"},"value":"400"}]}`)
	case strings.Count(path, "/") == 3:
		fmt.Fprint(w, `{"resources":[]}`)
	default:
		http.NotFound(w, r)
	}
}

func TestAutoscalerFollowsOtherServersMetrics(t *testing.T) {
	s := start(t)
	const apiServices, scalers = "/apis/apiregistration.k8s.io/v1/apiservices", "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"
	b := s.backend("metrics", http.HandlerFunc(measure))
	for _, group := range []string{"custom.metrics.k8s.io", "external.metrics.k8s.io"} {
		s.create(apiServices, named("v1beta1."+group)+"spec: {group: "+group+", version: v1beta1, groupPriorityMinimum: 100, versionPriority: 1, service: {namespace: default, name: metrics}, caBundle: "+b.caBundle+"}")
		s.await(apiServices+"/v1beta1."+group, "status.conditions[0].status", "True")
	}
	for name, test := range map[string]struct{ metric, replicas, reasons string }{
		"external": {"{type: External, external: {metric: {name: waiting, selector: {matchLabels: {queue: work}}}, target: {type: AverageValue, averageValue: 10}}}", "3", "SucceededRescale ValidMetricFound DesiredWithinRange"},
		"object":   {"{type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: front}, metric: {name: hits}, target: {type: AverageValue, averageValue: 10}}}", "4", "SucceededRescale ValidMetricFound ScaleUpLimit"},
		"absent":   {"{type: External, external: {metric: {name: absent}, target: {type: Value, value: 1}}}", "2", "ReadyForNewScale FailedGetExternalMetric"},
	} {
		s.create(deployments, workload(name, 2, ""))
		s.create(scalers, named(name)+"spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: "+name+"}, maxReplicas: 9, metrics: ["+test.metric+"]}")
		s.await(scalers+"/"+name, "status.conditions[*].reason", test.reasons)
		s.get(deployments+"/"+name).has("spec.replicas", test.replicas)
	}
}
