package apiserver

import (
	"fmt"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/registry"
)

var (
	nameColumn = kinds.Column[kinds.Object]{
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Name", Type: "string", Format: "name", Description: "The object's name."},
		Cell:                  func(obj kinds.Object) any { return obj.GetName() },
	}
	createdColumn = kinds.Column[kinds.Object]{
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Created At", Type: "date", Description: "When the object was created."},
		Cell:                  func(obj kinds.Object) any { return obj.GetCreationTimestamp().UTC().Format(time.RFC3339) },
	}
	scaleColumns = []kinds.Column[kinds.Object]{nameColumn, {
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Desired", Type: "integer", Description: "How many replicas are wanted."},
		Cell:                  func(obj kinds.Object) any { return int64(obj.(*autoscalingv1.Scale).Spec.Replicas) },
	}, {
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Available", Type: "integer", Description: "How many replicas there are."},
		Cell:                  func(obj kinds.Object) any { return int64(obj.(*autoscalingv1.Scale).Status.Replicas) },
	}, {
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Age", Type: "string", Description: "How long ago the object was created."},
		Cell: func(obj kinds.Object) any {
			return metatable.ConvertToHumanReadableDateType(obj.GetCreationTimestamp())
		},
	}}
)

// tabulate makes the table that kubectl get prints.
func (x *exchange) tabulate(page registry.Page, withHeadings bool) (*metav1.Table, error) {
	columns, conditions := x.form.Resource.Columns, x.form.Resource.RowConditions
	if x.form.Name == registry.Scale && x.form.Resource.Custom == nil {
		columns, conditions = scaleColumns, nil
	} else if len(columns) == 0 || x.form.GVK != x.form.Resource.GVK {
		columns, conditions = []kinds.Column[kinds.Object]{nameColumn, createdColumn}, nil
	}
	table := &metav1.Table{ListMeta: page.Meta, Rows: make([]metav1.TableRow, len(page.Items))}
	for _, column := range columns {
		if withHeadings {
			table.ColumnDefinitions = append(table.ColumnDefinitions, column.TableColumnDefinition)
		}
	}
	include := metav1.IncludeObjectPolicy(x.query().Get("includeObject"))
	for i, obj := range page.Items {
		row := &table.Rows[i]
		// A bookmark has no name, nor the defaults that cells rely on.
		isBookmark := obj.GetName() == ""
		row.Cells = make([]any, len(columns))
		for place, column := range columns {
			if row.Cells[place] = ""; !isBookmark {
				row.Cells[place] = column.Cell(obj)
			}
		}
		if conditions != nil && !isBookmark {
			row.Conditions = conditions(obj)
		}
		switch include {
		case metav1.IncludeObject:
			row.Object.Object = codec.Labelled(obj, x.form.GVK)
		case metav1.IncludeMetadata, "":
			row.Object.Object = x.metadataOf(obj)
		case metav1.IncludeNone:
		default:
			return nil, apierrors.NewBadRequest(fmt.Sprintf("unrecognized includeObject value: %q", include))
		}
	}
	return table, nil
}
