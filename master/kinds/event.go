package kinds

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/kinds/check"
)

// Events tell what happened to an object.
var Events = declare(Declaration[*corev1.Event]{
	Traits:         Traits{Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespaced: true, ShortNames: []string{"ev"}, CreateOnUpdate: true, AnyFinalizer: true},
	ValidName:      anyPathSegment,
	Validate:       rules(validateCoreEvent),
	ValidateUpdate: stillValid(validateCoreEvent),
	Columns:        eventColumns(func(e *corev1.Event) *corev1.Event { return e }),
	Fields: eventFields("involvedObject", func(e *corev1.Event) *corev1.ObjectReference { return &e.InvolvedObject }, map[string]func(*corev1.Event) string{
		"reason":             func(e *corev1.Event) string { return e.Reason },
		"type":               func(e *corev1.Event) string { return e.Type },
		"reportingComponent": func(e *corev1.Event) string { return e.ReportingController },
		"source":             func(e *corev1.Event) string { return cmp.Or(e.Source.Component, e.ReportingController) },
	}),
})

// EventsV1 are the same events under newer field names and stricter rules.
var EventsV1 = declare(Declaration[*eventsv1.Event]{
	Traits:         Traits{Resource: eventsv1.SchemeGroupVersion.WithResource("events"), Namespaced: true, ShortNames: []string{"ev"}, CreateOnUpdate: true},
	Validate:       rules(validateNewEventV1),
	ValidateUpdate: changeRules(validateEventV1Change),
	Columns:        eventColumns(coreEvent),
	Fields: eventFields("regarding", func(e *eventsv1.Event) *corev1.ObjectReference { return &e.Regarding }, map[string]func(*eventsv1.Event) string{
		"reason":              func(e *eventsv1.Event) string { return e.Reason },
		"type":                func(e *eventsv1.Event) string { return e.Type },
		"reportingController": func(e *eventsv1.Event) string { return e.ReportingController },
	}),
	StoredAs: &Conversion[*eventsv1.Event]{
		Stored:     Events.Kind,
		ToStored:   func(e *eventsv1.Event) Object { return coreEvent(e) },
		FromStored: func(stored Object) *eventsv1.Event { return eventV1(stored.(*corev1.Event)) },
	},
})

func coreEvent(e *eventsv1.Event) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: e.ObjectMeta, InvolvedObject: e.Regarding, Related: e.Related,
		Type: e.Type, Reason: e.Reason, Action: e.Action, Message: e.Note,
		EventTime: e.EventTime, Series: (*corev1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Source: e.DeprecatedSource, Count: e.DeprecatedCount,
		FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp,
	}
}

func eventV1(e *corev1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, Regarding: e.InvolvedObject, Related: e.Related,
		Type: e.Type, Reason: e.Reason, Action: e.Action, Note: e.Message,
		EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		DeprecatedSource: e.Source, DeprecatedCount: e.Count,
		DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp,
	}
}

func validateCoreEvent(root check.At, e *corev1.Event) { validateEvent(root, e, "reportingComponent") }

func validateEvent(root check.At, e *corev1.Event, controllerField string) {
	subject := e.InvolvedObject.Namespace
	misplaced := subject == "" && e.Namespace != metav1.NamespaceDefault || subject != "" && subject != e.Namespace
	if !e.EventTime.IsZero() {
		misplaced = subject == "" && e.Namespace != metav1.NamespaceDefault && e.Namespace != metav1.NamespaceSystem
		root.Field(controllerField).NotEmpty(e.ReportingController)
		root.Field(controllerField).QualifiedName(e.ReportingController)
		root.Field("reportingInstance").NotEmpty(e.ReportingInstance)
		root.Field("action").NotEmpty(e.Action)
		root.Field("reason").NotEmpty(e.Reason)
		limit := func(name, value string, most int) {
			if len(value) > most {
				root.Field(name).Invalidf("", "can have at most %d characters", most)
			}
		}
		limit("reportingInstance", e.ReportingInstance, 128)
		limit("action", e.Action, 128)
		limit("reason", e.Reason, 128)
		limit("message", e.Message, 1024)
	}
	if misplaced {
		root.Field("involvedObject", "namespace").Invalid(subject, "does not match event.namespace")
	}
}

func validateSeries(root check.At, series *eventsv1.EventSeries) {
	if series != nil {
		check.AtLeast(root.Field("series", "count"), series.Count, 2)
		root.Field("series", "lastObservedTime").RequireIf(series.LastObservedTime.IsZero(), "")
	}
}

