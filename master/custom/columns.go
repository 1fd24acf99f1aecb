package custom

import (
	"reflect"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/jsonpath"

	"skiff/master/kinds"
)

func columns(declared []apiextensionsv1.CustomResourceColumnDefinition) []kinds.Column[kinds.Object] {
	if len(declared) == 0 {
		declared = []apiextensionsv1.CustomResourceColumnDefinition{{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}}
	}
	all := []kinds.Column[kinds.Object]{column(apiextensionsv1.CustomResourceColumnDefinition{Name: "Name", Type: "string", Format: "name", JSONPath: ".metadata.name"})}
	for _, definition := range declared {
		all = append(all, column(definition))
	}
	return all
}

func column(declared apiextensionsv1.CustomResourceColumnDefinition) kinds.Column[kinds.Object] {
	path := jsonpath.New(declared.Name).AllowMissingKeys(true)
	malformed := path.Parse("{"+declared.JSONPath+"}") != nil
	var searching sync.Mutex // a JSONPath keeps state
	return kinds.Column[kinds.Object]{
		TableColumnDefinition: metav1.TableColumnDefinition{Name: declared.Name, Type: declared.Type, Format: declared.Format, Description: declared.Description, Priority: declared.Priority},
		Cell: func(obj kinds.Object) any {
			if malformed {
				return nil
			}
			searching.Lock()
			defer searching.Unlock()
			found, err := path.FindResults(contentOf(obj))
			if err != nil || len(found) == 0 || len(found[0]) == 0 {
				return nil
			}
			if declared.Type != "string" {
				return cell(declared.Type, found[0][0].Interface())
			}
			var text strings.Builder
			if path.PrintResults(&text, []reflect.Value{found[0][0]}) != nil {
				return nil
			}
			return text.String()
		},
	}
}

// cell returns nil for a value of the wrong type.
func cell(columnType string, value any) any {
	switch typed := value.(type) {
	case int64:
		if columnType == "integer" || columnType == "number" {
			return typed
		}
	case float64:
		switch columnType {
		case "integer":
			return int64(typed)
		case "number":
			return typed
		}
	case bool:
		if columnType == "boolean" {
			return typed
		}
	case string:
		if columnType == "date" {
			var moment metav1.Time
			if moment.UnmarshalQueryParameter(typed) != nil {
				return "<invalid>"
			}
			return table.ConvertToHumanReadableDateType(moment)
		}
	}
	return nil
}
