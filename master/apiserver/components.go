package apiserver

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/kinds"
)

// addComponentStatuses serves the oldest report of health, which some tools still read.
func (s *Server) addComponentStatuses() {
	kind := &kinds.Kind{GVK: corev1.SchemeGroupVersion.WithKind("ComponentStatus"), Singular: "componentstatus"}
	kind.Traits = kinds.Traits{Resource: corev1.SchemeGroupVersion.WithResource("componentstatuses"), ShortNames: []string{"cs"}}
	column := func(name string, cell func(corev1.ComponentCondition) string) kinds.Column[kinds.Object] {
		return kinds.Column[kinds.Object]{
			TableColumnDefinition: metav1.TableColumnDefinition{Name: name, Type: "string"},
			Cell:                  func(obj kinds.Object) any { return cell(obj.(*corev1.ComponentStatus).Conditions[0]) },
		}
	}
	kind.Columns = []kinds.Column[kinds.Object]{
		nameColumn,
		column("Status", func(c corev1.ComponentCondition) string {
			return map[corev1.ConditionStatus]string{corev1.ConditionTrue: "Healthy", corev1.ConditionFalse: "Unhealthy"}[c.Status]
		}),
		column("Message", func(c corev1.ComponentCondition) string { return c.Message }),
		column("Error", func(c corev1.ComponentCondition) string { return c.Error }),
	}
	s.Registry.AddComputed(kind, func() kinds.Object { return &corev1.ComponentStatus{} }, func(context.Context, string, string) (all []kinds.Object) {
		// The components share this process, and can work for as long as the store does.
		health := corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionTrue, Message: "ok"}
		if err := s.Healthy(); err != nil {
			health.Status, health.Message, health.Error = corev1.ConditionFalse, "", err.Error()
		}
		for _, name := range s.Components {
			all = append(all, &corev1.ComponentStatus{ObjectMeta: metav1.ObjectMeta{Name: name}, Conditions: []corev1.ComponentCondition{health}})
		}
		return all
	})
}
