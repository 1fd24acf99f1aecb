//go:build e2e

package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// measure serves both metrics APIs that other servers provide.
func measure(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/namespaces/default/waiting") && r.URL.Query().Get("labelSelector") == "queue=work":
		fmt.Fprint(w, `{"items":[{"value":"20"},{"value":"10"}]}`)
	case strings.HasSuffix(path, "/namespaces/default/services/front/hits"):
		fmt.Fprint(w, `{"items":[{"describedObject":{"name":"front"},"value":"400"}]}`)
	case strings.HasSuffix(path, "/namespaces/default/pods/*/sessions") && r.URL.Query().Get("labelSelector") == "app=pods":
		fmt.Fprint(w, `{"items":[{"describedObject":{"name":"pods-0"},"value":"14"},{"describedObject":{"name":"pods-1"},"value":"16"}]}`)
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
	s.awaitEvent("default", "SuccessfulRescale", "New size: 3; reason: external metric waiting")
	s.awaitEvent("default", "FailedGetExternalMetric", "external metric absent")

	s.create(statefulSets, workload("pods", 2, ""))
	s.runUntil(statefulSets+"/pods", "status.readyReplicas", "2")
	const perPod = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: pods}, maxReplicas: 9, metrics: [{type: Pods, pods: {metric: {name: sessions}, target: {type: AverageValue, averageValue: 10}}}]}"
	s.create(scalers, named("pods")+perPod)
	s.await(scalers+"/pods", "status.desiredReplicas", "3").has("status.currentMetrics[0].pods.current.averageValue", "15")
	s.create(scalers, named("rival")+perPod)
	s.await(scalers+"/rival", "status.conditions[1].reason", "AmbiguousSelector")
}