func validateNewEventV1(root check.At, e *eventsv1.Event) {
	validateEvent(root, coreEvent(e), "reportingController")
	validateSeries(root, e.Series)
	root.Field("eventTime").RequireIf(e.EventTime.IsZero(), "")
	if e.Type != corev1.EventTypeNormal && e.Type != corev1.EventTypeWarning {
		root.Field("type").Invalid(e.Type, "must be Normal or Warning")
	}
	refuse := func(name string, set bool) {
		if set {
			root.Field(name).Invalid("", "needs to be unset")
		}
	}
	refuse("firstTimestamp", !e.DeprecatedFirstTimestamp.IsZero())
	refuse("lastTimestamp", !e.DeprecatedLastTimestamp.IsZero())
	refuse("count", e.DeprecatedCount != 0)
	refuse("source", e.DeprecatedSource != corev1.EventSource{})
}

// validateEventV1Change lets only the series change.
func validateEventV1Change(root check.At, e, old *eventsv1.Event) {
	validateEvent(root, coreEvent(e), "reportingController")
	if !check.Equal(e.Series, old.Series) {
		validateSeries(root, e.Series)
	}
	root.Field("involvedObject").Immutable(e.Regarding, old.Regarding)
	root.Field("related").Immutable(e.Related, old.Related)
	root.Field("type").Immutable(e.Type, old.Type)
	root.Field("reason").Immutable(e.Reason, old.Reason)
	root.Field("action").Immutable(e.Action, old.Action)
	root.Field("message").Immutable(e.Note, old.Note)
	root.Field("eventTime").Immutable(e.EventTime.Truncate(time.Microsecond).UTC().String(), old.EventTime.Truncate(time.Microsecond).UTC().String())
	root.Field("reportingController").Immutable(e.ReportingController, old.ReportingController)
	root.Field("reportingInstance").Immutable(e.ReportingInstance, old.ReportingInstance)
	root.Field("source").Immutable(e.DeprecatedSource, old.DeprecatedSource)
	root.Field("count").Immutable(e.DeprecatedCount, old.DeprecatedCount)
	root.Field("firstTimestamp").Immutable(e.DeprecatedFirstTimestamp, old.DeprecatedFirstTimestamp)
	root.Field("lastTimestamp").Immutable(e.DeprecatedLastTimestamp, old.DeprecatedLastTimestamp)
}

// eventFields adds the fields of the event's subject to the others.
func eventFields[T Object](name string, subject func(T) *corev1.ObjectReference, fields map[string]func(T) string) map[string]func(T) string {
	fields[name+".kind"] = func(e T) string { return subject(e).Kind }
	fields[name+".namespace"] = func(e T) string { return subject(e).Namespace }
	fields[name+".name"] = func(e T) string { return subject(e).Name }
	fields[name+".uid"] = func(e T) string { return string(subject(e).UID) }
	fields[name+".apiVersion"] = func(e T) string { return subject(e).APIVersion }
	fields[name+".resourceVersion"] = func(e T) string { return subject(e).ResourceVersion }
	fields[name+".fieldPath"] = func(e T) string { return subject(e).FieldPath }
	return fields
}

func eventColumns[T Object](core func(T) *corev1.Event) []Column[T] {
	text := func(name, description string, cell func(*corev1.Event) string) Column[T] {
		return column(name, description, func(e T) string { return cell(core(e)) })
	}
	firstSeen := func(e *corev1.Event) time.Time { return cmp.Or(e.FirstTimestamp.Time, e.EventTime.Time) }
	return []Column[T]{
		text("Last Seen", "The time since it last happened.", func(e *corev1.Event) string {
			if e.Series != nil {
				return since(e.Series.LastObservedTime.Time)
			}
			return since(cmp.Or(e.LastTimestamp.Time, firstSeen(e)))
		}),
		text("Type", "Normal or Warning.", func(e *corev1.Event) string { return e.Type }),
		text("Reason", "What happened, in a word.", func(e *corev1.Event) string { return e.Reason }),
		text("Object", "What it happened to.", func(e *corev1.Event) string {
			return strings.TrimSuffix(strings.ToLower(e.InvolvedObject.Kind)+"/"+e.InvolvedObject.Name, "/")
		}),
		text("Subobject", "The part of the object.", func(e *corev1.Event) string { return e.InvolvedObject.FieldPath }).wide(),
		text("Source", "Who reported it.", func(e *corev1.Event) string {
			return strings.TrimSuffix(cmp.Or(e.Source.Component, e.ReportingController)+", "+cmp.Or(e.Source.Host, e.ReportingInstance), ", ")
		}).wide(),
		text("Message", "What happened.", func(e *corev1.Event) string { return strings.TrimSpace(e.Message) }),
		text("First Seen", "The time since it first happened.", func(e *corev1.Event) string { return since(firstSeen(e)) }).wide(),
		column("Count", "How often it happened.", func(obj T) int64 {
			e := core(obj)
			if e.Series != nil {
				return int64(e.Series.Count)
			}
			return int64(cmp.Or(e.Count, 1))
		}).as("string").wide(),
		nameColumn[T]().wide(),
	}
}
