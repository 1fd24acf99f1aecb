package kinds

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
)

// What a cell shows in place of a value.
const (
	none    = "<none>"
	unset   = "<unset>"
	unknown = "<unknown>"
)

func textColumn(name, description string) metav1.TableColumnDefinition {
	return metav1.TableColumnDefinition{Name: name, Description: description, Type: "string"}
}

// column takes its type from what the cell returns.
func column[T Object, V string | int64 | bool](name, description string, cell func(T) V) Column[T] {
	definition := textColumn(name, description)
	switch any(*new(V)).(type) {
	case int64:
		definition.Type = "integer"
	case bool:
		definition.Type = "boolean"
	}
	return Column[T]{definition, func(obj T) any { return cell(obj) }}
}

// wide keeps a column for kubectl get -o wide.
func (c Column[T]) wide() Column[T] {
	c.Priority = 1
	return c
}

func (c Column[T]) narrow() Column[T] {
	c.Priority = 0
	return c
}

// naming marks a column that holds a name.
func (c Column[T]) naming() Column[T] {
	c.Format = "name"
	return c
}

// as announces another type than the cells have, where upstream does.
func (c Column[T]) as(announced string) Column[T] {
	c.Type = announced
	return c
}

func nameColumn[T Object]() Column[T] {
	return column("Name", "The object's name.", func(obj T) string { return obj.GetName() }).naming()
}

func ageColumn[T Object]() Column[T] {
	return column("Age", "The time since the object was created.", func(obj T) string { return since(obj.GetCreationTimestamp().Time) })
}

func createdAtColumn[T Object]() Column[T] {
	return column("Created At", "When the object was created.", func(obj T) string {
		return obj.GetCreationTimestamp().UTC().Format(time.RFC3339)
	}).as("date")
}

// table lays columns out in the usual order: Name, the narrow ones, Age, the wide ones.
func table[T Object](columns ...Column[T]) []Column[T] {
	narrow := 0
	for narrow < len(columns) && columns[narrow].Priority == 0 {
		narrow++
	}
	all := append(make([]Column[T], 0, len(columns)+2), nameColumn[T]())
	return append(append(append(all, columns[:narrow]...), ageColumn[T]()), columns[narrow:]...)
}

func containersColumn[T Object](spec func(T) *corev1.PodSpec) Column[T] {
	return column("Containers", "The names of the template's containers.", func(obj T) string {
		return join(spec(obj).Containers, func(c corev1.Container) string { return c.Name })
	}).wide()
}

func imagesColumn[T Object](spec func(T) *corev1.PodSpec) Column[T] {
	return column("Images", "The images of the template's containers.", func(obj T) string {
		return join(spec(obj).Containers, func(c corev1.Container) string { return c.Image })
	}).wide()
}

func selectorColumn[T Object](selector func(T) *metav1.LabelSelector) Column[T] {
	return column("Selector", "The labels of the pods that it manages.", func(obj T) string {
		return metav1.FormatLabelSelector(selector(obj))
	}).wide()
}

// selectorText is a selector as the scale subresource shows it.
func selectorText(selector *metav1.LabelSelector) string {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing().String()
	}
	return parsed.String()
}

func since(moment time.Time) string {
	if moment.IsZero() {
		return unknown
	}
	return duration.HumanDuration(time.Since(moment))
}

func join[Item any](items []Item, text func(Item) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ",")
}

// abridge lists the first three texts and counts the others.
func abridge(texts []string) string {
	const shown = 3
	if len(texts) <= shown {
		return strings.Join(texts, ",")
	}
	return strings.Join(texts[:shown], ",") + " + " + strconv.Itoa(len(texts)-shown) + " more..."
}

func decimal[N ~int | ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func ratio[N ~int | ~int32](part, whole N) string { return decimal(part) + "/" + decimal(whole) }

func nameAndCreation[T Object]() []Column[T] {
	return []Column[T]{nameColumn[T](), createdAtColumn[T]()}
}

// orElse shows an optional value.
func orElse[V any](value *V, text func(V) string, absent string) string {
	if value == nil {
		return absent
	}
	return text(*value)
}

func plain[S ~string](text S) string { return string(text) }
